"""Targets given as a function of x."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from cusps.operators.named import NamedShape
from cusps.terms.target import Part
from cusps.tracing import TracedFunction, trace
from cusps.types import Array, Evaluation, Points, Shape, Tree

_ONE_AT_A_TIME = threading.Lock()  # A force field or a solver is seldom safe under threads.
Function = Callable[[Tree], Tree]


def _is_about_tracing(error: Exception) -> bool:
    own = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
    return own or "JAX arrays are immutable" in str(error)


class Potential(Part):
    """The potential U of a density exp(-U), as a JAX function of x.

    `fn` gives U(x), a scalar, and is differentiated automatically. NaN or infinity marks a point
    outside the support. `grad` gives the gradient; passed alone, it is all that is ever asked for.
    x is an array, or a dict of arrays if `init` is one.

    `numpy=True` is for functions that JAX cannot trace. They are called with a NumPy array, one
    point and one thread at a time, and `grad` must be given.
    """

    static: ClassVar[tuple[str, ...]] = ("fn", "grad", "numpy", "gradient_only", "program")

    def __init__(
        self, fn: Function | None = None, *, grad: Function | None = None, numpy: bool = False
    ) -> None:
        if numpy and grad is None:
            raise TypeError("a NumPy function cannot be differentiated; pass its gradient as grad=")
        if fn is None and grad is None:
            raise TypeError(f"{self.name} needs a function, or its gradient as grad=")
        for given in fn, grad:
            if given is not None and not callable(given):
                raise TypeError(f"{self.name} takes a function of x, not {given!r:.60}")
        self.fn, self.grad, self.numpy = fn, grad, numpy
        self.weight, self.gradient_only = 1.0, fn is None
        self.program: TracedFunction | None = None
        self.data: list[Array] = []

    def try_at(self, x: np.ndarray, shape: Shape) -> None:
        if self.numpy:
            _Call(self.fn, self.grad, True, shape).given(x.copy(), np)

    def bind(self, shape: Shape) -> Self:
        try:
            program, data = trace(_Call(self.fn, self.grad, self.numpy, shape), shape)
        except (TypeError, jax.errors.JAXIndexError) as error:
            if not _is_about_tracing(error):
                raise
            raise TypeError(
                f"JAX cannot trace the function in {self.name}. Write it with jax.numpy, "
                "using jnp.where in place of `if`; or pass numpy=True and grad="
            ) from error
        return self.replace(fn=None, grad=None, program=program, data=data)

    def evaluate(self, x: jax.Array) -> Evaluation:
        assert self.program
        shaped = x.reshape(*self.program.shape, -1)
        value, gradient = jax.vmap(self.program.run, (None, -1), -1)(self.data, shaped)
        # Outside the support the gradient's formula may still give a number, as 1/x does for log.
        gradient = jnp.where(jnp.isfinite(value), gradient.reshape(x.shape), jnp.nan)
        return self.weight * value, self.weight * gradient


class LogDensity(Potential):
    """The log of a density, up to a constant, as a JAX function of x: `Potential` negated."""

    def bind(self, shape: Shape) -> Self:
        return super().bind(shape).replace(weight=-1.0)


@dataclass
class _Call:
    """The value and gradient at one x."""

    fn: Function | None
    grad: Function | None
    numpy: bool
    shape: Shape

    def __call__(self, x: jax.Array) -> Evaluation:
        if self.numpy:
            return call_back(partial(self.given, xp=np), x)
        if self.grad is None:
            return jax.value_and_grad(self._value)(x, jnp)
        return self.given(x, jnp)

    def given(self, x: Points, xp: ModuleType) -> tuple[Points, Points]:
        assert self.grad is not None
        value = self._value(x.copy(), xp)  # A NumPy function may write into its argument.
        if isinstance(self.shape, NamedShape):
            return value, self.shape.join("grad's result", self.grad(self.shape.split(x)), xp)
        gradient = xp.asarray(self.grad(x), float)
        if gradient.shape != x.shape:
            raise ValueError(f"grad returned shape {gradient.shape}, but x has shape {x.shape}")
        return value, gradient

    def _value(self, x: Tree, xp: ModuleType) -> Tree:
        x = self.shape.split(x) if isinstance(self.shape, NamedShape) else x
        value = xp.asarray(0.0 if self.fn is None else self.fn(x), float)
        if value.size != 1:
            raise ValueError(
                f"the function must return one number, but returned shape {value.shape}; is a sum "
                "missing?"
            )
        return value.reshape(())


def call_back(
    function: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], x: jax.Array
) -> Evaluation:
    """The value and gradient that `function` gives at x. Under `vmap` there is one trip for all.

    Numbers travel as pairs of 32-bit words, because JAX would round them to single precision in a
    thread where double precision is not switched on.
    """
    if x.dtype != np.float64:
        raise TypeError("a NumPy function is called in double precision only")
    shape, size = x.shape, x.size

    def on_host(words: np.ndarray) -> np.ndarray:
        points = np.array(words).view(float).reshape(-1, size)
        results = np.full((len(points), 1 + size), np.nan)
        with _ONE_AT_A_TIME, np.errstate(all="ignore"):
            for row in np.flatnonzero(np.isfinite(points).all(1)):
                value, gradient = function(points[row].reshape(shape))
                results[row, 0], results[row, 1:] = value, gradient.ravel()
        return results.view(np.uint32).reshape(*words.shape[:-2], 1 + size, 2)

    words = jax.lax.bitcast_convert_type(x.ravel(), jnp.uint32)
    layout = jax.ShapeDtypeStruct((1 + size, 2), jnp.uint32)
    words = jax.pure_callback(on_host, layout, words, vmap_method="expand_dims")
    results = jax.lax.bitcast_convert_type(words, jnp.float64)
    return results[0], results[1:].reshape(shape)
