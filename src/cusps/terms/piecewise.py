"""Losses made of two straight lines."""

import math
from abc import abstractmethod
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from cusps.operators.base import Dense
from cusps.terms.capabilities import Kinked, Mixture, Moments, Smoothable
from cusps.terms.term import Elementwise
from cusps.types import Array, Evaluation, Scalar, Tree


class PiecewiseLinear(Elementwise, Kinked, Smoothable, Mixture):
    """A loss that is zero at `kink`, with one slope on each side of it.

    HMC may set `sharpness`, so that the slope passes from one to the other within 1 / sharpness of
    the kink. The value is never changed.
    """

    kink = 0.0
    degree: int | None = 1
    largest_curvature = 0.0
    sharpness: np.ndarray | None = None

    def softened(self, width: np.ndarray) -> Self:
        return self.replace(sharpness=1 / np.maximum(width, 1e-150))

    def rows(self, index: np.ndarray) -> Self:
        """The bound term on some rows of its dense operator."""
        arrays = {name: a[index] for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        return self.replace(operator=Dense(self.operator.matrix(0)[index]), **arrays)

    @property
    @abstractmethod
    def slopes(self) -> tuple[float, float]:
        """The slopes to the left and to the right of the kink."""

    @property
    def largest_slope(self) -> float:
        return max(-self.slopes[0], self.slopes[1])

    def kink_set(self, size: int) -> str | None:
        return None if not self.weight.any() else "points" if size == 1 else "hyperplanes"

    def dual_prox(self, u: jax.Array, step: Scalar) -> jax.Array:
        return jnp.clip(u - step * self.kink, *(s * self.weight[:, None] for s in self.slopes))

    def sides(self, x: jax.Array) -> jax.Array:
        return (self.residual(x) > self.kink) & (self.weight[:, None] > 0)

    def loss(self, r: jax.Array) -> Evaluation:
        left, right = self.slopes
        gap = r - self.kink
        if self.sharpness is None:
            slope = jnp.where(gap > 0, right, jnp.where(gap < 0, left, 0.0))
        else:
            side = jnp.clip(gap * self.sharpness[:, None], -1, 1)
            slope = (right + left + (right - left) * side) / 2
        return jnp.maximum(left * gap, right * gap), slope

    def draw_latent(self, x: jax.Array, scale: jax.Array, noise: Tree) -> jax.Array:
        left, right = self.slopes  # The loss is an absolute value plus a straight line.
        size = self.weight[:, None] * (right - left) / 2 * jnp.abs(self.residual(x) - self.kink)
        return mixing_variance(scale * size, *noise)

    def as_gaussian(self, scale: jax.Array, latent: jax.Array) -> tuple[Array, Array]:
        left, right = self.slopes
        rate = scale * self.weight[:, None] * (right - left) / 2
        skew = (right + left) / (right - left)
        return rate / jnp.sqrt(latent), self.offset[:, None] + self.kink - skew * latent / rate

    def smoothed(self, mean: np.ndarray, sd: np.ndarray) -> Moments:
        left, right = self.slopes
        ramp, above, density = smoothed_ramp(mean - self.kink, sd)
        jump = right - left
        return left * (mean - self.kink) + jump * ramp, left + jump * above, jump * density


def smoothed_ramp(mean: np.ndarray, sd: np.ndarray) -> Moments:
    """E max(0, r), P(r > 0) and the density of r at 0, for r ~ N(mean, sd^2)."""
    t = np.clip(mean / sd, -30, 30)
    above, height = scipy.special.ndtr(t), np.exp(-t * t / 2) / math.sqrt(2 * math.pi)
    return mean * above + sd * height, above, height / sd


def mixing_variance(size: jax.Array, normal: jax.Array, uniform: jax.Array) -> jax.Array:
    """v given a |r| = `size`, by Michael, Schucany and Haas's method; it is finite on the kink.

    exp(-a |r|) is proportional to the integral of exp(-a^2 r^2 / (2 v) - v / 2) / sqrt(v) over
    v > 0, with a constant that is free of a. Given r, 1 / v is inverse Gaussian.
    """
    square = normal**2
    larger = size + square / 2 + jnp.sqrt(square * (size + square / 4))
    return jnp.where(uniform * (larger + size) <= larger, larger, size**2 / larger)
