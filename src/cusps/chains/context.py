"""What a run lends to all of its chains: one deadline, one stop signal, one random stream."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from cusps import checks
from cusps.chains.journal import Journal
from cusps.types import Attrs, Json

# Sampling stops at the deadline. Work that is of no use unless it ends may go on for this long.
GRACE_SECONDS = 2.0
if TYPE_CHECKING:
    from cusps.chains.cluster import Cluster


class OutOfTime(Exception):
    """The next iteration would end too late. `x` is where the chains are, one a row."""

    def __init__(self, x: np.ndarray) -> None:
        self.x, self.attrs = x, Attrs()


@dataclass(frozen=True)
class Clock:
    """`stopped` says whether Ctrl-C was pressed on another machine."""

    seconds: float = math.inf
    began: float = field(default_factory=time.monotonic)
    reserved: float = 0.0  # seconds, for the sampling of the runs that come after this one
    stopped: Callable[[], bool] = bool

    @property
    def left(self) -> float:
        """Until this run must stop sampling."""
        return self.began + self.seconds - self.reserved - time.monotonic()

    def allows(self, seconds: float = 0.0) -> bool:
        """Whether so much more work ends within the grace of the whole call."""
        return seconds <= self.left + self.reserved + GRACE_SECONDS

    def shared(self, runs: int) -> Clock:
        """For the first of so many runs. As some end early, it may take twice its even share."""
        left = self.left
        return (
            replace(self, reserved=left * (runs - 1) / (runs + 1)) if 0 < left < math.inf else self
        )

    def __getstate__(self) -> dict[str, Json]:
        """Machines agree on the time of day, but not on `time.monotonic`."""
        return vars(self) | {"began": self.began - time.monotonic() + time.time()}

    def __setstate__(self, state: dict[str, Json]) -> None:
        vars(self).update(state, began=state["began"] - time.time() + time.monotonic())


@dataclass(frozen=True)
class Context:
    """`progress` hears of every batch of iterations, and `meanwhile` fills the wait for XLA."""

    random: np.random.Generator
    clock: Clock = field(default_factory=Clock)
    progress: Callable[[int], object] = lambda iterations: None
    meanwhile: Callable[[], object] = lambda: None
    journal: Journal | None = None
    cluster: Cluster | None = None


def random_stream(seed: int | None, number: int = 0) -> np.random.Generator:
    """The streams of one seed are independent of each other."""
    seed, spawn_key = None if seed is None else checks.seed(seed), (number,) if number else ()
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))
