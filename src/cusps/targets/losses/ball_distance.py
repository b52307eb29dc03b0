from typing import Any

import jax
import jax.numpy as jnp

from cusps import checks
from cusps.targets.radial import Radial


class BallDistance(Radial):
    """sum_g weight_g * max(0, |r_g| - radius), over groups of r as in `Norms`.

    Its kink is a sphere.
    """

    def __init__(
        self,
        operator: Any = None,
        *,
        offset: Any = 0.0,
        weight: Any = 1.0,
        groups: Any = None,
        radius: float = 1.0,
    ) -> None:
        super().__init__(operator, offset=offset, weight=weight, groups=groups)
        self.radius = checks.number("radius", radius, zero=True)

    @property
    def largest_curvature(self) -> float:
        return 1 / self.radius if self.radius else 0.0

    def profile(self, norm: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.maximum(norm - self.radius, 0), jnp.where(norm > self.radius, 1.0, 0.0)
