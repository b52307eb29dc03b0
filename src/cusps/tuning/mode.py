"""The mode of an image's posterior, by the primal-dual method of Condat and Vu in its frame."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cusps.chains.compiler import Placed, compiled
from cusps.targets.losses.quadratic import Quadratic
from cusps.targets.target import Target, total
from cusps.tuning.probes import largest_eigenvalue, row_weights
from cusps.tuning.spectral_fit import SpectralFit

_ROUND, _MOST_ROUNDS = 20, 150


def image_mode(
    target: Target, draws: np.ndarray, lower: float, going_on: Callable[[], bool]
) -> np.ndarray | None:
    """For a Quadratic plus a term with kinks, over x >= `lower`, given two draws.

    The search ends when a round moves x by under a three-hundredth of the draws' spread.
    """
    shape, (first, second) = draws.shape[1:], draws.reshape(2, -1)
    terms: Any = [part.bind(shape) for part in target.parts]
    assert isinstance(terms[0], Quadratic)
    fit = SpectralFit(terms, shape)
    values, curvatures = fit.measure(first, second)
    # The mode is flatter than a draw; and two small draws may have no kink between them.
    curvatures = curvatures[0], max(4 * curvatures[1], terms[1].weight.sum() / values[1])
    curvatures = np.array(curvatures)
    frame = fit.frame((first + second) / 2, curvatures, diagonal=lower > -math.inf)
    stiffness = partial(fit.hessian_times, frame, curvatures * [0.5, 1])
    steps = 1 / largest_eigenvalue(stiffness, first.size), curvatures[1], lower
    fixed = Placed((terms, frame, steps)).on()
    state = frame.centre[:, None], np.zeros((terms[1].offset.size, 1))
    iterate = compiled(_iterate, (), *fixed, state)
    for _ in range(_MOST_ROUNDS):
        if not going_on():
            break
        before, state = np.asarray(state[0]), iterate(*fixed, state)
        if np.linalg.norm(np.asarray(state[0]) - before) < np.linalg.norm(first - second) / 424:
            return np.array(state[0], float).reshape(shape)
    return None


def _iterate(terms: Any, frame: Any, steps: Any, state: Any) -> Any:
    (smooth, kinked), (primal, dual, lower) = terms, steps
    rate = dual * row_weights(kinked)

    def once(_: int, state: Any) -> Any:
        x, u = state
        gradient = total([smooth], x)[1] + kinked.operator.adjoint(u)
        new = jnp.maximum(x - primal * frame.stretch(frame.pull(gradient.T)).T, lower)
        return new, kinked.dual_prox(u + rate * kinked.residual(2 * new - x), 0.0)

    return jax.lax.fori_loop(0, _ROUND, once, state)
