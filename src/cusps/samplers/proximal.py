"""The proximal sampler on the clipped-gradient program."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from cusps import checks
from cusps.samplers.base import Sampler
from cusps.samplers.clipped_gradient import Retry, check_bound
from cusps.targets.energy import Energy


@dataclass(frozen=True)
class Proximal(Sampler):
    """Alternate y ~ N(x, eta I) with x ~ exp(-U(x) - |x - y|^2 / (2 eta)), from gradients alone.

    The second draw clips its estimator at `bound`, and that is the only bias. With `eta` left out,
    warm-up learns a preconditioner and then picks eta so that the mean excess of the estimator over
    `bound` is about `tolerance`. A given `eta` is in units of x squared, with no preconditioner.
    """

    eta: float | None = None
    bound: float = 1.0
    tolerance: float = 0.003

    accuracy = "approximate"
    patience = 1000

    def __post_init__(self) -> None:
        check_bound(self.bound)
        checks.number("tolerance", self.tolerance, below=1)
        if self.eta is not None:
            checks.number("eta", self.eta)


class Alternating(Retry):
    """The proximal sampler, with sum_i curvature_i z_i^2 / 2 moved from U into the proposal.

    That parabola and |z - y|^2 / (2 eta) add up to |z - x0|^2 / (2 eta'), where x0 = shrink * y and
    eta' = shrink * eta for shrink = 1 / (1 + eta * curvature). The estimator sees only the rest.
    """

    reported = "gradient_calls", "clipped", "excess"

    def __init__(self, eta: float, bound: float, curvature: np.ndarray) -> None:
        self.curvature, self.outer_eta = curvature[:, None], eta
        self.shrink = 1 / (1 + eta * self.curvature)
        super().__init__(self.shrink * eta, bound)

    def anchor(self, position: jax.Array, normal: jax.Array) -> jax.Array:
        return self.shrink * (position + jnp.sqrt(self.outer_eta) * normal)

    def slope(self, gradient: jax.Array) -> jax.Array:
        return gradient

    def gradient(self, energy: Energy, point: jax.Array) -> jax.Array:
        return energy(point)[1] - self.curvature * point

    def explain_divergence(self) -> str:
        return (
            f"The proximal sampler with eta={self.outer_eta:g} is unstable on this target, or met "
            "a gradient that is not finite. It needs one everywhere; try a smaller eta."
        )
