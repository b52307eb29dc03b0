import jax
import numpy as np

from cusps.targets.term import Elementwise, Moments


class Quadratic(Elementwise):
    """sum_i weight_i * r_i^2 / 2, with r = operator @ x - offset. The weight is 1 / variance."""

    largest_slope = np.inf
    largest_curvature = 1.0

    def loss(self, r: jax.Array) -> tuple[jax.Array, jax.Array]:
        return r**2 / 2, r

    def smoothed(self, mean: np.ndarray, sd: np.ndarray) -> Moments:
        return (mean**2 + sd**2) / 2, mean, np.ones_like(mean)
