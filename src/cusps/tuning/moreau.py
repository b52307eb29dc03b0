"""The smoothing and the step of MYULA and SK-ROCK, from the norms of the operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cusps.chains.chains import Chains
from cusps.samplers.moreau import DAMPING, MYULA, SKROCK, Smoothed, Stabilised
from cusps.targets.energy import Energy
from cusps.targets.frame import Frame
from cusps.targets.operators import Identity
from cusps.targets.piecewise import PiecewiseLinear
from cusps.targets.radial import Radial
from cusps.targets.term import Term
from cusps.tuning.burn_in import burn_in
from cusps.tuning.probes import largest_eigenvalue, normal_products, on_device
from cusps.tuning.problem import Problem, Review, Tuned
from cusps.tuning.start import start_as_asked


def tune_moreau(sampler: MYULA, problem: Problem) -> Tuned:
    name, parts, size = type(sampler).__name__, problem.tempered, problem.size
    if problem.unknowns:
        raise TypeError(f"{name} needs every weight to be known")
    kinked = [part for part in parts if isinstance(part, PiecewiseLinear | Radial)]
    smooth: list[Any] = [part for part in parts if part not in kinked]
    step_size, smoothing = sampler.step_size, sampler.smoothing
    if not (step_size and smoothing):
        if not all(isinstance(part, Term) for part in smooth):
            raise TypeError(f"for a function, give {name} its step_size and smoothing")
        lipschitz = _squared_norm([t.tempered(t.largest_curvature) for t in smooth], size)
        if not (smoothing or lipschitz):
            raise ValueError(f"the target has no smooth term, so give {name} its smoothing")
        smoothing = smoothing or 1 / lipschitz
        reach = 1.0
        if isinstance(sampler, SKROCK):
            reach = (sampler.stages - 0.5) ** 2 * (2 - 4 * DAMPING / 3) - 1.5
        step_size = step_size or reach / (lipschitz + 1 / smoothing)
    closed_form = len(kinked) == 1 and isinstance(kinked[0].operator, Identity)
    unit = [term.replace(weight=np.ones_like(term.weight)) for term in kinked]
    norm = 1.0 if closed_form or not kinked else _squared_norm(unit, size)
    settings = kinked, norm, 1 if closed_form else sampler.prox_iterations, smoothing, step_size
    kernel = (
        Stabilised(sampler.stages, *settings)
        if isinstance(sampler, SKROCK)
        else Smoothed(*settings)
    )

    def build(centre: np.ndarray) -> Chains:
        energy = Energy(smooth, Frame(centre, np.ones(size)))
        return Chains(problem.workers, kernel, energy, problem.chains)

    chains = start_as_asked(problem, build)
    chains.limit_flight(step_size, 2 * step_size)
    burn_in(chains, problem)
    attrs = {"step_size": step_size, "smoothing": smoothing}
    return Tuned(chains, attrs, None, lambda *_: Review({}))


def _squared_norm(terms: Sequence[Term], size: int) -> float:
    if not terms:
        return 0.0
    products = on_device(normal_products, terms, np.zeros(size))
    return largest_eigenvalue(lambda v: products(v).sum(0), size)
