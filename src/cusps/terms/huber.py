import math
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np

from cusps import checks
from cusps.operators.named import OperatorLike
from cusps.terms.capabilities import Convex, Likelihood, Moments, Smoothable
from cusps.terms.piecewise import smoothed_ramp
from cusps.terms.term import TermOptions
from cusps.types import Evaluation


class Huber(Likelihood, Convex, Smoothable):
    """sum_i weight_i * h(r_i), with r = operator @ x - offset.

    h(r) is r^2 / 2 up to |r| = delta, and delta (|r| - delta / 2) beyond.
    """

    largest_curvature = 1.0

    def __init__(
        self, operator: OperatorLike = None, *, delta: float = 1.0, **shared: Unpack[TermOptions]
    ) -> None:
        super().__init__(operator, **shared)
        self.delta = checks.number("delta", delta)

    @property
    def largest_slope(self) -> float:
        return self.delta

    def loss(self, r: jax.Array) -> Evaluation:
        slope = jnp.clip(r, -self.delta, self.delta)
        return slope * (r - slope / 2), slope

    @property
    def log_mass(self) -> float:
        tails = 2 * math.exp(-(self.delta**2) / 2) / self.delta
        return math.log(math.sqrt(2 * math.pi) * math.erf(self.delta / 2**0.5) + tails)

    def smoothed(self, mean: np.ndarray, sd: np.ndarray) -> Moments:
        # For r < 0, h(r) = (max(0, r + delta)^2 - max(0, r - delta)^2 - delta^2) / 2 - delta r has
        # no large terms that cancel, and h is even.
        left = -np.abs(mean)
        near, near_above, _ = smoothed_ramp(left + self.delta, sd)
        far, far_above, _ = smoothed_ramp(left - self.delta, sd)
        inside = near_above - far_above
        squares = (left + self.delta) * near - (left - self.delta) * far + sd**2 * inside
        value = (squares - self.delta**2) / 2 - self.delta * left
        return value, np.sign(mean) * (self.delta - near + far), inside
