"""Single images to look at: the mode, and the reconstruction with the least error."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np

from cusps.geometry.frame import Frame
from cusps.models.image.likelihoods import Likelihood
from cusps.posterior import bind
from cusps.terms.capabilities import Kinked, Proximable
from cusps.terms.quadratic import Quadratic
from cusps.terms.target import Part, Target
from cusps.terms.term import Elementwise, Term
from cusps.tuning.mode import Search, find_mode
from cusps.tuning.probes import largest_eigenvalue
from cusps.tuning.spectral_fit import SpectralFit
from cusps.types import Evaluation, GoingOn, Scalar

_ROUNDS = 600  # Photographs take under twenty.
_FINE, _ROUGH = 1 / 424, 1 / 200  # of the distance between two draws
_MOST_DOUBLINGS = 5


class _Positive(Proximable, Elementwise):
    """Zero where x >= 0, and else infinite. Only its proximal map is used."""

    def loss(self, r: jax.Array) -> Evaluation:
        return jnp.where(r < 0, jnp.inf, 0), 0 * r

    def dual_prox(self, u: jax.Array, step: Scalar) -> jax.Array:
        return jnp.minimum(u, 0)


@dataclass
class Estimates:
    """`pair` is two draws, which show how sharp each term is and how well a mode must be found."""

    likelihood: Likelihood
    prior: Target
    pair: np.ndarray
    positive: bool

    def mode(self, going_on: GoingOn) -> np.ndarray | None:
        return self._find(self._whole, 1, self.pair.mean(0), _FINE, going_on)

    def tuned(
        self, mode: np.ndarray, random: np.random.Generator, going_on: GoingOn
    ) -> tuple[np.ndarray, float] | None:
        """The mode at the multiple of the prior that best predicts data which it has not seen."""
        (fitted, held), errors, modes = self.likelihood.split(random), {}, {0: mode}
        parts = self._bound(fitted.target())

        def error(power: int) -> float:
            if power not in errors:
                near = modes[min(modes, key=lambda known: abs(known - power))]
                if (x := self._find(parts, 2.0**power, near, _ROUGH, going_on)) is None:
                    return math.inf
                modes[power], errors[power] = x, np.nansum(held.gaps(x) ** 2)
            return errors[power]

        best = min(0, -2, key=error)  # The mode itself may be flat, and so may its neighbours.
        way = -1 if error(best) > error(best - 1) else 1
        while abs(best) < _MOST_DOUBLINGS and error(best + way) < error(best):
            best += way
        left, middle, right = (error(best + step) for step in (-1, 0, 1))
        if not math.isfinite(left + middle + right):
            return None
        shift = np.clip((left - right) / (2 * (left + right - 2 * middle) + 1e-300), -0.5, 0.5)
        factor = float(2 ** (best + shift))
        found = self._find(self._whole, factor, modes[best], _ROUGH, going_on)
        return None if found is None else (found, factor)

    def _parts(self, fitted: list[Part], factor: float) -> list[Part]:
        floor = [_Positive().bind(self.pair.shape[1:])] if self.positive else []
        return [*fitted, *(part.times(factor) for part in self._priors), *floor]

    def _bound(self, target: Target) -> list[Part]:
        return bind(target, self.pair[0]).parts

    @cached_property
    def _priors(self) -> list[Part]:
        return self._bound(self.prior)

    @cached_property
    def _whole(self) -> list[Part]:
        return self._bound(self.likelihood.target())

    @cached_property
    def _steps(self) -> tuple[Frame, list[np.ndarray]]:
        """A frame, and each part's curvature in every row that makes its steps safe."""
        parts, (first, second) = self._parts(self._whole, 1), self.pair.reshape(2, -1)
        fit = SpectralFit(parts, self.pair.shape[1:])
        values, curvatures = fit.measure(first, second)
        for i, part in enumerate(parts):
            if isinstance(part, Kinked):
                # The mode is flatter than a draw; and two small draws may have no kink between.
                curvatures[i] = max(4 * curvatures[i], part.weight.sum() / values[i])
            elif isinstance(part, _Positive):
                curvatures[i] = 2 / np.mean((first - second) ** 2)
            elif not isinstance(part, Proximable | Quadratic):
                curvatures[i] = max(4 * curvatures[i], isinstance(part, Term))
        frame = fit.frame(first, curvatures, diagonal=False)
        needed = curvatures * [1 if isinstance(part, Proximable) else 0.5 for part in parts]
        stiffness = largest_eigenvalue(partial(fit.hessian_times, frame, needed), first.size)
        sizes = [np.max(p.stiffness()) if isinstance(p, Term) else 1 for p in parts]
        return frame.replace(factor=frame.factor / stiffness**0.5), list(curvatures * sizes)

    def _find(
        self,
        fitted: list[Part],
        factor: float,
        start: np.ndarray,
        share: float,
        going_on: GoingOn,
    ) -> np.ndarray | None:
        (frame, curvatures), parts = self._steps, self._parts(fitted, factor)
        pairs = zip(parts, curvatures, strict=True)
        sharp = [(p, c / np.max(p.stiffness())) for p, c in pairs if isinstance(p, Proximable)]
        smooth = [part for part in parts if not isinstance(part, Proximable)]
        kinked, rates = [part for part, _ in sharp], [rate for _, rate in sharp]
        search = Search(smooth, kinked, rates, frame.replace(centre=start.ravel()))
        tolerance = share * float(np.linalg.norm(self.pair[0] - self.pair[1]))
        if not (found := find_mode(search, tolerance, _ROUNDS, going_on)):
            return None
        return np.maximum(found[0], 0 if self.positive else -math.inf).reshape(start.shape)
