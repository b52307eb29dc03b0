"""The list of samplers, and the choice among them."""

from collections.abc import Callable
from typing import Any

from cusps.samplers.base import Sampler
from cusps.samplers.hmc import HMC, MALA
from cusps.samplers.ula import ULA
from cusps.targets.target import Target
from cusps.tuning.hmc import tune_hmc
from cusps.tuning.problem import Problem, Tuned
from cusps.tuning.ula import tune_ula

TUNERS: dict[type[Sampler], Callable[[Any, Problem], Tuned]] = {
    HMC: tune_hmc,
    MALA: tune_hmc,
    ULA: tune_ula,
}


def choose(target: Target, sampler: Sampler | None) -> Sampler:
    """The user's sampler if it suits the target, or else the best one."""
    if sampler is None:
        sampler = HMC()
    if type(sampler) not in TUNERS:
        known = ", ".join(f"cusps.{kind.__name__}()" for kind in TUNERS)
        raise TypeError(f"sampler must be one of {known}, not {sampler!r:.60}")
    if sampler.needs_value and not target.has_value:
        raise TypeError(
            f"{type(sampler).__name__} needs the potential's value for its Metropolis test, but "
            "the target has only a gradient. Use cusps.ULA"
        )
    return sampler
