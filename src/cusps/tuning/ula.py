"""Starting and burning in ULA."""

import numpy as np

from cusps.chains.chains import Chains
from cusps.samplers.ula import ULA, Langevin
from cusps.targets.energy import Energy
from cusps.targets.frame import Frame
from cusps.tuning.burn_in import burn_in
from cusps.tuning.gaussian_fit import fit_gaussian
from cusps.tuning.problem import Problem, Tuned
from cusps.tuning.start import rough_centre, start_at, start_spread


def tune_ula(sampler: ULA, problem: Problem) -> Tuned:
    fit = fit_gaussian(problem.tempered, problem.size) if problem.init is None else None
    frame = Frame(fit.centre if fit else rough_centre(problem), np.ones(problem.size))
    kernel = Langevin(sampler.step_size, problem.inverse_temperature)
    chains = Chains(problem.workers, kernel, Energy(problem.parts, frame), problem.chains)
    if problem.init is None:
        start_spread(chains, problem, fit)
    else:
        start_at(chains, problem.init)
    # A stable chain moves about as far in any step as in its first; an unstable one ever further.
    drift = kernel.step_size * np.abs(chains.evaluate(chains.position)[1]).max()
    noise = np.sqrt(2 * kernel.step_size / kernel.inverse_temperature)
    chains.setting.limit = 1e9 * (np.abs(chains.position).max() + drift + noise)
    burn_in(chains, problem)
    return Tuned(chains, {"step_size": kernel.step_size})
