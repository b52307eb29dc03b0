"""The options of `sample`, checked."""

import math
import os
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from cusps import checks
from cusps.chains.archive import Archive
from cusps.chains.clock import Clock
from cusps.errors import OtherRunError

DEFAULT_ESS = 1000.0
_DEFAULT_SECONDS = 600.0


@dataclass
class Options:
    """See `sample`. Its callers inside cusps also have those from `name` on."""

    sampler: Any = None
    init: Any = None
    draws: int | None = None
    warmup: int | None = None
    chains: int | None = None
    ess: Any = None
    inverse_temperature: float = 1.0
    seed: Any = None
    progress: bool | None = None
    max_seconds: float | None = None
    keep: int | None = None
    dims: Any = None
    coords: Any = None
    checkpoint: Any = None
    executor: Any = None
    precision: str = "double"
    name: str = "run"  # in the checkpoint
    in_memory: bool = False  # whether the caller needs draws, however large
    stream: bool = False  # whether it needs a summary, however small
    returned: Any = None  # which numbers of x it will return, and so are judged; by default, all
    view: Any = None  # how it will map x, if it does
    evenly: bool = False  # whether it stacks the draws with those of other runs
    number: int = 0  # of the seed's stream
    clock: Any = None  # by default it starts now

    def __post_init__(self) -> None:
        for name, least in {"draws": 1, "warmup": 0, "keep": 8}.items():
            if getattr(self, name) is not None:
                setattr(self, name, checks.count(name, getattr(self, name), least=least))
        self.ess = None if self.ess is None else checks.number("ess", self.ess)
        self.seed = None if self.seed is None else checks.seed(self.seed)
        seconds = math.inf if self.draws else _DEFAULT_SECONDS
        if self.max_seconds is not None:
            seconds = checks.number("max_seconds", self.max_seconds)
        self.clock = self.clock or Clock(seconds)
        if self.precision not in ("double", "single"):
            raise ValueError(f'precision must be "double" or "single", not {self.precision!r}')
        if not isinstance(self.checkpoint, str | os.PathLike | Archive | None):
            raise TypeError(f"checkpoint must be a path, not {self.checkpoint!r:.60}")

    @contextmanager
    def opened(self) -> Iterator["Options"]:
        """With the checkpoint open, and a seed: the one given, or its one, or else a new one."""
        path, seed = self.checkpoint, self.seed
        is_path = isinstance(path, str | os.PathLike)
        with closing(Archive(path)) if is_path else nullcontext(path) as archive:
            stored = archive and archive.get("seed")
            if stored and archive.names("run"):
                if seed not in (None, stored[0]["seed"]):
                    raise OtherRunError(
                        f"the checkpoint {archive.path} is of another run: seed was "
                        f"{stored[0]['seed']}. It was left as it is"
                    )
                seed = stored[0]["seed"]
            else:
                seed = secrets.randbits(62) if seed is None else seed
                if archive:
                    archive.put({"seed": ({"seed": seed}, {})})
            yield replace(self, seed=seed, checkpoint=archive)
