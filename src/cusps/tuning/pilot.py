"""A Gaussian near the target, and points in it, for samplers that have no Metropolis test."""

import math
from dataclasses import dataclass

import numpy as np

from cusps.chains.chains import Chains
from cusps.samplers.hmc import GradientOnly
from cusps.targets.energy import Energy
from cusps.targets.frame import Frame
from cusps.tuning.gaussian_fit import fit_gaussian
from cusps.tuning.learned_frame import learn_frame
from cusps.tuning.problem import Problem
from cusps.tuning.start import rough_centre, start_spread
from cusps.tuning.trajectory import TrajectoryTuner


@dataclass
class Pilot:
    frame: Frame
    x: np.ndarray  # one point a chain
    fitted: bool = False
    iterations: int = 0
    fault: str | None = None


def run_pilot(problem: Problem, budget: int | None = None) -> Pilot:
    """Fit the terms if they allow it, or else learn the frame by HMC on the gradient alone."""
    if fit := fit_gaussian(problem.tempered, problem.size, problem.workers.clock):
        z = 1.2 * problem.workers.random.normal(size=(problem.chains, problem.size))
        own_starts = problem.init is not None and len(problem.init) > 1
        return Pilot(fit, problem.init if own_starts else fit.to_x(z), fitted=True)  # type: ignore[arg-type]

    def energy_in(frame: Frame) -> Energy:
        return Energy(problem.tempered, frame)

    energy = energy_in(Frame.unit(rough_centre(problem)))
    chains = Chains(problem.workers, GradientOnly(1.0, 1, 1.0), energy, problem.chains)
    start_spread(chains, problem, None)
    budget = 2000 * math.ceil(16 / chains.count) if budget is None else budget
    # The test cannot see a kink, so it is the cap that keeps the steps short across one.
    tuner = TrajectoryTuner(chains, budget, longest_step=0.5)
    fault = learn_frame(chains, energy_in, tuner.explore, budget)
    return Pilot(chains.frame, chains.frame.to_x(chains.position), False, chains.iterations, fault)
