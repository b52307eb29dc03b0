"""Burn-in for samplers that have nothing left to tune."""

import math

from cusps.accuracy.r_hat import split_r_hat
from cusps.chains.chains import Chains
from cusps.tuning.base import Warmup

_WINDOW_DRAWS, _AGREED = 32, math.sqrt(1.5)  # A rough R-hat serves, as the verdict comes later.
_MOST_ITERATIONS = 2**20  # Chains that still disagree are left for the verdict to report.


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
