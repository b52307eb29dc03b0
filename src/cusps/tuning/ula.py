"""Starting and burning in ULA."""

import numpy as np

from cusps.chains.chains import Chains
from cusps.samplers.ula import ULA, Langevin
from cusps.targets.energy import Energy
from cusps.targets.frame import Frame
from cusps.tuning.burn_in import burn_in
from cusps.tuning.problem import Problem, Review, Tuned
from cusps.tuning.start import limit_flight, start_as_asked


def tune_ula(sampler: ULA, problem: Problem) -> Tuned:
    kernel = Langevin(sampler.step_size, problem.inverse_temperature)

    def build(centre: np.ndarray) -> Chains:
        energy = Energy(problem.parts, Frame(centre, np.ones(problem.size)))
        return Chains(problem.workers, kernel, energy, problem.chains)

    chains = start_as_asked(problem, build)
    limit_flight(chains, kernel.step_size, 2 * kernel.step_size / kernel.inverse_temperature)
    burn_in(chains, problem)
    return Tuned(chains, {"step_size": kernel.step_size}, None, lambda *_: Review({}))
