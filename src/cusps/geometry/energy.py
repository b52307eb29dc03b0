"""The potential in a frame's coordinates, rearranged so that it is cheap to evaluate."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from cusps.geometry.frame import Frame
from cusps.geometry.region import Region
from cusps.geometry.shortcuts import Gram, collapses, framed, screened, shortcut
from cusps.geometry.single import rounded
from cusps.operators.base import Dense
from cusps.terms.hyperparameters import Hyperparameters
from cusps.terms.piecewise import PiecewiseLinear
from cusps.terms.student import at_any_scale
from cusps.terms.target import Part, Summand, total
from cusps.terms.term import Term
from cusps.types import Evaluation, Pytree, numbers_in


class Energy(Pytree):
    """z -> U(frame.centre + frame.factor @ z) and its subgradient in z, one column a chain.

    `fitted` says that the frame is a close Gaussian fit, so that z stays near the unit ball.
    `softness` spreads the jump of the slope at each linear kink over that distance in z. The result
    is then no subgradient, but a better force for HMC, whose test needs only the value.
    Outside a feasible `region` the value is infinite. `has_support` says that it can be so.
    The `valueless` parts are known by their gradient alone, and add nothing to the value.
    """

    static = ("has_support", "takes_batches", "on_host")

    def __init__(
        self,
        parts: Sequence[Part],
        frame: Frame,
        hyper: Hyperparameters | None = None,
        region: Region | None = None,
        *,
        fitted: bool = False,
        softness: float = 0.0,
    ) -> None:
        self.frame, self.walls = frame, region.walls(frame) if region else None
        self.factor = Dense(frame.factor) if frame.dense else None
        self.has_support = bool(region) or any(part.has_support for part in parts)
        self.has_support |= bool(hyper and hyper.other)
        self.takes_batches = any(part.takes_batches for part in parts)
        self.on_host = any(part.on_host for part in parts)
        self.valueless = [part for part in parts if part.gradient_only]
        self.of_z: list[Summand] = []
        self.of_x: list[Summand] = [part for part in parts if part.sees_weights]
        parts = [part for part in parts if not (part.gradient_only or part.sees_weights)]
        if frame.warp and not hyper:  # No term is then linear in z.
            self.of_x += [shortcut(part, frame.centre.size) for part in parts]
        elif not hyper:
            self._arrange(parts, fitted, softness)
        elif fitted:  # The fit keeps x apart from the weights, so each part has its own shortcuts.
            blocks = slice(-len(hyper)), slice(-len(hyper), None)
            of_x, of_theta = (Frame(frame.centre[i], frame.factor[i, i]) for i in blocks)
            own = [Energy([part], of_x, fitted=True, softness=softness) for part in parts]
            self.of_z.append(_Weighted(own, hyper, of_theta))
        else:
            self.of_x.append(_Weighted(parts, hyper, Frame.unit(np.zeros(len(hyper)))))

    def _arrange(self, parts: Sequence[Part], fitted: bool, softness: float) -> None:
        frame, size, quadratics = self.frame, self.frame.centre.size, []
        for part in parts:
            if softness and isinstance(part, PiecewiseLinear) and not part.operator.matrix_free:
                part = part.softened(softness * frame.row_sd(part.operator.matrix(size)))
            dense = isinstance(part, Term) and isinstance(part.operator, Dense)
            if collapses(part, frame):
                quadratics.append(framed(part, frame))
            elif isinstance(part, Term) and dense and (frame.dense or frame.diagonal):
                term = framed(part, frame)
                self.of_z.append(screened(term, softness) if fitted else term)
            else:
                self.of_x.append(shortcut(part, size))
        if quadratics:
            self.of_z.append(Gram(quadratics).reduced() if fitted else Gram(quadratics))
        last = self.of_x[0] if fitted and len(self.of_x) == 1 else None
        if (
            isinstance(last, Term)
            and last.offset.size <= size
            and not (last.operator.matrix_free or self.valueless)
        ):
            # With the frame in its operator it takes no more products than x would.
            self.of_z.append(rounded(framed(last, frame)))
            self.of_x, self.factor = [], None

    def __call__(self, z: jax.Array) -> Evaluation:
        value, gradient, *_ = self.with_force(z)
        return value, gradient

    def with_force(self, z: jax.Array) -> tuple[jax.Array, ...]:
        """Also x, and the `force` there."""
        value, gradient = total(self.of_z, z)
        if self.walls:
            value = jnp.where(self.walls.inside(z), value, jnp.inf)
        if not (self.of_x or self.valueless):
            return value, gradient, z[:0], z[:0]
        factor, frame = self.factor, self.frame
        x = (factor.apply(z) if factor else frame.stretch(z.T).T) + frame.centre[:, None]
        if frame.warp:
            w, x = x.T, frame.warp.to_x(x.T).T
        (more, slope), force = total(self.of_x, x), self.force(x)
        slope += force
        if frame.warp:
            stretch, drift = frame.warp.stretch(w)
            more, slope = more - frame.warp.log_stretch(w), slope * stretch.T - drift.T
        gradient += factor.adjoint(slope) if factor else frame.pull(slope.T).T
        return value + more, gradient, x, force

    def force(self, x: jax.Array) -> jax.Array:
        """The gradient in x of the valueless parts."""
        return total(self.valueless, x)[1]

    @property
    def lipschitz(self) -> bool:
        """Whether there is such a force, and it is known how fast it can change."""
        return bool(self.valueless) and all(part.lipschitz is not None for part in self.valueless)

    def most_bend(self, step: jax.Array) -> jax.Array:
        """By how much force . step can then change along each `step` in x."""
        return jnp.stack([part.most_bend(step) for part in self.valueless]).sum(0)

    def work(self) -> float:
        """About how many products a gradient takes. Of a function outside JAX nothing is known."""
        return 1e9 if self.on_host else 2 * numbers_in((self.of_z, self.of_x, self.valueless))

    evaluate = __call__


class _Weighted(Pytree):
    """Parts with unknown weights, whose logarithms are the last coordinates, in `frame`."""

    def __init__(self, parts: Sequence[Summand], hyper: Hyperparameters, frame: Frame) -> None:
        self.parts, self.hyper, self.frame = list(parts), hyper, frame

    def evaluate(self, x: jax.Array) -> Evaluation:
        hyper, frame = self.hyper, self.frame
        theta = frame.factor @ x[-len(hyper) :] + frame.centre[:, None]
        each = zip(self.parts, hyper.scales(theta), strict=True)
        values, gradients, growths = zip(
            *(at_any_scale(part, x[: -len(hyper)])(scale) for part, scale in each), strict=True
        )
        prior, slope = hyper.evaluate(theta)
        slope = frame.factor.T @ (hyper.powers.T @ jnp.stack(growths) + slope)
        return sum(values, prior), jnp.concatenate([sum(gradients), slope])
