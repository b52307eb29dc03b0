import math

import jax
import jax.numpy as jnp
import numpy as np

from cusps.terms.capabilities import Convex, Likelihood, Mixture, Moments, Smoothable
from cusps.terms.piecewise import mixing_variance
from cusps.types import Array, Evaluation, Tree

_SERIES, _LONGEST = 16, 20.0  # So many terms give ten digits, up to a time whose chance is less.


class Logistic(Likelihood, Convex, Smoothable, Mixture):
    """sum_i weight_i * log(1 + exp(-r_i)), with the margin r = operator @ x - offset.

    For labels y of -1 and 1 the operator is `y[:, None] * X`.
    """

    largest_slope, largest_curvature = 1.0, 0.25
    log_mass = 0.0  # over the two labels

    def loss(self, r: jax.Array) -> Evaluation:
        small = jnp.exp(-jnp.abs(r))
        return jnp.log1p(small) - jnp.minimum(r, 0), -jnp.where(r > 0, small, 1) / (1 + small)

    def latent_noise(self, key: jax.Array, normal: jax.Array, uniform: jax.Array) -> Tree:
        return (jax.random.bits(key, (len(normal), 2), jnp.uint32),)

    def draw_latent(self, x: jax.Array, scale: jax.Array, noise: Tree) -> jax.Array:
        return polya_gamma(self.weight[:, None], self.residual(x), *noise)

    def as_gaussian(self, scale: jax.Array, latent: jax.Array) -> tuple[Array, Array]:
        pull = self.weight[:, None] / jnp.where(latent > 0, 2 * latent, 1)
        return jnp.sqrt(latent), self.offset[:, None] + pull

    def smoothed(self, mean: np.ndarray, sd: np.ndarray) -> Moments:
        # MacKay's approximation: Gaussian noise in the margin widens the logistic curve.
        width = np.sqrt(1 + math.pi * sd**2 / 8)
        value = np.logaddexp(0, -mean / width)
        missed = -np.expm1(-value)
        return width * value, -missed, missed * (1 - missed) / width


def polya_gamma(shape: Array, r: jax.Array, bits: jax.Array) -> jax.Array:
    """Polson, Scott and Windle's latent, as a sum of ceil(shape) draws, each of shape b <= 1.

    Four times such a draw has the density of an inverse Gaussian t, times the chance
    sum_n (-1)^n Gamma(n + b) / (Gamma(b + 1) n!) (2 n + b) exp(-2 n (n + b) / t).
    At least half pass.
    """
    pieces = jnp.ceil(shape)
    b = jnp.maximum(shape / jnp.maximum(pieces, 1), 1e-30)

    def attempt(carry: Tree) -> Tree:
        number, left, total = carry
        key = jax.random.wrap_key_data(bits.at[1].add(number), impl="philox4x32")
        uniforms = jax.lax.optimization_barrier(jax.random.uniform(key, (3, *r.shape)))
        normal = jax.scipy.special.ndtri(jnp.maximum(uniforms[0] / 2, 1e-30))
        time = b**2 / mixing_variance(b * jnp.abs(r) / 2, normal, uniforms[1])
        decay, step = jnp.exp(-4 / time), jnp.exp(-2 * (1 + b) / time)
        chance, term = jnp.ones_like(time), -step
        for n in range(1, _SERIES):
            chance, step = chance + (2 * n + b) * term, step * decay
            term *= -step * (n + b) / (n + 1)
        # What is not a number must not loop for ever.
        passed = (left > 0) & (((uniforms[2] < chance) & (time < _LONGEST)) | jnp.isnan(time))
        return number + 1, left - passed, total + jnp.where(passed, time / 4, 0)

    start = jnp.uint32(0), jnp.broadcast_to(pieces, r.shape), jnp.zeros_like(r)
    return jax.lax.while_loop(lambda carry: carry[1].any(), attempt, start)[2]
