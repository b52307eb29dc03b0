"""The precision of compiled arithmetic, set without touching JAX's global switch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax

DOUBLE = ContextVar("double", default=True)


def of_jax() -> bool:
    """Whether JAX works in double precision here and now."""
    return bool(jax.config.read("jax_enable_x64"))


def applied() -> Any:
    """A context, or a decorator, under which JAX works in the current run's precision."""
    return jax.enable_x64(DOUBLE.get())


@contextmanager
def chosen(double: bool) -> Iterator[None]:
    token = DOUBLE.set(double)
    try:
        yield
    finally:
        DOUBLE.reset(token)
