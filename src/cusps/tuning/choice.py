"""The list of samplers, and the choice among them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cusps.chains.compiler import accelerated, device_count
from cusps.samplers.base import Sampler
from cusps.samplers.gibbs import Gibbs
from cusps.samplers.hmc import HMC, MALA, SpectralHMC
from cusps.samplers.moreau import MYULA, SKROCK
from cusps.samplers.proximal import Proximal
from cusps.samplers.ula import ULA
from cusps.targets.constraint import Constraint
from cusps.targets.target import Target
from cusps.tuning.gibbs import gibbs_is_faster, tune_gibbs, without_mixture
from cusps.tuning.hmc import tune_hmc
from cusps.tuning.moreau import tune_moreau
from cusps.tuning.problem import Problem, Tuned
from cusps.tuning.proximal import tune_proximal
from cusps.tuning.spectral import suits_spectral, tune_spectral
from cusps.tuning.ula import tune_ula

_LEAST_IMAGE = 100  # numbers; under this a dense frame is learned at once

TUNERS: dict[type[Sampler], Callable[[Any, Problem], Tuned]] = {
    Gibbs: tune_gibbs,
    HMC: tune_hmc,
    MALA: tune_hmc,
    MYULA: tune_moreau,
    Proximal: tune_proximal,
    SKROCK: tune_moreau,
    SpectralHMC: tune_spectral,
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
    if not sampler.bounces and any(isinstance(part, Constraint) for part in target.parts):
        raise TypeError(
            f"{type(sampler).__name__} cannot honour a Constraint. HMC can, given the potential's "
            "value; it is the default"
        )
    if isinstance(sampler, Gibbs) and (names := without_mixture(target.parts)):
        raise TypeError(
            f"Gibbs needs every term to be a Gaussian scale mixture, and {names[0]} is not. Leave "
            "the sampler out, or use cusps.HMC()"
        )


def choose(target: Target, problem: Problem) -> Sampler:
    if not target.has_value:
        check_fit(target, Proximal())
        return Proximal()
    if problem.size > _LEAST_IMAGE and suits_spectral(problem):
        return SpectralHMC()
    unconstrained = not (problem.plane or problem.region)
    return Gibbs() if unconstrained and gibbs_is_faster(problem) else HMC()


def default_chains(sampler: Sampler, problem: Problem) -> int:
    """An image fills a core by itself, and a GPU needs many chains to fill it."""
    rows = max(np.size(getattr(term, "offset", 0)) for term in problem.terms)
    if accelerated():
        fitting = 2**23 // max(rows, problem.size)
        return device_count() * min(max(1 << max(fitting.bit_length() - 1, 0), 2), 256)
    if isinstance(sampler, SpectralHMC | MYULA | SKROCK) and problem.size > 1024:
        return 2
    return sampler.chains
