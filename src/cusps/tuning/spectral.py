"""SpectralHMC. Warm-up finds the frame and any unknown weights, then the step."""

import math
from dataclasses import dataclass

import jax
import numpy as np
import scipy

from cusps import checks, precision
from cusps.accuracy.halving import bias_by_halving
from cusps.chains.buffer import Draws
from cusps.chains.chains import Chains
from cusps.chains.compiler import functions_in
from cusps.chains.context import Context, OutOfTime
from cusps.geometry.energy import Energy
from cusps.geometry.frame import Frame
from cusps.geometry.spectral import wave_axes
from cusps.geometry.walls import Box
from cusps.geometry.warps import Softplus
from cusps.posterior import Posterior
from cusps.samplers.hmc import OptionallyTested
from cusps.terms.capabilities import Kinked
from cusps.terms.target import Part
from cusps.terms.term import Term
from cusps.tuning.base import (
    Findings,
    Sampler,
    Tuned,
    Warmup,
    fills_a_core,
    only_bounds,
    potential_value,
)
from cusps.tuning.hmc import review_divergences
from cusps.tuning.spectral_fit import SpectralFit
from cusps.tuning.step_size import StepSize
from cusps.tuning.trajectory import QUARTER_TURN
from cusps.types import Attrs

_LEAST_IMAGE = 100  # numbers; under this a dense frame is learned at once
_EXACT_LIMIT = 4096  # numbers; past this the test shortens the steps severalfold
_FIRST_STEP = 0.26  # which gives a bias of about 2% on photographs
_MOST_ROUNDS = 80  # Weights that still drift then are not determined by the data.
_STABLE = 1.2  # A step, jittered by a fifth, must turn the stiffest direction by under 2.
_WIDENING, _MOST_WIDENED = (8, 12), 3.0  # iterations; and the factor on a pixel
_MOST_SDS = 3000  # Up to so large an x, single precision rounds it at 0.0002 sd.
_LONGEST = 8  # quarter turns
_UNSETTLED = (
    "the estimated weights never settled, so the data may not determine them. Give their values; "
    "for `restore`, noise= is usually the one"
)


@dataclass(frozen=True)
class SpectralHMC(Sampler):
    """HMC for images and other large arrays, preconditioned for the operators by FFT.

    The Metropolis test needs ever shorter steps as x grows, so by default it is made only up to
    4,096 numbers. Without it, warm-up measures the bias and shortens the step until that is
    under `tolerance`, as a share of the posterior sd. Unknown weights are set to their likeliest
    values in warm-up, and then held.
    """

    exact: bool | None = None
    tolerance: float = 0.02

    accuracy = "approximate"
    needs = (only_bounds,)
    patience = 100

    def __post_init__(self) -> None:
        checks.number("tolerance", self.tolerance, below=1)

    def suits(self, posterior: Posterior) -> bool:
        """Whether the target is an image's, with nothing that it would only estimate."""
        imaging = any(term.operator.matrix_free for term in posterior.having(Term))
        small = posterior.size <= _LEAST_IMAGE or len(wave_axes(posterior.shape)) < 2
        return imaging and not (
            small or posterior.hyper or posterior.lacking(Term) or self.unmet(posterior)
        )

    def default_chains(self, posterior: Posterior) -> int:
        return 2 if fills_a_core(posterior) else 16

    def tune(self, warmup: Warmup) -> Tuned:
        posterior = warmup.posterior
        valueless = potential_value(posterior)
        if self.exact and valueless:
            raise TypeError(f"SpectralHMC(exact=True) {valueless}")
        exact = (
            posterior.size <= _EXACT_LIMIT and not valueless if self.exact is None else self.exact
        )
        if not exact and warmup.chains < 2:
            raise ValueError(
                "SpectralHMC measures its bias between chains, so it needs at least two"
            )
        settling = _Settling(warmup, exact)
        chains, duration = settling.chains, QUARTER_TURN * (2 if settling.region else 1)
        attrs: Attrs = {"accuracy": "exact" if exact else "approximate"}
        try:
            unsettled = not settling.run() and bool(posterior.hyper)
            if posterior.size > _LEAST_IMAGE:
                settling.widen(warmup.budget())
                duration = max(duration, settling.needed_duration())
            if exact:
                _settle_tested(chains, duration)
            else:
                attrs["bias"] = _settle_untested(
                    chains, duration, self.tolerance, settling.stable_step
                )
            chains.skip(max((warmup.iterations or 0) - chains.iterations, 0))
        except OutOfTime as stop:
            stop.attrs |= settling.estimates
            raise
        attrs |= {"step_size": chains.kernel.step_size, "leapfrog_steps": chains.kernel.steps}

        def review(draws: Draws, context: Context | None) -> Findings:
            found = review_divergences(draws) if exact else Findings()
            return Findings(fault=_UNSETTLED) + found if unsettled else found

        return Tuned(chains, Findings(attrs | settling.estimates), review)


def _lasting(duration: float, step_size: float, tested: bool) -> OptionallyTested:
    steps = max(math.ceil(duration / step_size - 0.1), 1)
    return OptionallyTested(duration / steps, min(steps, 1024), tested)


def _settle_tested(chains: Chains[OptionallyTested], duration: float) -> None:
    step = StepSize(0.7 * chains.frame.centre.size**-0.3, gain=2, patience=4)
    for _ in range(10):
        chains.kernel = _lasting(duration, step.value, True)
        step.update(chains.advance(math.ceil(16 / chains.count))["acceptance_rate"].mean() - 0.7)
    chains.kernel = _lasting(duration, step.value, True)


def _settle_untested(
    chains: Chains[OptionallyTested], duration: float, tolerance: float, stable: float
) -> float:
    step = StepSize(min(_FIRST_STEP * (tolerance / 0.02) ** 0.5, stable), gain=0.7)
    for _ in range(6):
        chains.kernel = _lasting(duration, step.value, False)
        if (bias := bias_by_halving(chains)) <= tolerance:
            return bias
        step.value = chains.kernel.step_size
        step.update(math.log(max(0.8 * tolerance / bias, 0.1)))
    raise ValueError(f"the bias does not fall to {tolerance:g}; use SpectralHMC(exact=True)")


def _first_curvature(part: Part) -> float:
    """A loss with a kink is at most about as stiff as a parabola of its own width."""
    return np.max(part.weight) / 4 if isinstance(part, Kinked) else float(isinstance(part, Term))


class _Settling:
    """Untested iterations, between which the frame is refitted and unknown weights are moved."""

    def __init__(self, warmup: Warmup, exact: bool) -> None:
        posterior = warmup.posterior
        self.hyper, self.terms, self.size = posterior.hyper, posterior.parts, posterior.x_size
        self.region = posterior.region.of_first(self.size) if posterior.region else None
        self.floor = None
        if self.region and wave_axes(posterior.shape):
            lower, upper = self.region.bounds()
            if np.isfinite(lower).all() and not np.isfinite(upper).any():
                self.region, self.floor = None, lower
        self.theta, self.fit = np.zeros(len(self.hyper)), SpectralFit(self.terms, posterior.shape)
        # The weights are part of the law, so no `warmup` cuts their estimation short.
        free = self.hyper or warmup.iterations is None
        self.rounds = _MOST_ROUNDS if free else int(warmup.budget()) // 4
        start = (
            np.zeros((1, self.size))
            if posterior.starts is None
            else posterior.starts[:, : self.size]
        )
        curvatures = np.array([_first_curvature(part) for part in self.terms])
        if posterior.lacking(Term):  # Nothing is known of a function until it has been tried.
            frame = self.fit.frame(start[0], curvatures + (not curvatures.any()), True)
            pair = frame.to_x(warmup.context.random.normal(size=(2, self.size)))
            opaque = [not isinstance(part, Term) for part in self.terms]
            curvatures[opaque] = self.fit.measure(*pair)[1, opaque]
        frame = self._frame(start.mean(0), curvatures)
        if self.floor is not None:
            start = np.maximum(start, self.floor + frame.sd)
        stiffness = [self.fit.stiffness(frame, curvatures) for _ in range(4)][-1]
        kernel = _lasting(QUARTER_TURN, min(_FIRST_STEP, _STABLE / math.sqrt(stiffness)), False)
        single = not (exact or self.region) and self._bears_rounding(start, curvatures)
        with precision.chosen(precision.DOUBLE.get() and not single):
            self.chains = warmup.make_chains(kernel, self._energy(frame))
        z = frame.to_z(start) + warmup.context.random.normal(size=(warmup.chains, self.size))
        if isinstance(walls := self.chains.energy.walls, Box):
            z = walls.folded(z)
        self.chains.restart(z)
        self.stable_step, self.curvatures = math.inf, curvatures

    def _bears_rounding(self, start: np.ndarray, curvatures: np.ndarray) -> bool:
        """Whether single precision is lost in the bias that leaving out the test has anyway."""
        finest = self.fit.frame(start[0], curvatures, True).sd.min()
        in_range = 1e-9 < finest < 1e9 and np.abs(start).max() < _MOST_SDS * finest
        return in_range and not any(functions_in(jax.tree.structure(self.terms)))

    @property
    def estimates(self) -> Attrs:
        names = [f"{name}_estimate" for name in self.hyper.names]
        return dict(zip(names, np.exp(self.theta).tolist(), strict=True))

    def run(self) -> bool:
        """Go on until the potential and the weights have stopped drifting, and say if they did."""
        chains, history = self.chains, []
        gain, before = np.full(self.theta.size, 2.0), np.zeros(self.theta.size)
        x = chains.frame.to_x(chains.position)
        for _ in range(self.rounds):
            chains.skip(2)
            last, x = x, chains.frame.to_x(chains.position)
            # A small x says little in one chain.
            few = range(min(len(x), 1 + 4096 // self.size))
            values, curvatures = np.mean([self.fit.measure(last[i], x[i]) for i in few], axis=0)
            # EM creeps, so each weight's step is stretched for as long as it keeps its sign.
            move = self.hyper.likeliest(values, self.theta)[0] - self.theta
            gain = np.clip(gain * np.where(move * before < 0, 0.5, 1.3), 1, 8)
            self.theta, before = self.theta + np.clip(gain * move, -0.5, 0.5), move
            history.append([*np.log(values + 1e-300), *self.theta])
            self.curvatures = self.hyper.scales(self.theta) * curvatures
            frame = self._frame(x.mean(0), self.curvatures)
            self._go_on_in(frame, self.fit.stiffness(frame, self.curvatures), x)
            if len(history) >= 6 and self._steady(np.array(history)):
                return True
        return False

    def widen(self, budget: float) -> None:
        """Give the pixels on edges, which the prior holds least, the room that their draws show."""
        chains, frame, shape = self.chains, self.chains.frame, self.fit.shape
        sums, count = np.zeros((2, self.size)), 0
        for length in _WIDENING:
            if chains.iterations + length > budget:
                return
            for _ in range(length):
                chains.skip(1)
                w = chains.frame.stretch(chains.position) / frame.sd
                sums, count = sums + np.array([w.sum(0), (w**2).sum(0)]), count + len(w)
            own = (sums[1] / count - (sums[0] / count) ** 2).reshape(shape)
            near = scipy.ndimage.gaussian_filter(own, 1, axes=wave_axes(shape))
            # Neighbours say more than so few draws do, unless those plainly differ from them.
            growth = (np.minimum(near, 2 * own) / np.median(near)).ravel() ** 0.65
            wider = frame.replace(factor=frame.factor * growth.clip(1, _MOST_WIDENED))
            stiffness = [self.fit.stiffness(wider, self.curvatures) for _ in range(3)][-1]
            self._go_on_in(wider, stiffness, chains.frame.to_x(chains.position))

    def needed_duration(self) -> float:
        """Where the frame is far too narrow, as between a few projections, a quarter turn of it
        takes the chains only a small part of the way that lies between them."""
        chains = self.chains
        if chains.count < 2:
            return 0.0
        before = chains.frame.to_x(chains.position)
        chains.skip(1)
        after = chains.frame.to_x(chains.position)
        share = math.sqrt(np.mean((after - before) ** 2) / (2 * after.var(0, ddof=1).mean()))
        return QUARTER_TURN * min(0.8 / share, _LONGEST) if share < 0.6 else 0.0

    def _go_on_in(self, frame: Frame, stiffness: float, x: np.ndarray) -> None:
        self.stable_step = _STABLE / math.sqrt(stiffness)
        self.chains.kernel = _lasting(QUARTER_TURN, min(_FIRST_STEP, self.stable_step), False)
        self.chains.reframe(self._energy(frame), frame.to_z(x))

    def _steady(self, history: np.ndarray) -> bool:
        """Whether the last third of the rounds is as the third before it, up to chance."""
        third = len(history) // 3
        drift = np.abs(history[-third:].mean(0) - history[-2 * third : -third].mean(0))
        terms, chance = len(self.terms), 2 / math.sqrt(self.size)
        allowed = np.repeat(
            [chance + 0.01 * bool(self.hyper), 0.02 + chance], [terms, self.theta.size]
        )
        return bool((drift < allowed).all())

    def _frame(self, centre: np.ndarray, curvatures: np.ndarray) -> Frame:
        frame = self.fit.frame(centre, curvatures, bool(self.region))
        if self.floor is None:
            return frame
        warp = Softplus(self.floor, frame.sd)
        return frame.replace(
            centre=warp.to_w(np.maximum(centre, self.floor + frame.sd / 2)), warp=warp
        )

    def _energy(self, frame: Frame) -> Energy:
        terms = [t.times(s) for t, s in zip(self.terms, self.hyper.scales(self.theta), strict=True)]
        return Energy(terms, frame, region=self.region)
