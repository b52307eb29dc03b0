"""A user's JAX function, split into its arithmetic and the arrays that it closes over.

So a refit sees the data as it is now, and reuses compiled code if only the data changed.
"""

import hashlib
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cusps import precision

# JAX's copies of NumPy arrays, each with whether it is in another precision than the run's.
Copies = list[tuple[weakref.ref[np.ndarray], bool]]


class Traced:
    """A function of (data, x). Two are equal only if they compile to the same code."""

    def __init__(self, source: Callable[[Any], Any], shape: Any, jaxpr: Any, data: Any) -> None:
        self.source, self.shape, self.jaxpr = source, shape, jaxpr
        self.double = precision.DOUBLE.get()
        self.calls_back = any("callback" in name for name in self.operations())
        # JAX hands the compiler two things: code, and large constants that the code leaves out.
        code = jax.jit(lambda *a: self.run(*a), keep_unused=True).lower(data, _like(shape))
        digest = hashlib.sha256(code.as_text().encode())
        for array in self.constants():
            digest.update(array.tobytes())
        # Nothing tells what a Python callback will do, so such code is never used for another.
        self._key = object() if self.calls_back else digest.digest()

    def run(self, data: list[Any], x: jax.Array) -> Any:
        return jax.core.eval_jaxpr(self.jaxpr, data, x)

    def constants(self) -> Iterator[np.ndarray]:
        """Every number that is written into the code, those of inner jitted functions too."""
        for step in _steps(self.jaxpr):
            inner = [a for program in _programs(step) for a in getattr(program, "consts", ())]
            for value in *inner, *(v.val for v in step.invars if hasattr(v, "val")):
                yield numbers_of(value)

    def operations(self) -> list[str]:
        return [step.primitive.name for step in _steps(self.jaxpr)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> Any:
        """A jaxpr cannot travel to another process, so the function is traced again there."""
        return _again, (self.source, self.shape, self.double)


def numbers_of(array: Any) -> np.ndarray:
    is_key = isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array)


def trace(function: Callable[[Any], Any], shape: Any) -> tuple[Traced, list[Any]]:
    """The function in the run's precision, which may not be the caller's.

    JAX converts a NumPy array once, and goes on using that copy in either precision for as long as
    some cached trace holds it. So traces in the other precision are dropped where they are in our
    way, and ours where they would be in the caller's. That costs the caller only a new compile.
    """
    other = precision.of_jax() != precision.DOUBLE.get()
    with precision.applied():
        try:
            traced, data, copies = _attempt(function, shape)
            stale = any(misfit for _, misfit in copies)
        except Exception:  # If the fault is the function's own, it comes again.
            stale = True
        if stale:
            jax.clear_caches()
            with ExitStack() as on_failure:
                on_failure.callback(jax.clear_caches)
                traced, data, copies = _attempt(function, shape)
                on_failure.pop_all()
    if other and any(copy() is not None for copy, _ in copies):
        jax.clear_caches()
    return traced, data


def _attempt(function: Callable[[Any], Any], shape: Any) -> tuple[Traced, list[Any], Copies]:
    copies: Copies = []

    def own(array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        widest = {"f": float, "c": complex}.get(array.dtype.kind, array.dtype)
        copies.append((weakref.ref(array), array.dtype != jnp.result_type(widest)))
        return np.array(array)

    closed = _with_constants(own, jax.make_jaxpr(lambda x: function(x))(_like(shape)))
    data = list(closed.consts)
    return Traced(function, shape, closed.jaxpr, data), data, copies


def _with_constants(change: Callable[[Any], Any], value: Any) -> Any:
    """A jaxpr, or a parameter of one of its steps, with every constant changed at any depth."""
    if isinstance(value, tuple) and any(hasattr(item, "eqns") for item in value):
        return getattr(value, "_make", tuple)(_with_constants(change, item) for item in value)
    if not hasattr(value, "eqns"):
        return value
    inner = getattr(value, "jaxpr", value)
    steps = [
        step.replace(params={k: _with_constants(change, p) for k, p in step.params.items()})
        for step in inner.eqns
    ]
    changes = {"eqns": steps} if inner is value else {"jaxpr": inner.replace(eqns=steps)}
    if getattr(value, "consts", None):
        changes["consts"] = [change(array) for array in value.consts]
    return value.replace(**changes)


def _programs(step: Any) -> Iterator[Any]:
    for value in step.params.values():
        items = value if isinstance(value, tuple) else [value]
        yield from (item for item in items if hasattr(item, "eqns"))


def _steps(jaxpr: Any) -> Iterator[Any]:
    for step in jaxpr.eqns:
        yield step
        for program in _programs(step):
            yield from _steps(program)


def _again(function: Callable[[Any], Any], shape: Any, double: bool) -> Traced:
    with precision.chosen(double):
        return trace(function, shape)[0]


def _like(shape: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(tuple(shape), jnp.result_type(float))
