"""Hamiltonian Monte Carlo on subgradients, and MALA as its one-step case."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cusps.geometry.energy import Energy
from cusps.samplers.base import Kernel, Stats, normal_and_uniform
from cusps.types import Scalar, Tree

_DIVERGENT_ERROR = 1000.0  # in the energy, as in Stan
FAR_TOO_LONG = 18.4  # An error this large has a chance of 1e-8.
Noise = tuple[jax.Array, ...]


class State(NamedTuple):
    position: jax.Array
    value: jax.Array
    gradient: jax.Array


class Flight(NamedTuple):
    end: Tree
    error: jax.Array  # in the energy
    climb: jax.Array  # the largest such error on the way, if the target has a support
    diverging: jax.Array
    steps: jax.Array


class Hamiltonian(Kernel[State, Noise]):
    """Split HMC for H = U(z) + |p|^2 / 2.

    U is split into (w |z|)^2 / 2, whose flow is an exact rotation, and a remainder that acts by
    kicks. With `frequency` w = 1 and a frame that fits the target, the remainder is small and steps
    are long; w = 0 is the leapfrog. Either map is reversible and keeps volume whatever subgradient
    is used, so the Metropolis test makes it exact.

    No one step size suits a target with narrow and wide regions. With `halvings` K above 0, an
    iteration halves its step k times and doubles their number as often, where k or more has
    chance 2^-(k + `thrift`) up to K. Every k then takes about the same share of the work.
    """

    def __init__(self, step_size: float, steps: int, frequency: float, halvings: int = 0) -> None:
        self.step_size, self.steps = step_size, steps
        self.frequency, self.halvings, self.thrift = frequency, halvings, 0

    def start(self, position: jax.Array, *reading: jax.Array) -> State:
        return State(position, *reading)

    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> Noise:
        return self.path_noise(*normal_and_uniform(key, steps, size, 3, chains))

    def path_noise(self, normal: jax.Array, uniform: jax.Array) -> Noise:
        jitter = 0.8 + 0.4 * uniform[:, 0]  # A step that varies cannot resonate.
        level = jnp.minimum(-jnp.log2(uniform[:, 1, 0]), 30).astype(int)
        return normal, jitter, level, uniform[:, 2]

    def gradients(self, noise: Noise | None = None) -> float:
        level = self.halvings if noise is None else max(int(noise[2]) - self.thrift, 0)
        return self.steps << min(level, self.halvings)

    @property
    def finest_share(self) -> float:
        """Of the iterations, those with the shortest step."""
        return 0.5 ** (self.halvings + self.thrift) if self.halvings else 1

    def overshot(self, stats: Mapping[str, np.ndarray]) -> np.ndarray:
        """In which of these iterations the step was far too long."""
        return stats["acceptance_rate"] < math.exp(-FAR_TOO_LONG)

    def arrive(self, energy: Energy, origin: State, z: jax.Array) -> State:
        return State(z, *energy(z))

    def trajectory(
        self, energy: Energy, state: State, momentum: jax.Array, step_size: jax.Array, steps: Scalar
    ) -> tuple[State, jax.Array, jax.Array]:
        """Also gives the highest energy inside the support, where NaN counts as infinite."""
        frequency = 0.0 if energy.walls else self.frequency  # Walls are met in straight flight.
        stiffness, angle = frequency**2, frequency * step_size
        cos, reach = jnp.cos(angle), step_size * jnp.sinc(angle / jnp.pi)

        def half_kick(state: State, p: jax.Array) -> jax.Array:
            return p - step_size / 2 * (state.gradient - stiffness * state.position)

        def leap(_: int, carry: Tree) -> Tree:
            before, p, peak = carry
            z, p = before.position, half_kick(before, p)
            if energy.walls:
                z, p = energy.walls.fly(z, p, step_size)
            else:
                z, p = cos * z + reach * p, cos * p - stiffness * reach * z
            moved = self.arrive(energy, before, z)
            p = half_kick(moved, p)
            if energy.has_support:
                level = moved.value + (p**2).sum(0) / 2
                level = jnp.where(jnp.isnan(level), jnp.inf, level)
                peak = jnp.where(jnp.isfinite(moved.value), jnp.maximum(peak, level), peak)
            return moved, p, peak

        peak = jnp.full_like(state.value, -jnp.inf)
        return jax.lax.fori_loop(0, steps, leap, (state, momentum, peak))

    def propose(self, energy: Energy, state: Tree, noise: Noise) -> Flight:
        momentum, jitter, level = noise[:3]
        level = jnp.maximum(level - self.thrift, 0)
        finer = 1 << jnp.minimum(level, self.halvings)
        step_size, steps = self.step_size * jitter / finer, self.steps * finer
        end, final, peak = self.trajectory(energy, state, momentum, step_size, steps)
        error = end.value - state.value + (final**2 - momentum**2).sum(0) / 2
        climb = peak - state.value - (momentum**2).sum(0) / 2
        # Where there is no outside, only a blow-up can make the energy NaN.
        blown = (climb > _DIVERGENT_ERROR) | (not energy.has_support)
        blown = jnp.where(jnp.isfinite(error), error > _DIVERGENT_ERROR, blown)
        return Flight(end, error, climb, blown & (level >= self.halvings), steps)

    def step(self, energy: Energy, state: State, noise: Noise) -> tuple[State, Stats]:
        flight = self.propose(energy, state, noise)
        chance = metropolis(flight.error)
        accepted = noise[3] < chance
        level = state.value + (noise[0] ** 2).sum(0) / 2 + jnp.where(accepted, flight.error, 0)
        state = chosen(accepted, flight.end, state)
        stats = {"lp": -state.value, "energy": level, "acceptance_rate": chance}
        return state, stats | {"diverging": flight.diverging}


def metropolis(error: jax.Array) -> jax.Array:
    """A proposal outside the support has no finite energy, and is simply refused."""
    return jnp.where(jnp.isfinite(error), jnp.exp(-jnp.maximum(error, 0)), 0)


def chosen[S](accepted: jax.Array, proposal: S, state: S) -> S:
    return jax.tree.map(lambda a, b: jnp.where(accepted, a, b), proposal, state)


class OptionallyTested(Hamiltonian):
    """HMC whose test can be switched off without a new compile."""

    def __init__(self, step_size: float, steps: int, tested: bool) -> None:
        super().__init__(step_size, steps, 1.0)
        self.tested = tested

    def step(self, energy: Energy, state: State, noise: Noise) -> tuple[State, Stats]:
        return super().step(energy, state, (*noise[:3], jnp.where(self.tested, noise[3], -1)))

    def explain_divergence(self) -> str:
        return "The target may be improper; if it is not, use SpectralHMC(exact=True)."
