"""The unadjusted Langevin algorithm."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cusps import checks
from cusps.samplers.base import Kernel, Sampler, Stats
from cusps.samplers.noise import standard_normal
from cusps.targets.energy import Energy


@dataclass(frozen=True)
class ULA(Sampler):
    """x' = x - gamma grad U(x) + sqrt(2 gamma / beta) z, with z standard normal.

    `step_size` is gamma and `sample`'s `inverse_temperature` is beta. There is no preconditioner
    and no Metropolis test, so the draws have a bias that shrinks with the step. The result's `bias`
    estimates it from above, in Wasserstein-2 distance; `bias=False` skips that for a given step.

    In place of a step, `tolerance` bounds that bias as a share of the posterior's spread, the root
    of its summed variances, and each coordinate's as a share of its sd. With neither, it is 0.02.
    """

    step_size: float | None = None
    tolerance: float | None = None
    bias: bool = True

    accuracy = "approximate"

    def __post_init__(self) -> None:
        if self.step_size is not None and self.tolerance is not None:
            raise ValueError("give ULA a step_size or a tolerance, not both")
        if self.step_size is not None:
            checks.number("step_size", self.step_size)
        if self.tolerance is not None:
            checks.number("tolerance", self.tolerance, below=1)


class State(NamedTuple):
    position: jax.Array


class Langevin(Kernel):
    def __init__(self, step_size: float, inverse_temperature: float) -> None:
        self.step_size, self.inverse_temperature = float(step_size), inverse_temperature

    def start(self, position: Any, value: Any, gradient: Any) -> State:
        return State(position)

    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> jax.Array:
        return standard_normal(key, (steps, size, chains))

    def step(self, energy: Energy, state: State, noise: jax.Array) -> tuple[State, Stats]:
        _, gradient = energy(state.position)
        spread = jnp.sqrt(2 * self.step_size / self.inverse_temperature)
        return State(state.position - self.step_size * gradient + spread * noise), {}

    def explain_divergence(self) -> str:
        return (
            f"ULA with step_size={self.step_size:g} is unstable on this target, or stepped to "
            "where the potential is not finite. Use a smaller step, or the default sampler."
        )
