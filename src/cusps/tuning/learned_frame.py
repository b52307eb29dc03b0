"""Learn a frame from the chains, for targets whose structure gives no Gaussian fit.

With A the covariance of the draws and B that of their gradients, the new covariance S solves
S B S = A. For a Gaussian this is exact from any points that span the space, however far out they
lie, so the chains need not have mixed. Seyboldt, Carlson and Carpenter use it in nutpie.
"""

import math
from collections.abc import Callable

import numpy as np

from cusps.chains.chains import Chains
from cusps.geometry.energy import Energy
from cusps.geometry.frame import DENSE_LIMIT, Frame
from cusps.posterior import Posterior
from cusps.tuning.start import rough_centre

_MOST_GROWTH = 10.0  # of a scale in one window
_STEADY = 0.1  # the share of a steady gradient that counts as variation
_MOST_WINDOWS = 80  # enough to grow a scale past any that double precision can hold
_ALWAYS_DENSE = 64  # Up to this size a dense frame costs less than the compile of a second one.
_WORTH_MENDING = 1.5  # the factor by which a diagonal frame misjudges the scale in some direction

IMPROPER = (
    "the chains spread without bound during warm-up, so the target looks improper: in some "
    "direction the potential does not grow. Add a prior, such as terms.Quadratic(weight=1e-4)"
)


def first_frame(posterior: Posterior) -> Frame:
    """To learn from. Gradients do not show the correlations that walls make."""
    dense = posterior.size <= (DENSE_LIMIT if posterior.region else _ALWAYS_DENSE)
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
    A diagonal frame becomes dense if that is seen to pay. If a search found only `one_mode`,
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
        may_widen = scaled and not dense and size <= DENSE_LIMIT
        if (
            widen := may_widen
            and _misfit(z / inner.factor, gradient * inner.factor) > _WORTH_MENDING
        ):
            frame, dense = frame.replace(factor=np.diag(frame.factor)), True
            spanning, enough = if_dense
        chains.reframe(energy_in(frame), inner.to_z(chains.position))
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


def suggested_frame(
    z: np.ndarray, gradient: np.ndarray, dense: bool, far: bool = False, walled: bool = False
) -> tuple[Frame, float]:
    """The Gaussian that the points suggest, and the largest factor by which a scale changes.

    Between kinks the gradient does not vary, which alone would ask for an infinite scale. So a
    share of its size counts as variation, and a scale can grow only as the chains spread.
    Walls hold chains in without a gradient, so they count as a Gaussian as wide as the points.
    """
    centre, drift, tiny = z.mean(0), gradient.mean(0), 1e-100
    flat = ((gradient == 0).mean(0) > 0.5) & (z.std(0) > 0) & (not walled)
    z, gradient = z - centre, gradient - drift
    force = np.hypot(gradient.std(0), _STEADY * drift) + tiny
    scale = np.sqrt((z.std(0) + tiny) / np.hypot(force, walled / np.maximum(z.std(0), 0.01)))
    # On a plateau only the points say how wide it is.
    scale = np.minimum(np.where(flat, z.std(0), scale), np.maximum(2 * z.std(0), 1))
    scale = np.clip(scale, 1e-8, _MOST_GROWTH)
    change = max(scale.max(), 1 / scale.min())
    if not dense or flat.any():
        return Frame(centre, scale), change
    z, gradient = z / scale, gradient * scale
    spread, pull = z.T @ z / len(z), gradient.T @ gradient / len(z)
    # Directions that the points do not span keep their scale.
    ridge = (1e-7 * np.trace(spread) / len(spread) + tiny) * np.eye(len(spread))
    pull += np.diag((_STEADY * drift * scale) ** 2 + far * _STEADY**2 * np.diag(pull))
    if walled:
        pull += np.linalg.inv(spread + 0.02 * np.eye(len(spread)))
    root = np.linalg.cholesky(spread + ridge)
    values, vectors = np.linalg.eigh(root.T @ (pull + ridge) @ root)
    factor = (root @ vectors) / np.maximum(values, 1e-15 * values[-1] + tiny) ** 0.25
    variances, axes = np.linalg.eigh(factor @ factor.T)
    widest = np.clip(4 * (axes * (spread @ axes)).sum(0), 1, _MOST_GROWTH**2)
    scales = np.sqrt(np.clip(variances, 1e-8, widest))
    change = max(change, scales.max(), 1 / scales.min())
    return Frame(centre, scale[:, None] * (axes * scales) @ axes.T), change


def _misfit(z: np.ndarray, gradient: np.ndarray) -> float:
    """The factor by which a scale of 1 is wrong, along the widest or the steepest direction.

    One half of the chains finds those directions and the other measures them: chance adds little.
    """
    half, scales = len(z) // 2, []
    for rows in z, gradient:
        rows = rows[:half] - rows[:half].mean(0)
        direction = rows[0]
        for _ in range(30):
            direction = (rows @ direction) @ rows
            direction /= np.linalg.norm(direction) + 1e-300
        spread, pull = ((a[half:] @ direction).std() + 1e-100 for a in (z, gradient))
        scales.append(math.sqrt(spread / pull))
    return max(*scales, 1 / min(scales))


def _degenerate(frame: Frame) -> bool:
    """Whether some direction is so much wider than another that rounding hides the narrow one."""
    return frame.dense and np.linalg.cond(frame.factor / frame.sd[:, None], 1) > 1e11
