"""The proximal sampler on the clipped-gradient program."""

import jax
import jax.numpy as jnp
import numpy as np

from cusps.geometry.energy import Energy
from cusps.samplers.clipped_gradient import RetryProgram


class ProximalKernel(RetryProgram):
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
