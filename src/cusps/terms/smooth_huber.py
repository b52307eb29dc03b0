import math
from typing import Unpack

import jax
import jax.numpy as jnp
import scipy

from cusps.operators.named import OperatorLike
from cusps.terms.capabilities import Convex, Likelihood, Mixture
from cusps.terms.piecewise import mixing_variance
from cusps.terms.term import TermOptions
from cusps.types import Array, Evaluation, Tree


class SmoothHuber(Likelihood, Convex, Mixture):
    """sum_i weight_i * delta (sqrt(delta^2 + r_i^2) - delta), with r = operator @ x - offset.

    It has the core and the tails of Huber's loss, and unlike that is a mixture of Gaussians.
    """

    largest_curvature = 1.0

    def __init__(
        self, operator: OperatorLike = None, *, delta: float, **shared: Unpack[TermOptions]
    ) -> None:
        super().__init__(operator, **shared)
        self.delta = delta

    @property
    def largest_slope(self) -> float:
        return self.delta

    @property
    def log_mass(self) -> float:
        return math.log(2 * self.delta * scipy.special.k1e(self.delta**2))

    def loss(self, r: jax.Array) -> Evaluation:
        length = jnp.hypot(r, self.delta)
        return self.delta * (length - self.delta), self.delta * r / length

    def draw_latent(self, x: jax.Array, scale: jax.Array, noise: Tree) -> jax.Array:
        length = jnp.hypot(self.residual(x), self.delta)
        return mixing_variance(self.weight[:, None] * self.delta * length, *noise)

    def as_gaussian(self, scale: jax.Array, latent: jax.Array) -> tuple[Array, Array]:
        return self.weight[:, None] * self.delta / jnp.sqrt(latent), self.offset[:, None]
