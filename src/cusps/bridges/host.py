"""Functions that JAX cannot trace, called on the host with NumPy arrays."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from cusps.bridges.results import as_gradient, as_value
from cusps.operators.named import NamedShape
from cusps.types import Evaluation, Function, Shape, Tree

_ONE_AT_A_TIME = threading.Lock()  # A force field or a solver is seldom safe under threads.


class Pool(Protocol):
    def map(self, function: Function, points: Iterable[Tree], /) -> Iterable[Tree]: ...


@dataclass
class HostCall:
    """The value and gradient at one x. Under `vmap` there is one trip to the host for all.

    Numbers travel as pairs of 32-bit words, because JAX would round them to single precision in a
    thread where double precision is not switched on.
    """

    fn: Function | None
    grad: Function
    batched: bool
    pool: Pool | None
    shape: Shape

    def __call__(self, x: jax.Array) -> Evaluation:
        if x.dtype != np.float64:
            raise TypeError("a NumPy function is called in double precision only")
        words = jax.lax.bitcast_convert_type(x.ravel(), jnp.uint32)
        layout = jax.ShapeDtypeStruct((1 + x.size, 2), jnp.uint32)
        words = jax.pure_callback(
            lambda words: self._on_words(words), layout, words, vmap_method="expand_dims"
        )
        results = jax.lax.bitcast_convert_type(words, jnp.float64)
        return results[0], results[1:].reshape(x.shape)

    def _on_words(self, words: np.ndarray) -> np.ndarray:
        points = np.array(words).view(float).reshape(-1, size := words.shape[-2])
        results = np.full((len(points), 1 + size), np.nan)
        if (finite := np.isfinite(points).all(1)).any():
            with _ONE_AT_A_TIME, np.errstate(all="ignore"):
                results[finite] = self.at(points[finite])
        return results.view(np.uint32).reshape(*words.shape[:-2], 1 + size, 2)

    def at(self, points: np.ndarray) -> np.ndarray:
        """For each row, the value and then the gradient."""
        values = self._apply(self.fn, points, as_value) if self.fn else np.zeros(len(points))
        gradients = self._apply(self.grad, points, lambda g: as_gradient(g, self.shape))
        return np.column_stack([values, np.reshape(gradients, points.shape)])

    def _apply(self, function: Function, points: np.ndarray, check: Callable[[Tree], Tree]) -> Tree:
        x = points.reshape(-1, *self.shape).copy()  # A function may write into its argument.
        named = self.shape.split if isinstance(self.shape, NamedShape) else np.asarray
        if self.batched:
            results = _rows(function(named(x)), len(x))
        else:
            each = (named(x[i, ...]) for i in range(len(x)))
            results = self.pool.map(function, each) if self.pool else map(function, each)
        # Each is copied at once, since a function may return the same buffer every time.
        return [np.array(check(result)) for result in results]


def _rows(batch: Tree, count: int) -> Iterable[Tree]:
    if isinstance(batch, dict):
        rows = zip(*(_rows(array, count) for array in batch.values()), strict=True)
        return (dict(zip(batch, row, strict=True)) for row in rows)
    if (array := np.asarray(batch)).shape[:1] != (count,):
        raise ValueError(
            "with batched=True a function gets points along the first axis, and must return one "
            f"result for each; given {count}, it returned shape {array.shape}"
        )
    return array
