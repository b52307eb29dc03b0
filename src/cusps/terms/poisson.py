from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from cusps.operators.named import OperatorLike
from cusps.terms.capabilities import Proximable
from cusps.terms.term import Elementwise
from cusps.types import Array, Evaluation, Scalar, Shape


class Poisson(Elementwise, Proximable):
    """sum_i weight_i * (m_i - counts_i log m_i), with m = operator @ x + background.

    It is infinite where an m is negative, so add `Constraint(lower=0)` unless none can be.
    """

    has_support = True

    def __init__(
        self,
        operator: OperatorLike = None,
        *,
        counts: ArrayLike,
        background: ArrayLike = 0.0,
        weight: ArrayLike = 1.0,
    ) -> None:
        super().__init__(operator, weight=weight)
        self.counts, level = (
            self._checked("counts", counts),
            self._checked("background", background),
        )
        if (wrong := (self.counts < 0) | (self.counts % 1 != 0)).any():
            raise ValueError(
                f"a count must be a whole number from 0, not {self.counts[wrong][0]:g}"
            )
        if (level < 0).any() or level.shape not in ((), self.counts.shape):
            raise ValueError("background must not be negative, and be one number or one a count")
        self.offset = 0 * self.counts - level

    def bind(self, shape: Shape) -> Self:
        bound = super().bind(shape)
        return bound.replace(counts=np.resize(self.counts, bound.offset.size))

    def identifying(self) -> list[np.ndarray]:
        return [self.counts]

    def stiffness(self) -> Array:
        return self.weight / (self.counts + 1 + self.counts.mean() / 50)

    def loss(self, r: jax.Array) -> Evaluation:
        counts, m = self.counts[:, None], jnp.maximum(r, 1e-30)
        return jnp.where(r < 0, jnp.inf, r - counts * jnp.log(m)), 1 - counts / m

    def dual_prox(self, u: jax.Array, step: Scalar) -> jax.Array:
        weight = self.weight[:, None]
        return (
            weight + u - jnp.sqrt((u - weight) ** 2 + 4 * step * weight * self.counts[:, None])
        ) / 2
