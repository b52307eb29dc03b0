"""What chains know about a kernel."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, NamedTuple, TypeVar, cast

import jax

from cusps.geometry.energy import Energy
from cusps.pytree import Pytree
from cusps.samplers.noise import standard_normal

Stats = dict[str, jax.Array]
S = TypeVar("S")  # a kernel's state
N = TypeVar("N")  # its noise


class Position(NamedTuple):
    """The state of a kernel that remembers nothing else."""

    position: jax.Array


class Kernel(Pytree, ABC, Generic[S, N]):
    """One transition of many chains in lockstep. Chains are the last axis of every array.

    A state is a named tuple with a field `position`. Random numbers come apart from the transition
    because drawing them for many steps at once is several times faster. By default the state
    is a `Position`, and the noise is standard normal and of its shape.

    In a `ragged` kernel only the steps whose statistic "fresh" is true give a draw.
    """

    ragged: ClassVar[bool] = False

    def start(self, position: jax.Array, value: jax.Array, gradient: jax.Array) -> S:
        """The state at `position`, where the energy has this value and subgradient."""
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
