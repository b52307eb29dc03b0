import jax
import jax.numpy as jnp
import numpy as np

from cusps.terms.term import Elementwise
from cusps.terms.unknown import Weight
from cusps.types import Evaluation

NO_SLAB = 1e15


class Horseshoe(Elementwise):
    """x_j ~ N(0, s_j^2), where s_j is half-Cauchy of scale 1 / weight and is at most `slab`.

    An entry of weight 0 is left out; the others share one. The density has a pole at zero and no
    elementary form, so there is no value to give, and only `HorseshoeGibbs` takes the term.
    """

    degree = 1
    saturates = False  # whether large variances fall behind when all are rescaled
    shown = np.zeros(0, int)  # the coordinates that are to hold each log s_j, if any

    def __init__(self, weight: Weight | np.ndarray, slab: float) -> None:
        super().__init__(weight=weight)
        self.slab = slab

    def loss(self, r: jax.Array) -> Evaluation:
        return jnp.full_like(r, jnp.nan), jnp.full_like(r, jnp.nan)

    def slab_at(self, theta: jax.Array) -> jax.Array:
        return jnp.asarray(self.slab)

    def tilt(self, variance: jax.Array, rate: jax.Array, slab: jax.Array) -> jax.Array:
        """The log density of s, less that of a whole half-Cauchy of this rate."""
        return jnp.where(variance < slab**2, -jnp.log(jnp.arctan(rate * slab)), -jnp.inf)

    def rescaled(
        self, variance: jax.Array, factor: jax.Array, old: jax.Array, new: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """As theta goes from `old` to `new`; and the log of ds'/ds beyond that of `factor`."""
        return factor * variance, jnp.zeros(())


class SoftHorseshoe(Horseshoe):
    """Piironen and Vehtari's: 1 / s^2 = 1 / u^2 + 1 / slab^2, where u is half-Student.

    The slab is multiplied by exp(`growth` . theta).
    """

    static = ("saturates",)

    def __init__(self, weight: np.ndarray, slab: float, growth: np.ndarray, freedom: float) -> None:
        super().__init__(weight, slab)
        self.growth, self.freedom, self.saturates = growth, freedom, slab < NO_SLAB / 2

    def slab_at(self, theta: jax.Array) -> jax.Array:
        return self.slab * jnp.exp(self.growth @ theta)

    def tilt(self, variance: jax.Array, rate: jax.Array, slab: jax.Array) -> jax.Array:
        room, square = 1 - variance / slab**2, rate**2 * variance
        found = jnp.log((1 + square) / (room * jnp.sqrt(room)))
        found -= (self.freedom + 1) / 2 * jnp.log1p(square / (room * self.freedom))
        return jnp.where(room > 0, found, -jnp.inf)

    def rescaled(
        self, variance: jax.Array, factor: jax.Array, old: jax.Array, new: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """It is u^2 that is multiplied."""
        if not self.saturates:
            return super().rescaled(variance, factor, old, new)
        room = 1 - variance / self.slab_at(old) ** 2
        shrink = 1 / (room + factor * variance / self.slab_at(new) ** 2)
        return factor * variance * shrink, 1.5 * jnp.log(shrink).sum()
