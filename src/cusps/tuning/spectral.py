"""Warm-up for SpectralHMC: the frame and any unknown weights, then the step."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cusps.accuracy.halving import bias_by_halving
from cusps.chains.chains import Chains
from cusps.chains.clock import OutOfTime
from cusps.chains.sheet import Draws
from cusps.samplers.hmc import SpectralHMC, Switched
from cusps.targets.energy import Energy
from cusps.targets.frame import Frame
from cusps.targets.losses.quadratic import Quadratic
from cusps.targets.spectral import wave_axes
from cusps.targets.term import Term
from cusps.tuning.hmc import review_divergences
from cusps.tuning.problem import Problem, Review, Tuned
from cusps.tuning.spectral_fit import SpectralFit
from cusps.tuning.trajectory import QUARTER_TURN

_EXACT_LIMIT = 4096
_FIRST_STEP = 0.26
_MOST_ROUNDS = 80
_STABLE = 1.2  # A step, jittered by a fifth, must turn the stiffest direction by under 2.


def suits_spectral(problem: Problem) -> bool:
    """Whether the target is an image's, with nothing that SpectralHMC would only estimate."""
    imaging = any(isinstance(t, Term) and t.operator.matrix_free for t in problem.terms)
    flat = len(wave_axes(problem.shape)) < 2
    return imaging and not (flat or problem.unknowns or _obstacle(problem))


def _obstacle(problem: Problem) -> str | None:
    if problem.plane or (problem.region and not problem.region.is_box):
        return "constraints that are plain bounds"
    if names := [part.name for part in problem.terms if not isinstance(part, Term)]:
        return f"every part to be a term, and {names[0]} is not"
    return None


def tune_spectral(sampler: SpectralHMC, problem: Problem) -> Tuned:
    if obstacle := _obstacle(problem):
        raise TypeError(f"SpectralHMC needs {obstacle}. Use cusps.HMC()")
    exact = problem.size <= _EXACT_LIMIT if sampler.exact is None else sampler.exact
    if not exact and problem.chains < 2:
        raise ValueError("SpectralHMC measures its bias between chains, so it needs at least two")
    settling = _Settling(problem)
    chains = settling.chains
    attrs: dict[str, Any] = {"accuracy": "exact" if exact else "approximate"}
    duration = QUARTER_TURN * (2 if problem.region else 1)
    try:
        settled = settling.run()
        if exact:
            _settle_tested(chains, duration)
        else:
            stable = settling.stable_step
            attrs["bias"] = _settle_untested(chains, duration, sampler.tolerance, stable)
        if problem.warmup is not None:
            chains.skip(max(problem.warmup - chains.iterations, 0))
    except OutOfTime as stop:
        stop.attrs |= settling.estimates
        raise
    attrs |= {"step_size": chains.kernel.step_size, "leapfrog_steps": chains.kernel.steps}

    def review(draws: Draws, interrupted: bool) -> Review:
        found = review_divergences(0, draws, interrupted) if exact else Review({})
        if settled or not problem.unknowns:
            return found
        unsettled = (
            "the estimated weights never settled, so the data may not determine them. Give their "
            "values; for `restore`, noise= is usually the one"
        )
        return replace(found, fault=unsettled)

    return Tuned(chains, attrs | settling.estimates, None, review)


def _lasting(duration: float, step_size: float, tested: bool) -> Switched:
    steps = max(math.ceil(duration / step_size - 0.1), 1)
    return Switched(duration / steps, min(steps, 1024), tested)


def _settle_tested(chains: Chains, duration: float) -> None:
    step_size, batch = 0.7 * chains.frame.centre.size**-0.3, math.ceil(16 / chains.count)
    for round_ in range(10):
        chains.kernel = _lasting(duration, step_size, True)
        miss = chains.advance(batch)["acceptance_rate"].mean() - 0.7
        step_size *= math.exp(2 * miss / (1 + round_ / 4))
    chains.kernel = _lasting(duration, step_size, True)


def _settle_untested(chains: Chains, duration: float, tolerance: float, stable: float) -> float:
    step_size = min(_FIRST_STEP * (tolerance / 0.02) ** 0.5, stable)
    for _ in range(6):
        chains.kernel = _lasting(duration, step_size, False)
        if (bias := bias_by_halving(chains)) <= tolerance:
            return bias
        step_size = chains.kernel.step_size * max(0.8 * tolerance / bias, 0.1) ** 0.7
    raise ValueError(f"the bias does not fall to {tolerance:g}; use SpectralHMC(exact=True)")


class _Settling:
    """Untested iterations, between which the frame is refitted and unknown weights are moved."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.size = problem, math.prod(problem.shape)
        self.scaled: Any = problem.tempered[0] if problem.unknowns else None
        self.terms: Any = getattr(self.scaled, "pieces", problem.tempered)
        self.region = problem.region and problem.region.of_first(self.size)
        self.theta = np.zeros(len(problem.unknowns))
        self.fit = SpectralFit(self.terms, problem.shape)
        start = np.zeros((1, self.size)) if problem.init is None else problem.init[:, : self.size]
        # A loss with a kink is at most about as stiff as a parabola of its own width.
        widths = [1.0 if isinstance(t, Quadratic) else t.weight.max() / 4 for t in self.terms]
        frame = self.fit.frame(start.mean(0), np.array(widths), bool(self.region))
        kernel = Switched(_FIRST_STEP, 6, False)
        self.chains = Chains(problem.workers, kernel, self._energy(frame), problem.chains)
        z = frame.to_z(start) + problem.workers.random.normal(size=(problem.chains, self.size))
        if walls := self.chains.energy.walls:
            z = walls.folded(z)
        self.chains.restart(z)
        self.stable_step = math.inf

    @property
    def estimates(self) -> dict[str, float]:
        names = [f"{name}_estimate" for name in self.problem.unknowns]
        return dict(zip(names, np.exp(self.theta).tolist(), strict=True))

    def run(self) -> bool:
        """Go on until the potential and the weights have stopped drifting, and say if they did."""
        chains, history = self.chains, []
        gain, before = np.full(self.theta.size, 2.0), np.zeros(self.theta.size)
        x = chains.frame.to_x(chains.position)
        # The weights are part of the law, so no `warmup` cuts their estimation short.
        warmup = None if self.scaled else self.problem.warmup
        most = _MOST_ROUNDS if warmup is None else warmup // 4
        for _ in range(most):
            chains.skip(2)
            last, x = x, chains.frame.to_x(chains.position)
            # A small x says little in one chain.
            few = range(min(len(x), 1 + 4096 // self.size))
            values, curvatures = np.mean([self.fit.measure(last[i], x[i]) for i in few], axis=0)
            move = np.zeros(0)
            if self.scaled:
                # EM creeps, so each weight's step is stretched for as long as it keeps its sign.
                move = self.scaled.likeliest(values, self.theta)[0] - self.theta
                gain = np.clip(gain * np.where(move * before < 0, 0.5, 1.3), 1, 8)
                self.theta, before = self.theta + np.clip(gain * move, -0.5, 0.5), move
            history.append([*np.log(values + 1e-300), *self.theta])
            curvatures = self._scales() * curvatures
            frame = self.fit.frame(x.mean(0), curvatures, bool(self.region))
            self.stable_step = _STABLE / math.sqrt(self.fit.stiffness(frame, curvatures))
            chains.kernel = _lasting(QUARTER_TURN, min(_FIRST_STEP, self.stable_step), False)
            chains.reframe(self._energy(frame), frame.to_z(x))
            if len(history) >= 6 and self._steady(np.array(history)):
                return True
        return False

    def _steady(self, history: np.ndarray) -> bool:
        """Whether the last third of the rounds is as the third before it, up to chance."""
        third = len(history) // 3
        drift = np.abs(history[-third:].mean(0) - history[-2 * third : -third].mean(0))
        terms, chance = len(self.terms), 2 / math.sqrt(self.size)
        allowed = np.repeat(
            [chance + 0.01 * bool(self.scaled), 0.02 + chance], [terms, self.theta.size]
        )
        return bool((drift < allowed).all())

    def _scales(self) -> np.ndarray:
        return np.exp(self.scaled.powers @ self.theta) if self.scaled else np.ones(len(self.terms))

    def _energy(self, frame: Frame) -> Energy:
        terms = [t.tempered(s) for t, s in zip(self.terms, self._scales(), strict=True)]
        return Energy(terms, frame, region=self.region)
