import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from cusps import checks
from cusps.operators.named import OperatorLike
from cusps.terms.radial import Radial
from cusps.terms.unknown import Weight
from cusps.types import Evaluation


class BallDistance(Radial):
    """sum_g weight_g * max(0, |r_g| - radius), over groups of r as in `Norms`.

    Its kink is a sphere.
    """

    def __init__(
        self,
        operator: OperatorLike = None,
        *,
        offset: ArrayLike = 0.0,
        weight: ArrayLike | Weight = 1.0,
        groups: ArrayLike | None = None,
        radius: float = 1.0,
    ) -> None:
        super().__init__(operator, offset=offset, weight=weight, groups=groups)
        self.radius = checks.number("radius", radius, zero=True)

    @property
    def largest_curvature(self) -> float:
        return 1 / self.radius if self.radius else 0.0

    def profile(self, norm: jax.Array) -> Evaluation:
        return jnp.maximum(norm - self.radius, 0), jnp.where(norm > self.radius, 1.0, 0.0)
