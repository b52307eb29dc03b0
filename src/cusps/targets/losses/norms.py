import jax
import jax.numpy as jnp

from cusps.targets.radial import Radial


class Norms(Radial):
    """sum_g weight_g * |r_g|, the Euclidean norms of the groups of r = operator @ x - offset.

    The last axis of r is the group, unless `groups` gives each row of a vector r a label. Weights
    then follow the sorted labels.
    """

    def profile(self, norm: jax.Array) -> tuple[jax.Array, jax.Array]:
        return norm, jnp.ones_like(norm)
