"""What a run lends to every set of chains that it makes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from cusps import checks
from cusps.chains.clock import Clock
from cusps.chains.journal import Journal

if TYPE_CHECKING:
    from cusps.chains.cluster import Cluster


@dataclass(frozen=True)
class Context:
    """`progress` hears of every batch of iterations, and `meanwhile` fills the wait for XLA."""

    random: np.random.Generator
    clock: Clock = field(default_factory=Clock)
    progress: Callable[[int], object] = lambda iterations: None
    meanwhile: Callable[[], object] = lambda: None
    journal: Journal | None = None
    cluster: "Cluster | None" = None


def random_stream(seed: int | None, number: int = 0) -> np.random.Generator:
    """The streams of one seed are independent of each other."""
    seed, spawn_key = None if seed is None else checks.seed(seed), (number,) if number else ()
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))
