"""Whether a field is a gradient: around a closed path, a gradient does no work."""

import math

import numpy as np

from cusps.chains.chains import Chains

_TOLERATED = 0.1  # Work around a loop is by how much the log density depends on the way taken.
_TRIANGLES, _MOST_PIECES = 16, 2**14  # of a side


def not_a_gradient(chains: Chains, points: np.ndarray, as_x: bool = True) -> str | None:
    """Says so, if the energy's field does work around triangles between these points.

    The trapezoid rule is refined until the work is small, or stands clear of the rule's error. So
    kinks are no obstacle, and a field that is wrong only in its jumps is found too.
    """
    if not chains.energy.valueless or (size := points.shape[2]) == 1:
        return None
    random = np.random.default_rng(0)
    corners = points[*(random.integers(n, size=3 * _TRIANGLES) for n in points.shape[:2])]
    corners = (chains.frame.to_z(corners) if as_x else corners).reshape(3, _TRIANGLES, size)
    sides = np.roll(corners, -1, 0) - corners

    def work(time: float) -> np.ndarray:
        z, count = (corners + time * sides).reshape(-1, size), chains.count
        batches = (np.resize(z[i:], (count, size)) for i in range(0, len(z), count))
        field = np.concatenate([chains.evaluate(batch)[1] for batch in batches])[: len(z)]
        return (field.reshape(sides.shape) * sides).sum((0, 2))

    found, pieces = (work(0) + work(1)) / 2, 1
    while pieces < _MOST_PIECES and chains.context.clock.left > 0:
        between = sum(work((i + 0.5) / pieces) for i in range(pieces)) / pieces
        found, error, pieces = (found + between) / 2, np.abs(found - between), 2 * pieces
        if not (typical := math.sqrt(np.mean(found**2))) > _TOLERATED:
            break
        clear = np.abs(found) > np.maximum(10 * error, _TOLERATED)
        if pieces > 4 and clear.mean() > 1 / 3:
            return (
                "the field is not a gradient, so no density goes with it: around a loop among the "
                f"draws it does work of about {typical:.2g}, where a gradient does none. Check its "
                "signs and the order of its entries"
            )
    return None
