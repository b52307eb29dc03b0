"""Warm-up for HMC and MALA: a frame, then the step size, then the length of a trajectory."""

import math

import jax
import numpy as np

from cusps.chains.chains import Chains
from cusps.samplers.hmc import HMC, MALA, Hamiltonian
from cusps.targets.energy import Energy
from cusps.targets.frame import Frame
from cusps.targets.term import PiecewiseLinear
from cusps.tuning.gaussian_fit import fit_gaussian
from cusps.tuning.learned_frame import learn_frame
from cusps.tuning.problem import Problem, Tuned
from cusps.tuning.start import rough_centre, start_spread

_QUARTER_TURN = math.pi / 2  # In this time a Gaussian forgets where it started.
_MOST_STEPS = 512
_BUDGET = 3000  # iterations of 16 chains, when the user sets no warm-up
_SOFTNESS = 0.75  # in steps: a kick that straddles a kink then feels both sides in proportion
_HALVINGS = 6
_CHEAP = 20_000  # Under this many numbers in the energy, a second step is almost free.
_UNREACHED_MASS = 1e-3  # About the share of the finest trajectories that diverge.


def tune_hmc(sampler: HMC, problem: Problem) -> Tuned:
    fit = fit_gaussian(problem.tempered, problem.size)
    frame = fit or Frame.unit(rough_centre(problem))
    # MALA is defined by the true subgradient. HMC starts on a guess, so that it compiles once.
    softness = 0.0 if isinstance(sampler, MALA) else _SOFTNESS * problem.size**-0.25

    def energy_in(frame: Frame) -> Energy:
        return Energy(problem.tempered, frame, fitted=fit is not None, softness=softness)

    chains = Chains(problem.workers, Hamiltonian(1.0, 1, 1.0), energy_in(frame), problem.chains)
    start_spread(chains, problem, fit)
    budget = _BUDGET * math.ceil(16 / chains.count) if problem.warmup is None else problem.warmup
    tuner = _Tuner(chains, budget)
    fault = None if fit else learn_frame(chains, energy_in, tuner.explore, budget * 3 // 4)
    if isinstance(sampler, MALA):
        tuner.settle_one_step()
    elif not fault:
        softened = any(isinstance(part, PiecewiseLinear) for part in problem.parts)
        goal = 0.75 if softened else 0.65  # A sharp kink makes acceptance dearer.
        if softened:
            tuner.settle_step_size(goal, rounds=3)
            softness = _SOFTNESS * min(1.3 * tuner.step_size, _QUARTER_TURN)
            chains.reframe(energy_in(chains.frame))
        tuner.settle_step_size(goal, rounds=8)
        cheap = sum(np.size(leaf) for leaf in jax.tree.leaves(chains.setting.energy)) < _CHEAP
        tuner.settle_length(least_steps=2 if cheap else 1)
    if problem.warmup is not None:
        chains.skip(budget - chains.iterations)
    kernel = chains.kernel
    attrs = {"step_size": kernel.step_size, "leapfrog_steps": kernel.steps}
    attrs["step_halvings"] = kernel.halvings
    # Until chains have met the narrow regions, nothing in their draws shows that any exist.
    margin = 4.0 if kernel.halvings else 1.0
    return Tuned(chains, attrs, fault, _UNREACHED_MASS / 2**kernel.halvings, margin)


class _Tuner:
    """All chains share one step size, so a few iterations measure its acceptance rate well."""

    def __init__(self, chains: Chains, budget: int) -> None:
        self.chains, self.budget = chains, budget
        self.step_size = chains.frame.centre.size**-0.25
        self.batch = math.ceil(16 / chains.count)

    def explore(self, near: bool) -> None:
        """One iteration while the frame is being learned.

        Far out, rotating about the frame's centre does harm, and any step across a kink is accepted
        about half the time, so asking for more would shrink the step to nothing.
        """
        steps = min(math.ceil(_QUARTER_TURN / self.step_size), 32)
        kernel = Hamiltonian(self.step_size, steps, float(near), halvings=3)
        self._adapt(kernel, 1, goal=0.75 if near else 0.4, gain=1.2 / self.batch**0.5)
        self.step_size = min(self.step_size, 1.0)

    def settle_one_step(self) -> None:
        for round_ in range(20):
            kernel = Hamiltonian(self.step_size, 1, 0.0)
            self._adapt(kernel, 8 * self.batch, goal=0.6, gain=2 / (1 + round_ / 4))
        self.chains.kernel = Hamiltonian(self.step_size, 1, 0.0)
        self._guard(64 * self.batch)

    def settle_step_size(self, goal: float, rounds: int) -> None:
        settled = 0
        for _ in range(5 * rounds):
            steps = min(math.ceil(_QUARTER_TURN / self.step_size), _MOST_STEPS)
            kernel = Hamiltonian(self.step_size, steps, 1.0)
            miss = self._adapt(kernel, 3 * self.batch, goal=goal, gain=3 / (1 + settled / 3))
            self.step_size = min(self.step_size, _QUARTER_TURN)
            settled += abs(miss) < 0.15 or self.step_size == _QUARTER_TURN
            if settled == rounds:
                break

    def settle_length(self, least_steps: int) -> None:
        """A quarter turn, or longer while that pays where the target is wider than its frame."""
        steps = max(math.ceil(_QUARTER_TURN / self.step_size - 0.2), least_steps)
        self.chains.kernel = Hamiltonian(_QUARTER_TURN / steps, min(steps, _MOST_STEPS), 1.0)
        best_steps, best_rate = self.chains.kernel.steps, 0.0
        while (z := self._guard(32 * self.batch)) is not None:
            steps, x = self.chains.kernel.steps, self.chains.frame.stretch(z)
            jumps = (np.diff(x, axis=1) ** 2).mean((0, 1))
            correlation = 1 - (jumps / (2 * x.var((0, 1)) + 1e-300)).min()
            rate = (1 - correlation) / (1 + correlation) / (steps + 1)
            if rate < 0.9 * best_rate:
                break
            best_steps, best_rate = steps, max(rate, best_rate)
            if correlation < 0.6 or steps == _MOST_STEPS:
                break
            longer = min(math.ceil(1.5 * steps), _MOST_STEPS)
            self.chains.kernel = self.chains.kernel.replace(steps=longer)
        self.chains.kernel = self.chains.kernel.replace(steps=best_steps)

    def _guard(self, iterations: int) -> np.ndarray | None:
        """Run and return the positions. If a step proves far too long, allow finer ones."""
        if self.chains.iterations + iterations > self.budget:
            return None
        draws = self.chains.advance(iterations)
        if draws["acceptance_rate"].min() < 1e-8:
            self.chains.kernel = self.chains.kernel.replace(halvings=_HALVINGS)
        return draws["position"]

    def _adapt(self, kernel: Hamiltonian, iterations: int, *, goal: float, gain: float) -> float:
        """Move the step size towards the acceptance rate `goal`; return by how much it missed."""
        if self.chains.iterations + iterations > self.budget:
            return 0.0
        self.chains.kernel = kernel
        miss = float(self.chains.advance(iterations)["acceptance_rate"].mean()) - goal
        self.step_size = max(self.step_size * math.exp(gain * miss), 1e-12)
        return miss
