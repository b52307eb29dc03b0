"""Linear constraints, as users write them."""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from cusps.operators.named import OperatorLike, operator_of
from cusps.terms.target import Part
from cusps.types import Evaluation, Shape


class Constraint(Part):
    """lower <= operator @ x <= upper: zero inside and infinite outside.

    Each bound is one number or has the shape of operator @ x, and may be infinite. Where the two
    are the same, that row is an equality.
    """

    def __init__(
        self,
        operator: OperatorLike = None,
        *,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
    ) -> None:
        if lower is None and upper is None:
            raise TypeError("Constraint needs lower=, upper= or both")
        self.operator = operator_of(self.name, operator)
        self.lower = np.asarray(-math.inf if lower is None else lower, float)
        self.upper = np.asarray(math.inf if upper is None else upper, float)
        if np.isnan(self.lower).any() or np.isnan(self.upper).any():
            raise ValueError("a bound of Constraint is NaN or None; write np.inf for no bound")
        if len({self.lower.shape, self.upper.shape} - {()}) > 1:
            raise ValueError(
                f"lower has shape {self.lower.shape}, but upper has shape {self.upper.shape}"
            )
        if ((self.lower > self.upper) | (self.lower == math.inf) | (self.upper == -math.inf)).any():
            raise ValueError("no x is feasible: a lower bound lies above its upper bound")

    @property
    def implied_shape(self) -> Shape | None:
        return self.operator.input_shape(self.lower.shape or self.upper.shape or None)

    def bind(self, shape: Shape) -> Self:
        rows = self.operator.output_shape(shape)
        if (given := self.lower.shape or self.upper.shape) not in ((), rows):
            raise ValueError(
                f"the bounds of Constraint have shape {given}, but operator @ x has shape {rows}"
            )
        lower, upper = (np.broadcast_to(a, rows).ravel() for a in (self.lower, self.upper))
        return self.replace(operator=self.operator.bind(shape), lower=lower, upper=upper)

    def evaluate(self, x: jax.Array) -> Evaluation:
        r = self.operator.apply(x).T
        rounding = (self.lower == self.upper) * 1e-9 * (jnp.abs(r) + jnp.abs(x).max())
        inside = ((r >= self.lower - rounding) & (r <= self.upper + rounding)).all(1)
        return jnp.where(inside, 0.0, jnp.inf), jnp.zeros_like(x)
