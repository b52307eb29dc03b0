"""A user's JAX function, split into its arithmetic and the arrays that it closes over.

So a refit sees the data as it is now, and reuses compiled code if only the data changed.
"""

import hashlib
import weakref
from collections.abc import Callable
from contextlib import ExitStack

import jax
import jax.numpy as jnp
import numpy as np

from cusps import precision
from cusps.backend import Arithmetic
from cusps.types import Array, Shape, Tree

# JAX's copies of NumPy arrays, each with whether it is in another precision than the run's.
Copies = list[tuple[weakref.ref[np.ndarray], bool]]


class TracedFunction:
    """`run(data, x)`. Two are equal only if they compile to the same code."""

    def __init__(self, source: Callable[[Tree], Tree], shape: Shape, run: Arithmetic) -> None:
        self.source, self.shape, self.run = source, shape, run
        self.double = precision.DOUBLE.get()
        self.calls_back = any("callback" in name for name in run.operations)
        # JAX hands the compiler two things: code, and large constants that the code leaves out.
        code = jax.jit(lambda *a: run(*a), keep_unused=True).lower(run.data, _like(shape))
        digest = hashlib.sha256(code.as_text().encode())
        for array in run.constants():
            digest.update(numbers_of(array).tobytes())
        # Nothing tells what a Python callback will do, so such code is never used for another.
        self._key = object() if self.calls_back else digest.digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TracedFunction) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[object, ...]:
        """A jaxpr cannot travel to another process, so the function is traced again there."""
        return _again, (self.source, self.shape, self.double)


def numbers_of(array: Array) -> np.ndarray:
    is_key = isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array)


def trace(function: Callable[[Tree], Tree], shape: Shape) -> tuple[TracedFunction, list[Array]]:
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


def _attempt(
    function: Callable[[Tree], Tree], shape: Shape
) -> tuple[TracedFunction, list[Array], Copies]:
    copies: Copies = []

    def own(array: Array) -> Array:
        if not isinstance(array, np.ndarray):
            return array
        widest = {"f": float, "c": complex}.get(array.dtype.kind, array.dtype)
        copies.append((weakref.ref(array), array.dtype != jnp.result_type(widest)))
        return np.array(array)

    traced = TracedFunction(function, shape, run := Arithmetic(function, _like(shape), own))
    data, run.data = run.data, []  # Cached code keeps `run` alive, and must not keep the data so.
    return traced, data, copies


def _again(function: Callable[[Tree], Tree], shape: Shape, double: bool) -> TracedFunction:
    with precision.chosen(double):
        return trace(function, shape)[0]


def _like(shape: Shape) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(tuple(shape), jnp.result_type(float))
