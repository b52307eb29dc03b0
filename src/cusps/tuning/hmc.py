"""Warm-up for HMC and MALA: a frame, then the step size, then the length of a trajectory."""

import math
from functools import partial

import jax
import numpy as np

from cusps.chains.chains import Chains
from cusps.chains.sheet import Draws
from cusps.samplers.hmc import HMC, MALA, Hamiltonian
from cusps.targets.energy import Energy
from cusps.targets.frame import Frame
from cusps.targets.piecewise import PiecewiseLinear
from cusps.tuning.gaussian_fit import aligned, fit_gaussian
from cusps.tuning.learned_frame import learn_frame
from cusps.tuning.problem import Problem, Review, Tuned, more_than_chance
from cusps.tuning.start import rough_centre, start_spread
from cusps.tuning.trajectory import QUARTER_TURN, TrajectoryTuner

_BUDGET = 3000  # iterations of 16 chains, when the user sets no warm-up
_SOFTNESS = 0.75  # in steps: a kick that straddles a kink then feels both sides in proportion
_CHEAP = 20_000  # Under this many numbers in the energy, a second step is almost free.


def tune_hmc(sampler: HMC, problem: Problem) -> Tuned:
    fit = fit_gaussian(problem.tempered, problem.size, problem.workers.clock)
    fit = aligned(fit, problem.tempered) if fit and not problem.region else fit
    frame = fit or Frame.unit(rough_centre(problem))
    start = fit
    if problem.region:  # The fit knows nothing of the walls, so it is only a first frame.
        frame = start = problem.region.first_frame(frame)
        fit = None
    # MALA is defined by the true subgradient, and a frame is learned from it. HMC has some softness
    # from the start, so that it compiles once.
    softness = _SOFTNESS * problem.size**-0.25 if fit else 1e-12
    softness *= not isinstance(sampler, MALA)

    def energy_in(frame: Frame) -> Energy:
        fitted, region = fit is not None, problem.region
        return Energy(problem.tempered, frame, fitted=fitted, softness=softness, region=region)

    chains = Chains(problem.workers, Hamiltonian(1.0, 1, 1.0), energy_in(frame), problem.chains)
    start_spread(chains, problem, start)
    budget = _BUDGET * math.ceil(16 / chains.count) if problem.warmup is None else problem.warmup
    tuner = TrajectoryTuner(chains, budget)
    fault = None if fit else learn_frame(chains, energy_in, tuner.explore, budget * 3 // 4)
    if isinstance(sampler, MALA):
        tuner.settle_one_step()
    elif not fault:
        softened = any(isinstance(part, PiecewiseLinear) for part in problem.terms)
        tuner.settle_step_size(0.7, rounds=3)
        # Where one step will not do, surer trajectories repay their extra steps.
        several = tuner.step_size < QUARTER_TURN / 1.2
        goal = 0.7 if not several else 0.85 if softened else 0.8  # A sharp kink makes it dearer.
        if softened:
            softness = _SOFTNESS * min((0.8 if several else 1.3) * tuner.step_size, QUARTER_TURN)
            chains.reframe(energy_in(chains.frame), chains.position)
        tuner.settle_step_size(goal, rounds=8)
        cheap = sum(np.size(leaf) for leaf in jax.tree.leaves(chains.energy)) < _CHEAP
        tuner.settle_length(least_steps=2 if cheap else 1)
    if problem.warmup is not None:
        chains.skip(budget - chains.iterations)
    kernel = chains.kernel
    attrs = {"step_size": kernel.step_size, "leapfrog_steps": kernel.steps}
    attrs["step_halvings"] = kernel.halvings
    # Until chains have met the narrow regions, nothing in their draws shows that any exist.
    margin = 4.0 if kernel.halvings else 1.0
    return Tuned(chains, attrs, fault, partial(review_divergences, kernel.halvings), margin)


def review_divergences(halvings: int, draws: Draws, interrupted: bool) -> Review:
    count, finest = int(draws["diverging"].sum()), draws["diverging"].size / 2**halvings
    if not more_than_chance(count, finest):
        return Review({"divergences": count})
    return Review(
        {"divergences": count},
        fault=f"{count:,} trajectories diverged, so the target has a region that the draws may "
        "miss: one too narrow for the step size, or one where the gradient is NaN though the value "
        "is not. Reparametrise it, for instance to a non-centred form, or mend the gradient",
    )
