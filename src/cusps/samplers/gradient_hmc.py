"""HMC whose test needs no value: a Poisson number of estimates corrects a whole path.

Let g be the gradient of the parts that have no value. A path has steps d_k from x_k, and

    T = the change in kinetic energy and in the known parts + sum_k (g_k + g_k+1) . d_k / 2,
    W = sum_k (g(x_k + s_k d_k) - (1 - s_k) g_k - s_k g_k+1) . d_k,  each s_k uniform on (0, 1).

H changes by T + E W, and reversing the path negates T and W. So to accept with chance
min(1, exp(-T)) exp(-E max(W, 0)) is in detailed balance. With N ~ Poisson(B) estimates,

    product over i < N of (1 - clip(W_i, 0, B) / B)  has mean  exp(-E clip(W, 0, B)),

which is that second factor except for the clipping at B.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from cusps.geometry.energy import Energy
from cusps.samplers.base import Stats, normal_and_uniform
from cusps.samplers.hmc import FAR_TOO_LONG, Hamiltonian, Noise, chosen, metropolis
from cusps.types import Tree

# s_k moves on by this much a step. Its law is then the same in reverse, and it is spread evenly.
_GOLDEN = (math.sqrt(5) - 1) / 2
_SLACK = 10.0  # A path whose energy climbs further than this on the way pays for the rest.
_ROUNDING = 1.001  # allowed for in a Lipschitz constant


class State(NamedTuple):
    position: jax.Array
    value: jax.Array  # of the known parts
    gradient: jax.Array
    x: jax.Array
    force: jax.Array  # g


class Path(NamedTuple):
    """A state, and what has been added up on the way to it."""

    position: jax.Array
    value: jax.Array  # with the work
    gradient: jax.Array
    end: State
    work: jax.Array  # by the trapezoid rule
    made: jax.Array  # N
    times: jax.Array  # s_k, one row an estimate
    estimates: jax.Array  # W, likewise
    ceiling: jax.Array  # of |W|; NaN if a Lipschitz constant proves false


class GradientHamiltonian(Hamiltonian):
    """Estimates are made in flight, so no path is stored. The lanes of a group share N, which is
    free of their states, so all do the same work and none waits.

    `unclipped` is for parts with Lipschitz constants. A path is then flown again, for the part of W
    between B and 2B and so on, until its ceiling is reached.

    While `rough`, it is plain HMC with Simpson's rule for the work. That is not exact, but it can
    judge a step however steep the start.
    """

    @staticmethod
    def read(energy: Energy, z: jax.Array) -> tuple[jax.Array, ...]:
        return energy.with_force(z)

    def __init__(self, bound: float = 1.0) -> None:
        super().__init__(1.0, 1, 1.0)
        self.bound, self.rough, self.unclipped = bound, True, False
        levels = scipy.special.pdtr(np.arange(math.ceil(bound + 8 * bound**0.5 + 9)), bound)
        self.count_cdf = levels[levels < 1 - 2.0**-33]  # No uniform is above the rest.

    def start(self, position: jax.Array, *reading: jax.Array) -> Tree:
        return State(position, *reading)

    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> Noise:
        normal, uniform = normal_and_uniform(key, steps, size, 6 + self.count_cdf.size, chains)
        return *self.path_noise(normal, uniform), uniform[:, 5:], uniform[:, 3:5, 0]

    def gradients(self, noise: Noise | None = None) -> float:
        count = self.count_cdf.size if noise is None else int(self._count(noise[4]))
        return super().gradients(noise) * (1 + count)

    def overshot(self, stats: Mapping[str, np.ndarray]) -> np.ndarray:
        """A clipped estimate refuses a path outright, so the chance does not tell."""
        return ~(stats["energy_error"] < FAR_TOO_LONG)

    def _count(self, uniforms: jax.Array) -> Tree:
        return self.rough + (1 - self.rough) * (uniforms[0, 0] > self.count_cdf).sum()

    def arrive(self, energy: Energy, origin: Tree, z: jax.Array) -> Tree:
        start, end = origin.end, State(z, *energy.with_force(z))
        step = end.x - start.x
        before, after = (start.force * step).sum(0), (end.force * step).sum(0)

        def estimate(i: int, estimates: jax.Array) -> jax.Array:
            s = origin.times[i]
            slope = (energy.force(start.x + s * step) * step).sum(0)
            return estimates.at[i].add(slope - (1 - s) * before - s * after)

        estimates = jax.lax.fori_loop(0, origin.made, estimate, origin.estimates)
        work, ceiling = origin.work + (before + after) / 2, origin.ceiling
        if energy.lipschitz:
            # How far from its chord the slope can get, if it changes by `most` at most.
            most = _ROUNDING * energy.most_bend(step) + 1e-30
            room = most - (after - before) ** 2 / most
            ceiling += jnp.where(room < 0, jnp.nan, room / 2)
        times = origin.times + jnp.where(self.rough, 0, _GOLDEN)
        value = end.value + jnp.nan_to_num(work, posinf=0, neginf=0)
        return Path(z, value, end.gradient, end, work, origin.made, times % 1, estimates, ceiling)

    def step(self, energy: Energy, state: Tree, noise: Noise) -> tuple[Tree, Stats]:
        def fly(uniforms: jax.Array) -> Tree:
            count = self._count(uniforms) * bool(energy.valueless)
            times, zero = jnp.where(self.rough, 0.5, uniforms[1:]), jnp.zeros_like(state.value)
            here = state.position, state.value, state.gradient
            path = Path(*here, state, zero, count, times, 0 * times, zero)
            flight = self.propose(energy, path, noise)
            return flight, flight.steps * (1.0 + count)

        (path, error, climb, diverging, _), calls = fly(noise[4])
        w = path.estimates
        first = metropolis(jnp.maximum(error, climb - _SLACK))
        chance = first * self._factor(w)
        covered = jnp.full_like(chance, self.bound)
        if energy.lipschitz:

            def open_lanes(carry: Tree) -> jax.Array:
                return self.unclipped & (carry[0] > noise[3]) & (carry[1] < path.ceiling)

            def again(carry: Tree) -> Tree:
                chance, covered, calls, key = carry
                key, own = jax.random.split(key)
                flight, more = fly(jax.random.uniform(own, noise[4].shape))
                factor = self._factor(flight.end.estimates - covered)
                chance *= jnp.where(open_lanes(carry), factor, 1)
                return chance, covered + self.bound, calls + more, key

            bits = (noise[5] * 2.0**32).astype(jnp.uint32)
            key = jax.random.wrap_key_data(bits, impl="threefry2x32")
            carry = chance, covered, calls, key
            chance, _, calls, _ = jax.lax.while_loop(lambda c: open_lanes(c).any(), again, carry)
        chance = jnp.where(self.rough, metropolis(error + 2 / 3 * w[0]), chance)

        # Clipping matters only to a path that the first factor lets through.
        weight = jnp.where(self.unclipped, 0, first / self.bound)
        excess = jnp.nan_to_num(jnp.maximum(abs(w) - self.bound, 0))
        stats = {
            "acceptance_rate": chance,
            "energy_error": error + w.sum(0) / self.bound,  # right on average
            "diverging": diverging | (jnp.isnan(w).any(0) & (first > 0)),
            "gradient_calls": jnp.full_like(chance, calls),
            "clipped": weight * (excess > 0).sum(0),
            "excess": jnp.where(weight > 0, weight * excess.sum(0), 0),
        }
        if energy.lipschitz:
            stats["ceiling"] = jnp.where(first > 0, path.ceiling, 0)
        return chosen(noise[3] < chance, path.end, state), stats

    def _factor(self, w: jax.Array) -> jax.Array:
        """An estimate that was not made is 0."""
        return jnp.nan_to_num(1 - jnp.clip(w / self.bound, 0, 1)).prod(0)
