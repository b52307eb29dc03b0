"""The threads and the random streams of one call."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from cusps import checks

T = TypeVar("T")


@dataclass
class Workers:
    """`on_advance` hears of every batch of iterations; `while_compiling` fills the wait for XLA."""

    pool: ThreadPoolExecutor
    random: np.random.Generator
    on_advance: Callable[[int], None] = lambda iterations: None
    while_compiling: Callable[[], object] = lambda: None

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Apply `function` in parallel. Nothing is left running, even after Ctrl-C or an error."""
        futures = [self.pool.submit(function, item) for item in items]
        try:
            return [future.result() for future in futures]
        finally:
            wait([future for future in futures if not future.cancel()])


@contextmanager
def open_workers(seed: int | None) -> Iterator[Workers]:
    seed = None if seed is None else checks.count("seed", seed, least=0)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # BLAS threads would compete with the chains, and make rounding depend on the core count.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores) as pool:
        yield Workers(pool, np.random.default_rng(seed))
