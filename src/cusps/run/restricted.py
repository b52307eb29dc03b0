"""`cusps.restricted_gaussian`: the clipped-gradient program by itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cusps import checks
from cusps.bridges.function import Potential
from cusps.chains.chains import Chains
from cusps.chains.context import Context, random_stream
from cusps.chains.threads import ONE_BLAS_THREAD
from cusps.errors import DivergenceError
from cusps.geometry.frame import Frame
from cusps.posterior import bind
from cusps.run.plan import room_for_draws
from cusps.samplers.clipped_gradient import RestrictedGaussian, check_bound
from cusps.terms.target import off_kinks
from cusps.types import Tree

_MOST_ATTEMPTS = 1e10  # hours of work


@dataclass(frozen=True)
class RestrictedDraws:
    """Independent draws `x` of shape (size, d), and what each one took."""

    x: np.ndarray
    attempts: np.ndarray
    queries: np.ndarray  # the theorem's Q: the sizes of all the Poisson batches, added up
    gradient_calls: np.ndarray  # estimates really made, since a failed attempt stops early
    clipped: np.ndarray  # how many of those were clipped
    centre: np.ndarray  # h = x0 - eta g, the mean of the proposal


def restricted_gaussian(
    grad: Callable[[Tree], Tree],
    x0: ArrayLike,
    *,
    eta: float,
    bound: float = 1.0,
    x_plus: ArrayLike | None = None,
    size: int = 1,
    seed: int | None = None,
    numpy: bool = False,
) -> RestrictedDraws:
    """Draw from exp(-f(x) - |x - x0|^2 / (2 eta)), up to clipping, given only `grad` of f.

    The proposal is N(x0 - eta grad(x_plus), eta I). With `x_plus` left out, it is centred on the
    density's mode. `bound` is B, where the estimator is clipped; a draw takes about exp(B)
    attempts. `numpy=True` is for a `grad` that JAX cannot trace.
    """
    x0 = np.atleast_1d(checks.finite_array("x0", x0))
    eta, bound, size = checks.number("eta", eta), check_bound(bound), checks.count("size", size)
    if x_plus is not None:
        x_plus = np.atleast_1d(checks.finite_array("x_plus", x_plus))
        if x_plus.shape != x0.shape:
            raise ValueError(f"x_plus has shape {x_plus.shape}, but x0 has shape {x0.shape}")
    if (attempts := size * math.exp(bound)) > _MOST_ATTEMPTS:
        raise ValueError(
            f"{size:,} draws at bound={bound:g} would never finish: they take about "
            f"{attempts:.0e} attempts. Lower the bound"
        )
    lanes = 1 if size < 64 else 16 if size < 4096 else 128
    room_for_draws(lanes, x0.size, -(-size // lanes))
    energy = bind(Potential(grad=grad, numpy=numpy), x0).energy(Frame.shifted(np.zeros(x0.size)))
    column = x0.reshape(-1, 1)

    with ONE_BLAS_THREAD:
        kernel = RestrictedGaussian(column, column, eta, bound)
        chains = Chains(Context(random_stream(seed)), kernel, energy, lanes)

        def gradient(x: np.ndarray) -> np.ndarray:
            rows = off_kinks(x.reshape(1, -1), lambda rows: chains.evaluate(rows)[1][:1])
            return chains.evaluate(rows)[1][0]

        if x_plus is None:
            slope = (x0.ravel() - _mode(gradient, x0.ravel(), eta)) / eta
        else:
            slope = gradient(x_plus)
        chains.kernel = chains.kernel.replace(g=slope[:, None])
        chains.restart(column.T)
        try:
            draws = chains.advance(-(-size // lanes))
        except DivergenceError:
            draws = {"position": np.array(np.nan)}
    if not np.isfinite(draws["position"]).all():
        raise DivergenceError(
            f"grad is not finite at a point that the program reached with eta={eta:g}. It needs a "
            "finite gradient everywhere"
        )
    flat = {name: rows.reshape(-1, *rows.shape[2:])[:size] for name, rows in draws.items()}
    names = "attempts", "queries", "gradient_calls", "clipped"
    x, centre = flat["position"].reshape(size, *x0.shape), x0 - eta * slope.reshape(x0.shape)
    return RestrictedDraws(x, centre=centre, **{name: flat[name].astype(int) for name in names})


def _mode(gradient: Callable[[np.ndarray], np.ndarray], x0: np.ndarray, eta: float) -> np.ndarray:
    """Descend f(x) + |x - x0|^2 / (2 eta) by the signs of its gradient, which also stops on kinks.

    Each coordinate's step grows while its sign holds and halves when it turns, as in Rprop.
    """
    x, step, before = x0, np.full(x0.size, 0.5 * math.sqrt(eta)), np.zeros(x0.size)
    turned = np.zeros(x0.size, bool)
    for _ in range(300):
        sign = np.sign(gradient(x) + (x - x0) / eta)
        turning = sign * before < 0
        turned |= turning
        step = step * np.where(turning | (sign == 0), 0.5, np.where(turned, 1.1, 2.0))
        x, before = x - sign * step, sign
        if not step.max() > 1e-3 * math.sqrt(eta):
            break
    return x
