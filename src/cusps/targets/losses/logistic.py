import math

import jax
import jax.numpy as jnp
import numpy as np

from cusps.targets.term import Elementwise, Moments


class Logistic(Elementwise):
    """sum_i weight_i * log(1 + exp(-r_i)), with the margin r = operator @ x - offset.

    For labels y of -1 and 1 the operator is `y[:, None] * X`.
    """

    largest_curvature = 0.25

    def loss(self, r: jax.Array) -> tuple[jax.Array, jax.Array]:
        small = jnp.exp(-jnp.abs(r))
        return jnp.log1p(small) - jnp.minimum(r, 0), -jnp.where(r > 0, small, 1) / (1 + small)

    def prox(self, v: np.ndarray, step: np.ndarray) -> np.ndarray:
        # The equation is convex left of 0 and concave right of it, so Newton's method from the
        # side nearer 0 never overshoots.
        r = np.clip(0, v, v + step)
        for _ in range(60):
            missed = (1 - np.tanh(r / 2)) / 2
            change = (r - v - step * missed) / (1 + step * missed * (1 - missed))
            r = r - change
            if np.abs(change).max() < 1e-9:
                break
        return r

    def smoothed(self, mean: np.ndarray, sd: np.ndarray) -> Moments:
        # MacKay's approximation: Gaussian noise in the margin widens the logistic curve.
        width = np.sqrt(1 + math.pi * sd**2 / 8)
        value = np.logaddexp(0, -mean / width)
        missed = -np.expm1(-value)
        return width * value, -missed, missed * (1 - missed) / width
