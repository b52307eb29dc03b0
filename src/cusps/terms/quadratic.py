import math

import jax
import numpy as np

from cusps.terms.capabilities import Convex, Likelihood, Mixture, Moments, Smoothable
from cusps.types import Array, Evaluation, Tree


class Quadratic(Likelihood, Convex, Smoothable, Mixture):
    """sum_i weight_i * r_i^2 / 2, with r = operator @ x - offset. The weight is 1 / variance."""

    largest_slope = np.inf
    largest_curvature = 1.0
    degree = 2
    log_mass = math.log(2 * math.pi) / 2
    latents = 0

    def draw_latent(self, x: jax.Array, scale: jax.Array, noise: Tree) -> jax.Array:
        return x[:0]

    def as_gaussian(self, scale: jax.Array, latent: jax.Array) -> tuple[Array, Array]:
        return (scale * self.weight[:, None]) ** 0.5, self.offset[:, None]

    def loss(self, r: jax.Array) -> Evaluation:
        return r**2 / 2, r

    def smoothed(self, mean: np.ndarray, sd: np.ndarray) -> Moments:
        return (mean**2 + sd**2) / 2, mean, np.ones_like(mean)
