"""Warm-up for the proximal sampler: a frame, then eta from the clipping of the estimator."""

import math

import numpy as np

from cusps.chains.chains import Chains
from cusps.chains.sheet import Draws
from cusps.samplers.proximal import Alternating, Proximal
from cusps.targets.energy import Energy
from cusps.targets.frame import DENSE_LIMIT, Frame
from cusps.targets.losses.quadratic import Quadratic
from cusps.targets.operators import Identity
from cusps.targets.term import normal_matrix
from cusps.tuning.burn_in import burn_in
from cusps.tuning.pilot import run_pilot
from cusps.tuning.problem import Problem, Review, Tuned
from cusps.tuning.start import start_as_asked

# In a frame of unit variance. Longer steps would forget tails that are heavier than the frame's.
_LARGEST_ETA = 1.0
_SHARE_PER_EXCESS = 6.0  # An estimate that is clipped is so by about bound / 4 or more.
_HEAVY_EXCESS = 0.015  # about 1% of the variance on a kinked target in one dimension


def tune_proximal(sampler: Proximal, problem: Problem) -> Tuned:
    fault = None
    if sampler.eta is None:
        pilot = run_pilot(problem, None if problem.warmup is None else problem.warmup // 2)
        kernel = Alternating(0.1 / math.sqrt(problem.size), sampler.bound, np.ones(problem.size))
        energy = Energy(problem.tempered, pilot.frame, fitted=pilot.fitted)
        chains = Chains(problem.workers, kernel, energy, problem.chains)
        chains.restart(pilot.frame.to_z(pilot.x))
        chains.iterations, fault = pilot.iterations, pilot.fault
        if not fault:
            _settle_eta(chains, sampler, math.inf if problem.warmup is None else problem.warmup)
    else:
        axes, curvature = _known_curvature(problem)

        def build(centre: np.ndarray) -> Chains:
            kernel = Alternating(float(sampler.eta or 0), sampler.bound, curvature)
            energy = Energy(problem.tempered, Frame(centre, axes))
            return Chains(problem.workers, kernel, energy, problem.chains)

        chains = start_as_asked(problem, build)
        chains.limit_flight(sampler.eta, sampler.eta)
    if not fault:
        burn_in(chains, problem)
    calls_before = chains.steps

    def review(draws: Draws, interrupted: bool) -> Review:
        share, excess = _clipping(draws)
        attrs = {"clipped": share, "excess": excess, "gradient_calls": chains.steps - calls_before}
        if excess <= max(_HEAVY_EXCESS, 3 * sampler.tolerance):
            return Review(attrs)
        advice = "Use a smaller eta, or leave it out" if sampler.eta else "Lower `tolerance`"
        return Review(
            attrs,
            bias=f"{share:.1%} of the estimates were clipped, with a mean excess of {excess:.2g} "
            f"over the bound, which may bias the draws by a percent or more. {advice}",
        )

    return Tuned(chains, {"eta": chains.kernel.outer_eta, "bound": sampler.bound}, fault, review)


def _clipping(draws: Draws) -> tuple[float, float]:
    """The share of estimates that were clipped, and their mean excess over the bound."""
    estimates = max(draws["gradient_calls"].sum(), 1)
    return float(draws["clipped"].sum() / estimates), float(draws["excess"].sum() / estimates)


def _settle_eta(chains: Chains, sampler: Proximal, budget: float) -> None:
    """Clipping is rare at the goal, so each round is long enough to see it about a dozen times."""
    draws = min(1 / sampler.tolerance, 1e5) / max(1, math.exp(sampler.bound - 1))
    settled = 0
    for _ in range(60):
        iterations = math.ceil(max(draws, 64) * (1 + settled / 2) / chains.count)
        if settled == 8 or chains.iterations + iterations > budget:
            break
        share, excess = _clipping(chains.advance(iterations))
        load = max(excess, share * sampler.bound / _SHARE_PER_EXCESS) / sampler.tolerance
        factor = max(load, 0.1) ** (-0.35 / (1 + settled / 4))
        eta = min(chains.kernel.outer_eta * max(factor, 0.1), _LARGEST_ETA)
        settled += 0.3 < load < 3 or eta == _LARGEST_ETA
        chains.kernel = Alternating(eta, sampler.bound, np.ones(chains.frame.centre.size))
        chains.restart(chains.position)


def _known_curvature(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal axes in which the quadratic terms are diagonal, and that diagonal."""
    quadratics = [part for part in problem.tempered if isinstance(part, Quadratic)]
    plain = [term.weight for term in quadratics if isinstance(term.operator, Identity)]
    if len(plain) == len(quadratics) or problem.size > DENSE_LIMIT:
        return np.ones(problem.size), sum(plain, np.zeros(problem.size))
    matrix = sum(normal_matrix(term, term.weight, problem.size) for term in quadratics)
    curvature, axes = np.linalg.eigh(matrix)
    return axes, np.maximum(curvature, 0)
