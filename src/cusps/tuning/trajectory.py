"""The step size of HMC and the length of its trajectories."""

import math

import numpy as np

from cusps.chains.buffer import Draws
from cusps.chains.chains import Chains
from cusps.samplers.hmc import Hamiltonian
from cusps.tuning.step_size import StepSize

QUARTER_TURN = math.pi / 2  # In this time a Gaussian forgets where it started.
_MOST_STEPS = 512  # A target that needs more has a frame too poor for length to mend.
_OVERSHOOT = 1.2  # A target far from Gaussian has tails that are wider than its frame.
_HALVINGS = 6  # reaches regions 64 times narrower, for about four times the work
_OFTEN, _MOST_THRIFT = 0.04, 2


class TrajectoryTuner:
    """All chains share one step size, so a few iterations measure its acceptance rate well."""

    def __init__(self, chains: Chains, budget: float) -> None:
        self.chains, self.budget = chains, budget
        self.step_size = chains.frame.centre.size**-0.25
        self.correlation = 0.0  # of consecutive draws, in the worst coordinate
        self.batch = math.ceil(16 / chains.count)

    def explore(self, near: bool) -> None:
        """One iteration while the frame is being learned.

        Far out, rotating about the frame's centre does harm, and any step across a kink is accepted
        about half the time, so asking for more would shrink the step to nothing.
        """
        step = StepSize(self.step_size, gain=1.2 / self.batch**0.5, largest=1.0)
        steps = min(math.ceil(QUARTER_TURN / step.value), 32)
        kernel = self._kernel(step.value, steps, float(near), halvings=3)
        self._adapt(step, kernel, 1, goal=0.75 if near else 0.4)

    def settle_one_step(self) -> None:
        step = StepSize(self.step_size, gain=2, patience=4)
        for _ in range(20):
            self._adapt(step, self._kernel(step.value, 1, 0.0), 8 * self.batch, goal=0.6)
        self.chains.kernel = self._kernel(step.value, 1, 0.0)
        self._guard(64 * self.batch)

    def settle_step_size(self, goal: float, rounds: int) -> None:
        step = StepSize(self.step_size, gain=3, patience=3, near=0.15, largest=QUARTER_TURN)
        for _ in range(5 * rounds):
            steps = min(math.ceil(QUARTER_TURN / step.value), _MOST_STEPS)
            self._adapt(step, self._kernel(step.value, steps), 3 * self.batch, goal)
            if step.settled == rounds:
                break

    def settle_length(self, least_steps: int) -> None:
        """A quarter turn, or longer while that pays where the target is wider than its frame."""
        steps = max(math.ceil(QUARTER_TURN / self.step_size - 0.2), least_steps)
        duration = QUARTER_TURN
        if steps > least_steps or self.step_size < duration / 1.5:
            duration *= _OVERSHOOT
            steps = math.ceil(duration / self.step_size - 0.2)
        self.chains.kernel = self._kernel(duration / steps, min(steps, _MOST_STEPS))
        best_steps, best_rate = self.chains.kernel.steps, 0.0
        while (z := self._guard(32 * self.batch)) is not None:
            steps, x = self.chains.kernel.steps, self.chains.frame.stretch(z)
            # A half turn takes x far, but leaves its distance from the centre as it was.
            correlation = max(_correlation(x), _correlation(np.abs(x - x.mean((0, 1)))))
            rate = (1 - correlation) / (1 + correlation) / (steps + 1)
            if rate < 0.9 * best_rate:
                break
            best_steps, best_rate, self.correlation = steps, max(rate, best_rate), correlation
            if correlation < 0.6 or steps == _MOST_STEPS:
                break
            longer = min(math.ceil(1.5 * steps), _MOST_STEPS)
            self.chains.kernel = self.chains.kernel.replace(steps=longer)
        self.chains.kernel = self.chains.kernel.replace(steps=best_steps)

    def _kernel(
        self, step_size: float, steps: int, frequency: float = 1.0, halvings: int = 0
    ) -> Hamiltonian:
        path = {"step_size": step_size, "steps": steps, "frequency": frequency}
        return self.chains.kernel.replace(**path, halvings=halvings)

    def refine(self, factor: float) -> bool:
        """Cut the same trajectory into more steps, unless there are too many."""
        kernel = self.chains.kernel
        steps = min(math.ceil(factor * kernel.steps), _MOST_STEPS)
        step_size = kernel.step_size * kernel.steps / steps
        self.chains.kernel = kernel.replace(step_size=step_size, steps=steps)
        return steps > kernel.steps

    def run(self, iterations: int) -> Draws | None:
        """If the budget allows."""
        allowed = self.chains.iterations + iterations <= self.budget
        return self.chains.advance(iterations) if allowed else None

    def _guard(self, iterations: int) -> np.ndarray | None:
        """Run and return the positions. If a step proves far too long, allow finer ones."""
        if not (draws := self.run(iterations)):
            return None
        if share := (kernel := self.chains.kernel).overshot(draws).mean():
            # The best share of finer steps goes as the root of the share that needs them.
            thrift = max(round(math.log(_OFTEN / share, 4)), 0)
            thrift = min(thrift, kernel.thrift if kernel.halvings else _MOST_THRIFT)
            self.chains.kernel = kernel.replace(halvings=_HALVINGS, thrift=thrift)
        return draws["position"]

    def _adapt(self, step: StepSize[float], kernel: Hamiltonian, length: int, goal: float) -> None:
        """Run, if the budget allows, and move the step towards the acceptance rate `goal`."""
        if self.chains.iterations + length <= self.budget:
            self.chains.kernel = kernel
            step.update(self.chains.advance(length)["acceptance_rate"].mean() - goal)
        self.step_size = float(np.clip(step.value, 1e-12, step.largest))


def _correlation(x: np.ndarray) -> float:
    """Of consecutive draws, in the worst coordinate."""
    jumps = (np.diff(x, axis=1) ** 2).mean((0, 1))
    return 1 - (jumps / (2 * x.var((0, 1)) + 1e-300)).min()
