"""What chains know about a kernel; and normal numbers, which are most of a cheap step's cost."""

from abc import ABC, abstractmethod
from itertools import accumulate
from typing import ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

from cusps.geometry.energy import Energy
from cusps.types import Pytree

Stats = dict[str, jax.Array]


class Position(NamedTuple):
    """The state of a kernel that remembers nothing else."""

    position: jax.Array


class Kernel[S, N](Pytree, ABC):
    """One transition of many chains in lockstep. Chains are the last axis of every array.

    A state S is a named tuple with a field `position`. The noise N comes apart from the transition
    because drawing it for many steps at once is several times faster. By default the state
    is a `Position`, and the noise is standard normal and of its shape.

    In a `ragged` kernel only the steps whose statistic "fresh" is true give a draw.
    """

    ragged: ClassVar[bool] = False

    @staticmethod
    def read(energy: Energy, z: jax.Array) -> tuple[jax.Array, ...]:
        """The value and the subgradient, and then whatever else a state holds of the energy."""
        return energy(z)

    def start(self, position: jax.Array, *reading: jax.Array) -> S:
        """The state at `position`, given what `read` finds there."""
        return cast(S, Position(position))

    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> N:
        """The random input of `steps` transitions, stacked along the first axis."""
        return cast(N, standard_normal(key, (steps, size, chains)))

    @abstractmethod
    def step(self, energy: Energy, state: S, noise: N) -> tuple[S, Stats]:
        """The next state, and statistics with one entry a chain."""

    def gradients(self, noise: N | None = None) -> float:
        """How many gradients a step takes under this noise, or at most without it."""
        return 1

    def operations(self) -> float:
        """The arithmetic of a step of one chain besides its gradients, where that is much."""
        return 0

    def explain_divergence(self) -> str:
        return "The gradient is not finite there, or the target is improper."


def standard_normal(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Doubles from 32 random bits each: right to about seven digits, and out to 6.3 sd.

    This is twice as fast as JAX's double-precision normal. Its single-precision one ends at 5.4 sd.
    """
    return from_bits(_bits(key, shape))


def normal_and_uniform(
    key: jax.Array, steps: int, normals: int, uniforms: int, chains: int
) -> tuple[jax.Array, jax.Array]:
    """Both from one call of the generator, since each call is compiled anew."""
    normal, uniform = jnp.split(_bits(key, (steps, normals + uniforms, chains)), [normals], axis=1)
    uniform = (uniform.astype(float) + 0.5) * 2.0**-32
    uniform = jnp.minimum(uniform, 1 - jnp.finfo(uniform.dtype).epsneg)  # Singles can round to 1.
    return jax.lax.optimization_barrier((from_bits(normal), uniform))


def named_noise(
    key: jax.Array, steps: int, normals: dict[str, int], uniforms: dict[str, int], chains: int
) -> list[dict[str, jax.Array]]:
    """So many normal and uniform numbers a step for each name."""
    drawn = normal_and_uniform(key, steps, sum(normals.values()), sum(uniforms.values()), chains)
    return [
        dict(zip(sizes, jnp.split(numbers, list(accumulate(sizes.values()))[:-1], 1), strict=True))
        for numbers, sizes in zip(drawn, (normals, uniforms), strict=True)
    ]


def _bits(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Without barriers XLA copies the generator into each use, and compiles and runs them all."""
    return jax.lax.optimization_barrier(jax.random.bits(key, shape, jnp.uint32))


def from_bits(bits: jax.Array) -> jax.Array:
    """One bit gives the sign and the rest the tail probability, which is finest where smallest."""
    tail = ((bits >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-32
    return (ndtri(tail) * jnp.where(bits & 1, 1, -1)).astype(float)
