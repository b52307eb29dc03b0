"""A Gaussian near the target, and points in it, for samplers that have no Metropolis test."""

from dataclasses import dataclass

import numpy as np

from cusps.geometry.frame import Frame
from cusps.samplers.gradient_hmc import GradientHamiltonian
from cusps.tuning.base import Warmup
from cusps.tuning.learned_frame import first_frame, learn_frame
from cusps.tuning.start import start_spread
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
    energy = posterior.energy(first_frame(posterior))
    chains = warmup.make_chains(GradientHamiltonian(), energy)
    start_spread(chains, posterior)
    tuner = TrajectoryTuner(chains, warmup.budget(2000))
    fault = learn_frame(chains, posterior.energy, tuner.explore, tuner.budget)
    x = chains.frame.to_x(chains.position)
    return Pilot(chains.frame.plain(), x, False, chains.iterations, fault)
