"""Where chains start, and the burn-in that makes them forget it."""

import math
from collections.abc import Callable

import numpy as np

from cusps.accuracy.r_hat import split_r_hat
from cusps.chains.chains import Chains
from cusps.geometry.energy import Energy
from cusps.geometry.frame import DENSE_LIMIT, Frame
from cusps.geometry.gaussian_fit import least_squares
from cusps.posterior import Posterior
from cusps.samplers.base import Kernel
from cusps.terms.target import off_kinks
from cusps.terms.term import Term
from cusps.tuning.base import Warmup

_WINDOW_DRAWS, _AGREED = 32, math.sqrt(1.5)  # A rough R-hat serves, as the verdict comes later.
_MOST_ITERATIONS = 2**20  # Chains that still disagree are left for the verdict to report.
SPREAD = 2.5  # sds either way


def rough_centre(posterior: Posterior) -> np.ndarray:
    """A point to start around when there is no Gaussian fit."""
    if posterior.starts is not None:
        return posterior.starts.mean(0)
    terms, size, centre = posterior.having(Term), posterior.x_size, np.zeros(posterior.size)
    if terms and size <= DENSE_LIMIT:
        centre[:size] = least_squares(terms, size).centre
    return centre


def start_spread(chains: Chains, posterior: Posterior, fit: Frame | None = None) -> None:
    """Start the chains wider apart than the target is, so that R-hat means something.

    A start for each chain in `init` is taken as it is.
    """
    if posterior.own_starts is not None:
        return start_at(chains, posterior.own_starts)
    around = fit or Frame.shifted(rough_centre(posterior))
    z, todo = np.zeros((chains.count, posterior.size)), np.ones(chains.count, bool)
    for attempt in range(200):
        # Where the support is narrow, close in on the centre.
        width = SPREAD * 0.7 ** max(attempt - 10, 0)
        offsets = chains.context.random.uniform(-width, width, (todo.sum(), posterior.size))
        z[todo] = chains.frame.to_z(around.to_x(offsets))
        todo = ~_finite(chains, z)
        if not todo.any():
            return chains.restart(z)
    raise ValueError(
        "the potential or its gradient is not finite anywhere near the starting point. Look for "
        "NaN in the data, or pass an init inside the support"
    )


def start_at(chains: Chains, x: np.ndarray) -> None:
    """Start the chains at the rows of `x`, or all at its only row."""
    x = np.broadcast_to(x, (chains.count, x.shape[1]))
    z = chains.frame.to_z(off_kinks(x, lambda x: chains.evaluate(chains.frame.to_z(x))[1]))
    if not (finite := _finite(chains, z)).all():
        raise ValueError(
            f"the potential or its gradient is not finite at the start of chain {finite.argmin()}. "
            "Look for NaN in the data, or pass an init inside the support"
        )
    chains.restart(z)


def start_as_asked[K: Kernel](
    warmup: Warmup, kernel: K, time: float, energy_at: Callable[[np.ndarray], Energy]
) -> Chains[K]:
    """For a kernel whose step, of this `time`, the user chose: start exactly at `init`, or else
    spread out. `energy_at` takes the centre of its frame."""
    posterior = warmup.posterior
    fit = warmup.gaussian_fit() if posterior.starts is None else None
    chains = warmup.make_chains(kernel, energy_at(fit.centre if fit else rough_centre(posterior)))
    if posterior.starts is None:
        start_spread(chains, posterior, fit)
    else:
        start_at(chains, posterior.starts)
    chains.limit_flight(time)
    return chains


def _finite(chains: Chains, z: np.ndarray) -> np.ndarray:
    value, gradient = chains.evaluate(z)
    return np.isfinite(value) & np.isfinite(gradient).all(1)


def burn_in(chains: Chains, warmup: Warmup) -> None:
    """Run the iterations asked for, or else doubling windows until the chains agree within one."""
    if warmup.iterations is not None:
        return chains.skip(warmup.iterations - chains.iterations)
    most = _MOST_ITERATIONS if warmup.draws is None else max(2 * warmup.draws, 4096)
    thin, spent, clock = 2, 0, warmup.context.clock
    for_sampling = min(clock.left / 2, 1e9)
    while spent + thin * _WINDOW_DRAWS <= most and clock.left > for_sampling:
        window = chains.advance(thin * _WINDOW_DRAWS, thin=thin)["position"]
        if split_r_hat(window).max() < _AGREED:
            break
        thin, spent = 2 * thin, spent + thin * _WINDOW_DRAWS
    return None
