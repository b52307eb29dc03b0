"""The precision of compiled arithmetic, set without touching JAX's global switch."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

import jax

DOUBLE = ContextVar("double", default=True)


def of_jax() -> bool:
    """Whether JAX works in double precision here and now."""
    return jax.dtypes.canonicalize_dtype(float) == "float64"


def applied() -> AbstractContextManager[None]:
    """A context under which JAX works in the current run's precision."""
    return jax.enable_x64(DOUBLE.get())


@contextmanager
def chosen(double: bool) -> Iterator[None]:
    token = DOUBLE.set(double)
    try:
        yield
    finally:
        DOUBLE.reset(token)
