import jax
import jax.numpy as jnp
import numpy as np

from cusps.terms.capabilities import Expansion, Mixture, Moments, Smoothable
from cusps.terms.piecewise import mixing_variance
from cusps.terms.radial import Radial
from cusps.types import Array, Evaluation, Tree


class Norms(Radial, Smoothable, Mixture):
    """sum_g weight_g * |r_g|, the Euclidean norms of the groups of r = operator @ x - offset.

    The last axis of r is the group, unless `groups` gives each row of a vector r a label. Weights
    then follow the sorted labels.
    """

    degree = 1
    largest_curvature = 0.0

    def profile(self, norm: jax.Array) -> Evaluation:
        return norm, jnp.ones_like(norm)

    def normaliser(self, bound: Norms) -> float:
        if self.groups is None or self.count is not None:
            return super().normaliser(bound)
        return int((bound.weight[self.groups] > 0).sum())  # The bound rows include padding.

    def draw_latent(self, x: jax.Array, scale: jax.Array, noise: Tree) -> jax.Array:
        return mixing_variance(scale * self.weighted(self.residual(x))[0], *noise)

    def as_gaussian(self, scale: jax.Array, latent: jax.Array) -> tuple[Array, Array]:
        s = scale * self.weight[:, None] / jnp.sqrt(latent)
        return jnp.repeat(s, self.offset.size // len(s), axis=0), self.offset[:, None]

    def smoothed(self, mean: np.ndarray, sd: np.ndarray) -> Moments:
        """The mean of a group's norm is taken as the root of its mean square."""
        lengths = np.sqrt((mean**2 + sd**2).reshape(self.weight.size, -1).sum(1))
        return lengths, mean / self.per_row(lengths), 1 / self.per_row(lengths)

    def expansion(self, mean: np.ndarray, sd: np.ndarray, matrix: np.ndarray) -> Expansion:
        """Along its own direction a norm has no curvature."""
        value, gradient, hessian = super().expansion(mean, sd, matrix)
        lengths, slope, _ = self.smoothed(mean, sd)
        pulls = (slope[:, None] * matrix).reshape(len(lengths), -1, matrix.shape[1]).sum(1)
        return value, gradient, hessian - (pulls.T * (self.weight / lengths)) @ pulls

    def worth_fitting(self, size: int) -> bool:
        """A penalty on groups is. Of many more rows, the chains learn a frame sooner."""
        return not self.operator.matrix_free and self.offset.size < 8 * size
