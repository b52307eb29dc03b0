import math

import jax
import jax.numpy as jnp
import numpy as np

from cusps.operators.base import Operator
from cusps.terms.term import Elementwise
from cusps.types import Array, Evaluation


class Censored(Elementwise):
    """-log Phi(steepness * r): an observation with Gaussian noise lay beyond the offset.

    `steepness` is 1 / sd where it lay above, -1 / sd where below, and 0 for no observation.
    """

    def __init__(self, operator: Operator, offset: np.ndarray, steepness: np.ndarray) -> None:
        super().__init__(operator, offset=offset, weight=1.0 * (steepness != 0))
        self.steepness = steepness.ravel()

    def stiffness(self) -> Array:
        return self.weight * self.steepness**2

    def loss(self, r: jax.Array) -> Evaluation:
        t = self.steepness[:, None] * r
        log_share = jax.scipy.special.log_ndtr(t)
        ratio = jnp.exp(-(t**2) / 2 - log_share) / math.sqrt(2 * math.pi)
        return -log_share, -self.steepness[:, None] * ratio
