"""The unadjusted Langevin algorithm."""

import jax
import jax.numpy as jnp

from cusps.geometry.energy import Energy
from cusps.samplers.base import Kernel, Position, Stats


class Langevin(Kernel[Position, jax.Array]):
    """x' = x - gamma grad U(x) + sqrt(2 gamma / beta) z, with z standard normal.

    The energy is beta U, so this is a step of `time` = gamma / beta on that.
    """

    def __init__(self, step_size: float, inverse_temperature: float) -> None:
        self.step_size, self.inverse_temperature = float(step_size), inverse_temperature

    @property
    def time(self) -> float:
        return self.step_size / self.inverse_temperature

    def step(self, energy: Energy, state: Position, noise: jax.Array) -> tuple[Position, Stats]:
        _, gradient = energy(state.position)
        return Position(state.position - self.time * gradient + jnp.sqrt(2 * self.time) * noise), {}

    def explain_divergence(self) -> str:
        return (
            f"ULA with step_size={self.step_size:g} is unstable on this target, or stepped to "
            "where the potential is not finite. Use a smaller step, or the default sampler."
        )
