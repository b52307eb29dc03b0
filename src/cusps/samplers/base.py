"""What the rest of cusps knows about a sampler."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal

import jax

from cusps.targets.energy import Energy
from cusps.targets.node import Node

Stats = dict[str, jax.Array]


class Sampler:
    """The settings that a user passes to `sample`, and what the method needs and gives."""

    accuracy: ClassVar[Literal["exact", "approximate"]]
    needs_value: ClassVar[bool] = False
    bounces: ClassVar[bool] = False  # whether it honours inequality constraints
    chains: ClassVar[int] = 16  # by default
    # A run without `draws` gives up after this many iterations a chain for each unit of `ess`.
    patience: ClassVar[int] = 10_000


class Kernel(Node, ABC):
    """One transition of many chains in lockstep. Chains are the last axis of every array.

    A state is a named tuple with a field `position`. Random numbers come apart from the transition
    because drawing them for many steps at once is several times faster.

    In a `ragged` kernel only the steps whose statistic "fresh" is true give a draw.
    """

    ragged: ClassVar[bool] = False

    @abstractmethod
    def start(self, position: Any, value: Any, gradient: Any) -> Any:
        """The state at `position`, where the energy has this value and subgradient."""

    @abstractmethod
    def noise(self, key: jax.Array, steps: int, size: int, chains: int) -> Any:
        """The random input of `steps` transitions, stacked along the first axis."""

    @abstractmethod
    def step(self, energy: Energy, state: Any, noise: Any) -> tuple[Any, Stats]:
        """The next state, and statistics with one entry a chain."""

    def gradients(self, noise: Any = None) -> float:
        """How many gradients a step takes under this noise, or at most without it."""
        return 1

    def operations(self) -> float:
        """The arithmetic of a step of one chain besides its gradients, where that is much."""
        return 0

    def explain_divergence(self) -> str:
        return "The gradient is not finite there, or the target is improper."
