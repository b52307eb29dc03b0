"""Student's loss, which other libraries' models bring."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from cusps.terms.capabilities import Mixture
from cusps.terms.target import Summand
from cusps.terms.term import Elementwise
from cusps.types import Array, Evaluation, Tree


class Student(Elementwise, Mixture):
    """sum_i (freedom + 1) / 2 log(1 + weight_i r_i^2 / freedom).

    Its weight is a precision, and so stands inside the loss.
    """

    degree, freedom = 2, 1.0

    def loss(self, r: jax.Array) -> Evaluation:
        pull = (self.freedom + 1) * r / (self.freedom + r**2)
        return (self.freedom + 1) / 2 * jnp.log1p(r**2 / self.freedom), pull

    def weighted(self, r: jax.Array) -> Evaluation:
        root = jnp.sqrt(self.weight[:, None])
        value, slope = self.loss(root * r)
        return value, root * slope

    def latent_noise(self, key: jax.Array, normal: jax.Array, uniform: jax.Array) -> Tree:
        return jax.random.gamma(key, (self.freedom + 1) / 2, normal.shape)

    def draw_latent(self, x: jax.Array, scale: jax.Array, noise: Tree) -> jax.Array:
        return 2 * noise / (self.freedom + scale * self.weight[:, None] * self.residual(x) ** 2)

    def as_gaussian(self, scale: jax.Array, latent: jax.Array) -> tuple[Array, Array]:
        return jnp.sqrt(scale * self.weight[:, None] * latent), self.offset[:, None]


def at_any_scale(part: Summand, x: jax.Array) -> Callable[[jax.Array], tuple[jax.Array, ...]]:
    """Takes a factor on the part's weight, and gives its value at x, its gradient, and its slope in
    the logarithm of that factor."""
    if not isinstance(part, Student):
        value, gradient = part.evaluate(x)
        return lambda scale: (scale * value, scale * gradient, scale * value)
    r = part.residual(x)

    def at(scale: jax.Array) -> tuple[jax.Array, ...]:
        value, slope = part.weighted(jnp.sqrt(scale) * r)
        slope *= jnp.sqrt(scale)
        return value.sum(0), part.operator.adjoint(slope), (slope * r).sum(0) / 2

    return at
