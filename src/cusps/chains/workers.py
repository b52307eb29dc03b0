"""The threads and the random streams of one call."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from cusps import checks
from cusps.chains.compiler import cores, device_count
from cusps.chains.journal import Journal

T = TypeVar("T")


@dataclass
class Workers:
    """`on_advance` hears of every batch of iterations; `while_compiling` fills the wait for XLA."""

    pool: ThreadPoolExecutor
    random: np.random.Generator
    on_advance: Callable[[int], None] = lambda iterations: None
    while_compiling: Callable[[], object] = lambda: None
    journal: Journal | None = None
    cluster: Any = None

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Apply `function` in parallel. All of it ends before Ctrl-C or an error is passed on."""
        futures = [self.pool.submit(function, item) for item in items]
        try:
            return [future.result() for future in futures]
        finally:
            wait(futures)


@contextmanager
def open_workers(seed: int | None, executor: Any = None) -> Iterator[Workers]:
    seed = None if seed is None else checks.count("seed", seed, least=0)
    with ExitStack() as stack:
        # BLAS threads would compete with the chains, and make rounding depend on the core count.
        stack.enter_context(threadpool_limits(1, "blas"))
        pool = stack.enter_context(ThreadPoolExecutor(max(cores(), device_count())))
        workers = Workers(pool, np.random.default_rng(seed))
        if executor is not None:
            from cusps.chains.cluster import Cluster

            workers.cluster = stack.enter_context(closing(Cluster(executor)))
        yield workers
