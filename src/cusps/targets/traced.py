"""A user's JAX function, split into its arithmetic and the arrays that it closes over.

So a refit sees the data as it is now, and reuses compiled code if only the data changed.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cusps import precision


class Traced:
    """A function of (data, x). Those that do the same arithmetic compare equal."""

    def __init__(self, source: Callable[[Any], Any], shape: Any, jaxpr: Any, data: Any) -> None:
        self.source, self.shape, self.jaxpr = source, shape, jaxpr
        self.double = precision.DOUBLE.get()
        text = jax.jit(self.run, keep_unused=True).lower(data, _like(shape)).as_text()
        # The text does not tell one Python callback from another.
        self.calls_back = "callback" in text
        callback = source if self.calls_back else None
        self._fingerprint = (tuple(shape), hashlib.sha256(text.encode()).digest(), callback)

    def run(self, data: list[Any], x: jax.Array) -> Any:
        return jax.core.eval_jaxpr(self.jaxpr, data, x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._fingerprint == other._fingerprint

    def __hash__(self) -> int:
        return hash(self._fingerprint[:2])

    def __reduce__(self) -> Any:
        """A jaxpr cannot travel to another process, so the function is traced again there."""
        return _again, (self.source, self.shape, self.double)


def trace(function: Callable[[Any], Any], shape: Any) -> tuple[Traced, list[Any]]:
    with precision.applied():
        closed = jax.make_jaxpr(lambda x: function(x))(_like(shape))  # New, so never cached.
        data = [jnp.asarray(array) for array in closed.consts]
        return Traced(function, shape, closed.jaxpr, data), data


def _again(function: Callable[[Any], Any], shape: Any, double: bool) -> Traced:
    with precision.chosen(double):
        return trace(function, shape)[0]


def _like(shape: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(tuple(shape), jnp.result_type(float))
