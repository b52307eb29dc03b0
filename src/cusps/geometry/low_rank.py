"""A diagonal frame with a few directions mended: as many as repay their cost.

In a frame that fits a Gaussian, each point equals its gradient. So their differences span just the
directions in which it does not, and a few points find those among any number of coordinates.
"""

import numpy as np

from cusps.geometry.frame import DENSE_LIMIT, Frame, LowRankFrame
from cusps.geometry.suggestion import suggested_frame

_RANKS = 0, 4, 16, 64  # Each is compiled anew, so there are few.
_MOST_POINTS = 384  # from which directions are found
_STEP_WORK = 100  # A step costs each coordinate about as much as so many products in a matrix.
_ALWAYS_LEFT = 2.0  # the ratio of the widest scale to the narrowest that chance alone leaves
_WORTH_COMPILING = 1.3


def mended(frame: Frame, x: np.ndarray, gradient: np.ndarray, work: float) -> Frame:
    """`frame`'s diagonal with the best rank for these points, or dense if that is better still.

    Its rank never falls. `work` is about the number of products in a gradient.
    """
    size, rank = frame.centre.size, frame.rank
    x, factor = x - frame.centre, frame.factor
    axes, scales = _directions(x / factor, gradient * factor)
    work += _STEP_WORK * size
    # Directions that were not measured may be as bad as the best of those that were.
    left = {r: np.append(scales[min(r, 3 * len(scales) // 4) :], 1) for r in _RANKS}
    costs = {
        r: (work + 4 * size * r) * max(left[r].max() / left[r].min() / _ALWAYS_LEFT, 1) ** 2
        for r in _RANKS
        if rank <= r <= max(len(scales), rank)
    }
    if size <= DENSE_LIMIT:
        costs[size] = work + 2 * size**2
    rank = min(costs, key=lambda r: costs[r] * (1 if r == rank else _WORTH_COMPILING))
    if not rank:
        return frame

    def with_axes(count: int) -> LowRankFrame:
        spare = max(count - len(scales), 0)
        padded = np.pad(axes[:count], [(0, spare), (0, 0)]), np.append(scales[:count], [1] * spare)
        return LowRankFrame(frame.centre, factor, *padded, frame.warp)

    # Those directions had a share in each coordinate's scale, which is now taken out.
    for _ in range(2):
        found = with_axes(min(rank, _RANKS[-1])).replace(warp=None)
        factor = factor * _scales(found.to_z(x + frame.centre), found.pull(gradient))
        axes, scales = _directions(x / factor, gradient * factor)
    return with_axes(rank) if rank < size else with_axes(len(scales)).plain()


def _directions(z: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal rows and the scale along each, those furthest from 1 first.

    One half of the points finds them and the other measures them, so chance adds little.
    """
    half = len(z) // 2
    first = slice(0, half, -(-half // _MOST_POINTS))
    gaps = z[first] - gradient[first]
    gaps -= gaps.mean(0)
    count = max(min(_RANKS[-1], 2 * len(gaps) // 3, z.shape[1] // 2), 1)
    basis = np.linalg.qr(gaps.T @ np.linalg.eigh(gaps @ gaps.T)[1][:, : -count - 1 : -1])[0]
    z, gradient = z @ basis, gradient @ basis
    turn = np.linalg.svd(_settled(z[:half], gradient[:half], dense=True).factor)[0]
    scales = _scales(z[half:] @ turn, gradient[half:] @ turn)
    order = np.argsort(-np.abs(np.log(scales)))
    return (basis @ turn).T[order], scales[order]


def _scales(z: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    return _settled(z, gradient, dense=False).factor


def _settled(z: np.ndarray, gradient: np.ndarray, dense: bool) -> Frame:
    """One suggestion can make a scale grow only so far."""
    frame = (Frame.unit if dense else Frame.shifted)(z.mean(0))
    for _ in range(8):
        inner, change = suggested_frame(frame.to_z(z), frame.pull(gradient), dense)
        frame = frame.then(inner)
        if change < 8:
            break
    return frame
