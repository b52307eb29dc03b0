from typing import Any

import jax
import numpy as np

from cusps.targets.term import Elementwise, Moments


class Quadratic(Elementwise):
    """sum_i weight_i * r_i^2 / 2, with r = operator @ x - offset. The weight is 1 / variance."""

    largest_slope = np.inf
    largest_curvature = 1.0
    degree = 2
    has_mixture = True

    def as_gaussian(self, scale: jax.Array, variance: None) -> tuple[Any, Any]:
        return (scale * self.weight[:, None]) ** 0.5, self.offset[:, None]

    def prox(self, v: np.ndarray, step: np.ndarray) -> np.ndarray:
        return v / (1 + step)

    def loss(self, r: jax.Array) -> tuple[jax.Array, jax.Array]:
        return r**2 / 2, r

    def smoothed(self, mean: np.ndarray, sd: np.ndarray) -> Moments:
        return (mean**2 + sd**2) / 2, mean, np.ones_like(mean)
