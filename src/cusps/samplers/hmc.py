"""Hamiltonian Monte Carlo on subgradients, and MALA as its one-step case."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cusps.geometry.energy import Energy
from cusps.samplers.base import Kernel, Stats, normal_and_uniform
from cusps.types import Scalar, Tree

_DIVERGENT_ERROR = 1000.0  # in the energy, as in Stan
_Noise = tuple[jax.Array, ...]


class State(NamedTuple):
    position: jax.Array
    value: jax.Array
    gradient: jax.Array


class Hamiltonian(Kernel[State, _Noise]):
    """Split HMC for H = U(z) + |p|^2 / 2.

    U is split into (w |z|)^2 / 2, whose flow is an exact rotation, and a remainder that acts by
    kicks. With `frequency` w = 1 and a frame that fits the target, the remainder is small and steps
    are long; w = 0 is the leapfrog. Either map is reversible and keeps volume whatever subgradient
    is used, so the Metropolis test makes it exact.

    No one step size suits a target with narrow and wide regions. With `halvings` K above 0, an
    iteration halves its step k times and doubles their number as often, where k or more has
    chance 2^-k up to K. Every k then takes about the same share of the work.
    """

    def __init__(self, step_size: float, steps: int, frequency: float, halvings: int = 0) -> None:
        self.step_size, self.steps = step_size, steps
        self.frequency, self.halvings = frequency, halvings

    def start(self, position: jax.Array, value: jax.Array, gradient: jax.Array) -> State:
        return State(position, value, gradient)

    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> _Noise:
        normal, uniform = normal_and_uniform(key, steps, size, 3, chains)
        jitter = 0.8 + 0.4 * uniform[:, 0]  # A step that varies cannot resonate.
        level = jnp.minimum(-jnp.log2(uniform[:, 1, 0]), 30).astype(int)
        return normal, jitter, level, uniform[:, 2]

    def gradients(self, noise: _Noise | None = None) -> float:
        return self.steps << (self.halvings if noise is None else min(int(noise[2]), self.halvings))

    def arrive(self, energy: Energy, origin: State, z: jax.Array) -> State:
        return State(z, *energy(z))

    def trajectory(
        self, energy: Energy, state: State, momentum: jax.Array, step_size: jax.Array, steps: Scalar
    ) -> tuple[State, jax.Array, jax.Array]:
        """Also says whether the energy blew up, or became NaN, at a point inside the support."""
        frequency = 0.0 if energy.walls else self.frequency  # Walls are met in straight flight.
        stiffness, angle = frequency**2, frequency * step_size
        cos, reach = jnp.cos(angle), step_size * jnp.sinc(angle / jnp.pi)

        def half_kick(state: State, p: jax.Array) -> jax.Array:
            return p - step_size / 2 * (state.gradient - stiffness * state.position)

        def leap(_: int, carry: Tree) -> Tree:
            before, p, blown = carry
            z, p = before.position, half_kick(before, p)
            if energy.walls:
                z, p = energy.walls.fly(z, p, step_size)
            else:
                z, p = cos * z + reach * p, cos * p - stiffness * reach * z
            moved = self.arrive(energy, before, z)
            p = half_kick(moved, p)
            if energy.has_support:
                blown |= jnp.isfinite(moved.value) & ~(moved.value + (p**2).sum(0) / 2 < ceiling)
            return moved, p, blown

        ceiling = state.value + (momentum**2).sum(0) / 2 + _DIVERGENT_ERROR
        # Where there is no outside, only a blow-up can make the energy NaN.
        blown = jnp.full(ceiling.shape, not energy.has_support)
        return jax.lax.fori_loop(0, steps, leap, (state, momentum, blown))

    def step(self, energy: Energy, state: State, noise: _Noise) -> tuple[State, Stats]:
        momentum, jitter, level, uniform = noise
        finer = 1 << jnp.minimum(level, self.halvings)
        step_size, steps = self.step_size * jitter / finer, self.steps * finer
        proposal, final, blown = self.trajectory(energy, state, momentum, step_size, steps)
        error = proposal.value - state.value + (final**2 - momentum**2).sum(0) / 2
        # A proposal outside the support has no finite energy, and is simply refused.
        finite = jnp.isfinite(error)
        chance = jnp.where(finite, jnp.exp(-jnp.maximum(error, 0)), 0)
        state = jax.tree.map(lambda a, b: jnp.where(uniform < chance, a, b), proposal, state)
        diverging = jnp.where(finite, error > _DIVERGENT_ERROR, blown) & (level >= self.halvings)
        return state, {"lp": -state.value, "acceptance_rate": chance, "diverging": diverging}


class OptionallyTested(Hamiltonian):
    """HMC whose test can be switched off without a new compile."""

    def __init__(self, step_size: float, steps: int, tested: bool) -> None:
        super().__init__(step_size, steps, 1.0)
        self.tested = tested

    def step(self, energy: Energy, state: State, noise: _Noise) -> tuple[State, Stats]:
        return super().step(energy, state, (*noise[:3], jnp.where(self.tested, noise[3], -1)))

    def explain_divergence(self) -> str:
        return "The target may be improper; if it is not, use SpectralHMC(exact=True)."


class TrapezoidHamiltonian(Hamiltonian):
    """HMC with the value replaced by the trapezoid rule along the path. It is for warm-up only.

    The test then refuses unstable steps, but the chain is not exact.
    """

    def arrive(self, energy: Energy, origin: State, z: jax.Array) -> State:
        gradient = energy(z)[1]
        work = ((origin.gradient + gradient) * (z - origin.position)).sum(0) / 2
        return State(z, origin.value + work, gradient)

    def step(self, energy: Energy, state: State, noise: _Noise) -> tuple[State, Stats]:
        return super().step(energy, state._replace(value=jnp.zeros_like(state.value)), noise)
