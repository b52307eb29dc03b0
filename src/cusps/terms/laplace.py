"""Absolute values and norms as mixtures of Gaussians.

exp(-a |r|) is proportional to the integral of exp(-a^2 r^2 / (2 v) - v / 2) / sqrt(v) over v > 0,
with a constant that does not depend on a. Given r, 1 / v is inverse Gaussian.
"""

import jax
import jax.numpy as jnp


def mixing_variance(size: jax.Array, normal: jax.Array, uniform: jax.Array) -> jax.Array:
    """v given a |r| = `size`, by Michael, Schucany and Haas's method; it is finite on the kink."""
    square = normal**2
    larger = size + square / 2 + jnp.sqrt(square * (size + square / 4))
    return jnp.where(uniform * (larger + size) <= larger, larger, size**2 / larger)
