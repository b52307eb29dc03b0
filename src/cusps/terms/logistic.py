import math

import jax
import jax.numpy as jnp
import numpy as np

from cusps.terms.capabilities import Convex, Likelihood, Moments, Smoothable
from cusps.types import Evaluation


class Logistic(Likelihood, Convex, Smoothable):
    """sum_i weight_i * log(1 + exp(-r_i)), with the margin r = operator @ x - offset.

    For labels y of -1 and 1 the operator is `y[:, None] * X`.
    """

    largest_slope, largest_curvature = 1.0, 0.25
    log_mass = 0.0  # over the two labels

    def loss(self, r: jax.Array) -> Evaluation:
        small = jnp.exp(-jnp.abs(r))
        return jnp.log1p(small) - jnp.minimum(r, 0), -jnp.where(r > 0, small, 1) / (1 + small)

    def smoothed(self, mean: np.ndarray, sd: np.ndarray) -> Moments:
        # MacKay's approximation: Gaussian noise in the margin widens the logistic curve.
        width = np.sqrt(1 + math.pi * sd**2 / 8)
        value = np.logaddexp(0, -mean / width)
        missed = -np.expm1(-value)
        return width * value, -missed, missed * (1 - missed) / width
