"""The options of `sample`, checked; and the one value that describes a run."""

import math
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from cusps import checks
from cusps.chains.archive import Archive
from cusps.chains.context import Clock
from cusps.errors import OtherRunError
from cusps.tuning.base import Sampler
from cusps.types import Coords, Dims, Point

DEFAULT_ESS = 1000.0  # gives a mean to 3% of its sd
_DEFAULT_SECONDS = 600.0


@dataclass
class Options:
    """See `sample`. The command line passes a checkpoint that it has opened."""

    sampler: Sampler | None = None
    init: Point | None = None
    draws: int | None = None
    warmup: int | None = None
    chains: int | None = None
    ess: float | None = None
    inverse_temperature: float = 1.0
    seed: int | None = None
    progress: bool | None = None
    max_seconds: float | None = None
    keep: int | None = None
    dims: Dims | None = None
    coords: Coords | None = None
    checkpoint: str | os.PathLike[str] | Archive | None = None
    executor: object = None
    precision: Literal["double", "single"] = "double"

    def __post_init__(self) -> None:
        for name, least in {"draws": 1, "warmup": 0, "chains": 1, "keep": 8}.items():
            if getattr(self, name) is not None:
                setattr(self, name, checks.count(name, getattr(self, name), least=least))
        self.ess = None if self.ess is None else checks.number("ess", self.ess)
        self.seed = None if self.seed is None else checks.seed(self.seed)
        if self.max_seconds is not None:
            self.max_seconds = checks.number("max_seconds", self.max_seconds)
        if self.precision not in ("double", "single"):
            raise ValueError(f'precision must be "double" or "single", not {self.precision!r}')
        if not isinstance(self.checkpoint, str | os.PathLike | Archive | None):
            raise TypeError(f"checkpoint must be a path, not {self.checkpoint!r:.60}")

    def start_clock(self) -> Clock:
        return Clock(self.max_seconds or (math.inf if self.draws else _DEFAULT_SECONDS))


class Derived(Protocol):
    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Numbers along the last axis, for each x along it."""

    @property
    def mark(self) -> str:
        """Tells a checkpoint which they are."""


@dataclass(frozen=True)
class Use:
    """What a model does with the draws of a run, so that the verdict is on what it returns."""

    in_memory: bool = True  # whether it needs draws, however large
    summary: bool = False  # whether it needs a streamed summary, however small
    stacked: bool = False  # whether it stacks the draws with those of other runs
    returned: np.ndarray | None = None  # which numbers of x it returns; by default, all
    view: Callable[[np.ndarray], np.ndarray] | None = None  # how it maps x
    derived: Derived | None = None  # further numbers for the streamed summary


@dataclass(frozen=True)
class Run:
    """The sub-runs of a call share its seed, clock and checkpoint, and each has its `number`."""

    options: Options
    seed: int
    clock: Clock
    archive: Archive | None
    number: int | None = None
    use: Use = field(default_factory=lambda: Use(in_memory=False))

    @property
    def name(self) -> str:
        """In the checkpoint."""
        return "run" if self.number is None else f"run {self.number + 1}"

    @property
    def ess(self) -> float:
        return self.options.ess or DEFAULT_ESS


@contextmanager
def open_run(options: Options, clock: Clock) -> Iterator[Run]:
    """With the checkpoint open, and a seed: the one given, or its one, or else a new one."""
    archive, seed = options.checkpoint, options.seed
    with ExitStack() as stack:
        if isinstance(archive, str | os.PathLike):
            archive = stack.enter_context(closing(Archive(archive)))
        if archive and (stored := archive.get("seed")) and archive.names("run"):
            if seed not in (None, stored[0]["seed"]):
                raise OtherRunError(
                    f"the checkpoint {archive.path} is of another run: seed was "
                    f"{stored[0]['seed']}. It was left as it is"
                )
            seed = int(stored[0]["seed"])
        else:
            seed = secrets.randbits(62) if seed is None else seed
            if archive:
                archive.put({"seed": ({"seed": seed}, {})})
        yield Run(options, seed, clock, archive)
