import jax
import jax.numpy as jnp

from cusps.targets.radial import Radial


class Norms(Radial):
    """sum_g weight_g * |r_g|, the Euclidean norms of the groups of r = operator @ x - offset.

    The last axis of r is the group, unless `groups` gives each row of a vector r a label. Weights
    then follow the sorted labels.
    """

    degree = 1
    has_mixture = mixed = True

    def profile(self, norm: jax.Array) -> tuple[jax.Array, jax.Array]:
        return norm, jnp.ones_like(norm)

    def normaliser(self, bound: "Norms") -> float:
        if self.groups is None or self.count is not None:
            return super().normaliser(bound)
        return int((bound.weight[self.groups] > 0).sum())  # The bound rows include padding.

    def mixture_size(self, x: jax.Array) -> jax.Array:
        return self.weighted(self.residual(x))[0]

    def as_gaussian(self, scale: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
        s = scale * self.weight[:, None] / jnp.sqrt(variance)
        return jnp.repeat(s, self.offset.size // len(s), axis=0), jnp.asarray(self.offset)[:, None]
