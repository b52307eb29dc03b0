"""The list of samplers, and the choice among them."""

from collections.abc import Callable
from typing import Any

from cusps.samplers.base import Sampler
from cusps.samplers.hmc import HMC, MALA
from cusps.samplers.proximal import Proximal
from cusps.samplers.ula import ULA
from cusps.targets.target import Target
from cusps.tuning.hmc import tune_hmc
from cusps.tuning.problem import Problem, Tuned
from cusps.tuning.proximal import tune_proximal
from cusps.tuning.ula import tune_ula

TUNERS: dict[type[Sampler], Callable[[Any, Problem], Tuned]] = {
    HMC: tune_hmc,
    MALA: tune_hmc,
    Proximal: tune_proximal,
    ULA: tune_ula,
}


def choose(target: Target, sampler: Sampler | None) -> Sampler:
    """The user's sampler if it suits the target, or else the best one."""
    if sampler is None:
        sampler = HMC() if target.has_value else Proximal()
    if type(sampler) not in TUNERS:
        known = ", ".join(f"cusps.{kind.__name__}()" for kind in TUNERS)
        raise TypeError(f"sampler must be one of {known}, not {sampler!r:.60}")
    if sampler.needs_value and not target.has_value:
        raise TypeError(
            f"{type(sampler).__name__} needs the potential's value for its Metropolis test, but "
            "the target has only a gradient. Leave the sampler out, or use cusps.Proximal()"
        )
    return sampler
