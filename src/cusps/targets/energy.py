"""The potential in a frame's coordinates, rearranged so that it is cheap to evaluate."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from cusps.targets.frame import Frame
from cusps.targets.node import Node
from cusps.targets.operators import Dense
from cusps.targets.piecewise import PiecewiseLinear
from cusps.targets.scaled import Scaled
from cusps.targets.shortcuts import Gram, collapses, framed, screened, shortcut
from cusps.targets.target import Part, Piece, total
from cusps.targets.term import Term


class Energy(Node):
    """z -> U(frame.centre + frame.factor @ z) and its subgradient in z, one column a chain.

    `fitted` says that the frame is a close Gaussian fit, so that z stays near the unit ball.
    `softness` spreads the jump of the slope at each linear kink over that distance in z. The result
    is then no subgradient, but a better force for HMC, whose test needs only the value.
    Outside a feasible `region` the value is infinite. `has_support` says that it can be so.
    """

    static = ("has_support",)

    def __init__(
        self,
        parts: Sequence[Part],
        frame: Frame,
        *,
        fitted: bool = False,
        softness: float = 0.0,
        region: Any = None,
    ) -> None:
        self.frame, self.walls = frame, region and region.walls(frame)
        self.factor = Dense(frame.factor) if frame.dense else None
        pieces = [piece for part in parts for piece in getattr(part, "pieces", [part])]
        self.has_support = bool(region) or not all(isinstance(p, Term) for p in pieces)
        self.of_z: list[Piece] = []
        self.of_x: list[Piece] = []
        size, quadratics = frame.centre.size, []
        for part in parts:
            if fitted and isinstance(part, Scaled):
                # The fit keeps x apart from the weights, so each piece has its own shortcuts.
                cut = size - len(part.names)
                of_x = Frame(frame.centre[:cut], frame.factor[:cut, :cut])
                own = [Energy([p], of_x, fitted=True, softness=softness) for p in part.pieces]
                of_theta = Frame(frame.centre[cut:], frame.factor[cut:, cut:])
                self.of_z.append(part.replace(pieces=own, frame=of_theta))
                continue
            if softness and isinstance(part, PiecewiseLinear) and not part.operator.matrix_free:
                part = part.softened(softness * frame.row_sd(part.operator.matrix(size)))
            dense = isinstance(part, Term) and isinstance(part.operator, Dense)
            dense &= frame.dense or frame.diagonal
            if collapses(part, frame):
                quadratics.append(framed(part, frame))
            elif isinstance(part, Term) and dense:
                term = framed(part, frame)
                self.of_z.append(screened(term, softness) if fitted else term)
            else:
                self.of_x.append(shortcut(part, size))
        if quadratics:
            self.of_z.append(Gram(quadratics).reduced() if fitted else Gram(quadratics))

    def __call__(self, z: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, gradient = total(self.of_z, z)
        if self.walls:
            value = jnp.where(self.walls.inside(z), value, jnp.inf)
        if not self.of_x:
            return value, gradient
        factor, frame = self.factor, self.frame
        x = frame.centre[:, None] + (factor.apply(z) if factor else frame.stretch(z.T).T)
        more, slope = total(self.of_x, x)
        return value + more, gradient + (factor.adjoint(slope) if factor else frame.pull(slope.T).T)

    evaluate = __call__
