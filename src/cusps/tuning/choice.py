"""The list of samplers, and the choice among them."""

from collections.abc import Callable
from typing import Any

from cusps.samplers.base import Sampler
from cusps.samplers.gibbs import Gibbs
from cusps.samplers.hmc import HMC, MALA
from cusps.samplers.proximal import Proximal
from cusps.samplers.ula import ULA
from cusps.targets.target import Target
from cusps.tuning.gibbs import gibbs_is_faster, tune_gibbs, without_mixture
from cusps.tuning.hmc import tune_hmc
from cusps.tuning.problem import Problem, Tuned
from cusps.tuning.proximal import tune_proximal
from cusps.tuning.ula import tune_ula

TUNERS: dict[type[Sampler], Callable[[Any, Problem], Tuned]] = {
    Gibbs: tune_gibbs,
    HMC: tune_hmc,
    MALA: tune_hmc,
    Proximal: tune_proximal,
    ULA: tune_ula,
}


def check_fit(target: Target, sampler: Sampler) -> None:
    """Name what the sampler needs and the target lacks."""
    if type(sampler) not in TUNERS:
        known = ", ".join(f"cusps.{kind.__name__}()" for kind in TUNERS)
        raise TypeError(f"sampler must be one of {known}, not {sampler!r:.60}")
    if sampler.needs_value and not target.has_value:
        raise TypeError(
            f"{type(sampler).__name__} needs the potential's value, but the target has only a "
            "gradient. Leave the sampler out, or use cusps.Proximal()"
        )
    if isinstance(sampler, Gibbs) and (names := without_mixture(target.parts)):
        raise TypeError(
            f"Gibbs needs every term to be a Gaussian scale mixture, and {names[0]} is not. Leave "
            "the sampler out, or use cusps.HMC()"
        )


def choose(target: Target, problem: Problem) -> Sampler:
    if not target.has_value:
        return Proximal()
    return Gibbs() if gibbs_is_faster(problem) else HMC()
