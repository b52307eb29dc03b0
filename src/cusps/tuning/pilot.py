"""A Gaussian near the target, and points in it, for samplers that have no Metropolis test."""

from dataclasses import dataclass

import numpy as np

from cusps.geometry.frame import Frame
from cusps.samplers.hmc import TrapezoidHamiltonian
from cusps.tuning.base import Warmup
from cusps.tuning.learned_frame import learn_frame
from cusps.tuning.start import rough_centre, start_spread
from cusps.tuning.trajectory import TrajectoryTuner


@dataclass
class Pilot:
    frame: Frame
    x: np.ndarray  # one point a chain
    fitted: bool = False
    iterations: int = 0
    fault: str | None = None


def run_pilot(warmup: Warmup) -> Pilot:
    """Fit the terms if they allow it, or else learn the frame by HMC on the gradient alone."""
    posterior = warmup.posterior
    if fit := warmup.gaussian_fit():
        x = fit.to_x(1.2 * warmup.context.random.normal(size=(warmup.chains, posterior.size)))
        return Pilot(fit, x if posterior.own_starts is None else posterior.own_starts, fitted=True)
    energy = posterior.energy(Frame.unit(rough_centre(posterior)))
    chains = warmup.make_chains(TrapezoidHamiltonian(1.0, 1, 1.0), energy)
    start_spread(chains, posterior)
    # The test cannot see a kink, so it is the cap that keeps the steps short across one.
    tuner = TrajectoryTuner(chains, warmup.budget(2000), longest_step=0.5)
    fault = learn_frame(chains, posterior.energy, tuner.explore, tuner.budget)
    return Pilot(chains.frame, chains.frame.to_x(chains.position), False, chains.iterations, fault)
