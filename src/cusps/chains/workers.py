"""The threads and the random streams of one call."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from cusps import checks
from cusps.chains.clock import Clock
from cusps.chains.compiler import cores, device_count
from cusps.chains.journal import Journal

T = TypeVar("T")


@dataclass
class Workers:
    """`on_advance` hears of every batch of iterations; `while_compiling` fills the wait for XLA."""

    pool: ThreadPoolExecutor
    random: np.random.Generator
    clock: Clock = field(default_factory=Clock)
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


class _OneBlasThread:
    """BLAS threads would compete with the chains, and make rounding depend on the core count.

    Calls on several threads may overlap, so the last to end restores what the first one found.
    """

    def __init__(self) -> None:
        self._lock, self._calls, self._limits = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._limits.enter_context(threadpool_limits(1, "blas"))
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._limits.close()


ONE_BLAS_THREAD = _OneBlasThread()


def random_stream(seed: Any, number: int = 0) -> np.random.Generator:
    """The streams of one seed are independent of each other."""
    seed = None if seed is None else checks.seed(seed)
    return np.random.default_rng(
        np.random.SeedSequence(seed, spawn_key=(number,) if number else ())
    )


@contextmanager
def open_workers(seed: Any, executor: Any = None, stream: int = 0) -> Iterator[Workers]:
    with ExitStack() as stack:
        stack.enter_context(ONE_BLAS_THREAD)
        pool = stack.enter_context(ThreadPoolExecutor(max(cores(), device_count())))
        workers = Workers(pool, random_stream(seed, stream))
        if executor is not None:
            from cusps.chains.cluster import Cluster

            workers.cluster = stack.enter_context(closing(Cluster(executor)))
        yield workers
