"""Learn a frame from the chains, for targets whose structure gives no Gaussian fit."""

import math
from collections.abc import Callable

import numpy as np

from cusps.chains.chains import Chains
from cusps.geometry.energy import Energy
from cusps.geometry.frame import DENSE_LIMIT, Frame
from cusps.geometry.low_rank import mended
from cusps.geometry.suggestion import suggested_frame
from cusps.posterior import Posterior
from cusps.tuning.start import rough_centre
from cusps.types import numbers_in

_MOST_WINDOWS = 80  # enough to grow a scale past any that double precision can hold
_ALWAYS_DENSE = 64  # Up to this size a dense frame costs less than the compile of a second one.
_QUICKLY_LEARNED = 256  # Up to this one it is dense if it costs little beside the gradient.

IMPROPER = (
    "the chains spread without bound during warm-up, so the target looks improper: in some "
    "direction the potential does not grow. Add a prior, such as terms.Quadratic(weight=1e-4)"
)


def first_frame(posterior: Posterior) -> Frame:
    """To learn from. Gradients do not show the correlations that walls make."""
    negligible = min(math.isqrt(numbers_in(posterior.parts) // 4), _QUICKLY_LEARNED)
    dense = posterior.size <= (DENSE_LIMIT if posterior.region else max(_ALWAYS_DENSE, negligible))
    return (Frame.unit if dense else Frame.shifted)(rough_centre(posterior))


def learn_frame(
    chains: Chains,
    energy_in: Callable[[Frame], Energy],
    step: Callable[[bool], None],
    budget: float,
    one_mode: bool = False,
) -> str | None:
    """Reframe `chains` window by window until the frame settles or `budget` iterations are spent.

    `step(near)` advances them to their next points; `near` says that the frame is roughly right.
    A diagonal frame is mended as far as is seen to pay. If a search found only `one_mode`,
    chains that are stranded far above it begin again. Returns a fault if the target looks improper.
    """
    size, dense = chains.frame.centre.size, chains.frame.dense
    walled = chains.energy.walls is not None
    shortest = max(3, math.ceil(48 / chains.count))
    points_a_direction = 10 if walled else 2.5  # No gradient cancels the chance in a wall's pull.
    spanning, enough = 4 * shortest, 32.0 * shortest
    if_dense = (
        max(math.ceil(points_a_direction * size / chains.count), shortest),
        max(20 * size, 600) / chains.count,
    )
    if dense:
        spanning, enough = if_dense
    length, scaled, near = shortest, False, False
    widest = 1e20 * (1 + np.abs(chains.frame.centre))
    for window in range(_MOST_WINDOWS):
        if chains.iterations + length > budget:
            break
        points, gradients, before = [], [], chains.evaluate(chains.position)[0]
        for _ in range(length):
            step(near)
            points.append(chains.position)
            gradients.append(chains.evaluate(points[-1])[1])
        if one_mode and window > 2 and _rescued(chains, before):
            continue
        z, gradient = (np.stack(rows, 1).reshape(-1, size) for rows in (points, gradients))
        # In equilibrium E[(z - mean) . gradient] = size and E gradient = 0.
        virial = ((z - z.mean(0)) * gradient).sum(1).mean() / size
        inner, change = suggested_frame(z, gradient, dense and scaled, virial > 3, walled)
        frame = chains.frame.then(inner)
        if mending := scaled and not (dense or walled):
            old = chains.frame
            x = old.stretch(z) + old.centre
            frame = mended(frame, x, old.push(gradient), chains.energy.work())
        if widen := frame.dense and not dense:
            dense, (spanning, enough) = True, if_dense
        x = chains.frame.stretch(chains.position) + chains.frame.centre
        moved = frame.replace(warp=None).to_z(x) if mending else inner.to_z(chains.position)
        chains.reframe(energy_in(frame), moved)
        if (chains.frame.sd > widest).any() or _degenerate(chains.frame):
            return IMPROPER
        pull = np.abs(inner.pull(gradient.mean(0))).max()
        near = change < 4 and virial < 1.6 and (walled or (virial > 0.4 and pull < 1))
        if widen:
            length = spanning
        elif not scaled:
            scaled = change < 2.5 or window >= 25
            length = spanning if scaled else shortest
        elif near and change < 2.5 and length >= enough:
            break
        elif near or window >= 50:
            length = min(3 * length, math.ceil(enough))
    return None


def hopeless(size: int) -> float:
    """A mode so much higher in the potential than another could not be wide enough to matter."""
    return 30 + 10 * size


def _rescued(chains: Chains, before: np.ndarray) -> bool:
    """Move the chains that have stopped on their way down to where the others are."""
    z = chains.position
    value = chains.evaluate(z)[0]
    gap = value - value.min()
    low = gap < hopeless(z.shape[1])
    if not (stranded := ~low & (before - value < gap / 10)).any() or low.mean() < 0.5:
        return False
    z[stranded] = np.resize(z[low], (stranded.sum(), z.shape[1]))
    chains.restart(z)
    return True


def _degenerate(frame: Frame) -> bool:
    """Whether some direction is so much wider than another that rounding hides the narrow one."""
    return frame.dense and np.linalg.cond(frame.factor / frame.sd[:, None], 1) > 1e11
