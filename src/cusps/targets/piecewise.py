"""Losses made of two straight lines."""

import math
from abc import abstractmethod
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from cusps.targets.operators import Dense
from cusps.targets.term import Elementwise, Moments


class PiecewiseLinear(Elementwise):
    """A loss that is zero at `kink`, with one slope on each side of it.

    HMC may set `sharpness`, so that the slope passes from one to the other within 1 / sharpness of
    the kink. The value is never changed.
    """

    kink = 0.0
    degree: int | None = 1
    has_mixture = mixed = True
    sharpness: np.ndarray | None = None

    def softened(self, width: np.ndarray) -> Self:
        return self.replace(sharpness=1 / np.maximum(width, 1e-150))

    def rows(self, index: np.ndarray) -> Self:
        """The bound term on some rows of its dense operator."""
        arrays = {name: a[index] for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        return self.replace(operator=Dense(self.operator.matrix(0)[index]), **arrays)

    @property
    @abstractmethod
    def slopes(self) -> tuple[Any, Any]:
        """The slopes to the left and to the right of the kink."""

    @property
    def largest_slope(self) -> float:
        return max(-self.slopes[0], self.slopes[1])

    def kink_set(self, size: int) -> str | None:
        return None if not self.weight.any() else "points" if size == 1 else "hyperplanes"

    def dual_prox(self, u: jax.Array, step: Any) -> jax.Array:
        return jnp.clip(u - step * self.kink, *(s * self.weight[:, None] for s in self.slopes))

    def sides(self, x: jax.Array) -> jax.Array:
        return (self.residual(x) > self.kink) & (self.weight[:, None] > 0)

    def loss(self, r: jax.Array) -> tuple[jax.Array, jax.Array]:
        left, right = self.slopes
        gap = r - self.kink
        if self.sharpness is None:
            slope = jnp.where(gap > 0, right, jnp.where(gap < 0, left, 0.0))
        else:
            side = jnp.clip(gap * self.sharpness[:, None], -1, 1)
            slope = (right + left + (right - left) * side) / 2
        return jnp.maximum(left * gap, right * gap), slope

    def mixture_size(self, x: jax.Array) -> jax.Array:
        left, right = self.slopes
        return self.weight[:, None] * (right - left) / 2 * jnp.abs(self.residual(x) - self.kink)

    def as_gaussian(self, scale: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
        left, right = self.slopes
        rate, skew = (
            scale * self.weight[:, None] * (right - left) / 2,
            (right + left) / (right - left),
        )
        return rate / jnp.sqrt(variance), self.offset[:, None] + self.kink - skew * variance / rate

    def prox(self, v: np.ndarray, step: np.ndarray) -> np.ndarray:
        return v - np.clip(v - self.kink, step * self.slopes[0], step * self.slopes[1])

    def smoothed(self, mean: np.ndarray, sd: np.ndarray) -> Moments:
        left, right = self.slopes
        ramp, above, density = smoothed_ramp(mean - self.kink, sd)
        jump = right - left
        return left * (mean - self.kink) + jump * ramp, left + jump * above, jump * density


def smoothed_ramp(mean: np.ndarray, sd: np.ndarray) -> Moments:
    """E max(0, r), P(r > 0) and the density of r at 0, for r ~ N(mean, sd^2)."""
    from scipy.special import ndtr

    t = np.clip(mean / sd, -30, 30)
    above, height = ndtr(t), np.exp(-t * t / 2) / math.sqrt(2 * math.pi)
    return mean * above + sd * height, above, height / sd
