import jax
import jax.numpy as jnp

from cusps.terms.term import Elementwise
from cusps.terms.unknown import Weight
from cusps.types import Evaluation


class Horseshoe(Elementwise):
    """x_j ~ N(0, s_j^2), where s_j is half-Cauchy of scale 1 / weight and is at most `slab`.

    An entry of weight 0 is left out; the others share one. The density has a pole at zero and no
    elementary form, so there is no value to give, and only `HorseshoeGibbs` takes the term.
    """

    degree = 1

    def __init__(self, weight: Weight, slab: float) -> None:
        super().__init__(weight=weight)
        self.slab = slab

    def loss(self, r: jax.Array) -> Evaluation:
        return jnp.full_like(r, jnp.nan), jnp.full_like(r, jnp.nan)
