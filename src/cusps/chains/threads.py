"""The threads that chains and diagnostics run on."""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import cache, lru_cache

from threadpoolctl import ThreadpoolController

from cusps.backend import cores, device_count


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """Finding them takes a tenth of a small run, and only an import can bring another."""
    return ThreadpoolController()


class _OneBlasThread:
    """BLAS threads would compete with the chains, and make rounding depend on the core count.

    Calls on several threads may overlap, so the last to end restores what the first one found.
    """

    def __init__(self) -> None:
        self._lock, self._calls, self._limits = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._limits.enter_context(
                    _libraries(len(sys.modules)).limit(limits=1, user_api="blas")
                )
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._limits.close()


ONE_BLAS_THREAD = _OneBlasThread()
_pool = cache(ThreadPoolExecutor)
if hasattr(os, "register_at_fork"):  # A child has none of the threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """All of the work ends before Ctrl-C or an error is passed on."""
    with ONE_BLAS_THREAD:
        futures = [_pool(max(cores(), device_count())).submit(function, item) for item in items]
        try:
            return [future.result() for future in futures]
        finally:
            wait(futures)
