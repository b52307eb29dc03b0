"""Targets given as a function of x."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from cusps import checks
from cusps.bridges.host import HostCall, Pool
from cusps.bridges.results import as_gradient, as_value
from cusps.operators.named import NamedShape
from cusps.terms.target import Part
from cusps.tracing import TracedFunction, trace
from cusps.types import Array, Evaluation, Function, Shape, Tree


def _is_about_tracing(error: Exception) -> bool:
    own = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
    return own or "JAX arrays are immutable" in str(error)


class Potential(Part):
    """The potential U of a density exp(-U), as a JAX function of x.

    `fn` gives U(x), a scalar, and is differentiated automatically. NaN or infinity marks a point
    outside the support. `grad` gives the gradient; passed alone, it is all that is ever asked for.
    x is an array, or a dict of arrays if `init` is one.

    `numpy=True` is for functions that JAX cannot trace. They are called with a NumPy array, one
    point and one thread at a time, and `grad` must be given. With `batched=True` they get all
    chains' points at once, along a first axis. A `pool`, such as a `ProcessPoolExecutor`, instead
    maps them over those points.

    `lipschitz` promises that |grad(x) - grad(y)| <= lipschitz |x - y| everywhere. `GradientHMC` can
    then be exact.
    """

    static: ClassVar[tuple[str, ...]] = (
        "call",
        "gradient_only",
        "on_host",
        "takes_batches",
        "sees_weights",
        "program",
    )

    def __init__(
        self,
        fn: Function | None = None,
        *,
        grad: Function | None = None,
        numpy: bool = False,
        batched: bool = False,
        pool: Pool | None = None,
        lipschitz: float | None = None,
    ) -> None:
        if pool is not None and (batched or not hasattr(pool, "map")):
            raise TypeError("pool must be an executor with a `map`, and cannot go with batched")
        self.on_host, self.takes_batches = bool(numpy), bool(batched or pool)
        if self.takes_batches and not numpy:
            raise TypeError("batched and pool are for numpy=True; JAX batches a function by itself")
        if numpy and grad is None:
            raise TypeError("a NumPy function cannot be differentiated; pass its gradient as grad=")
        if fn is None and grad is None:
            raise TypeError(f"{self.name} needs a function, or its gradient as grad=")
        for given in fn, grad:
            if given is not None and not callable(given):
                raise TypeError(f"{self.name} takes a function of x, not {given!r:.60}")
        self.call: Callable[[Shape], _Call | HostCall] | None = (
            partial(HostCall, fn, grad, batched, pool)
            if grad and numpy
            else partial(_Call, fn, grad)
        )
        self.lipschitz = (
            None if lipschitz is None else checks.number("lipschitz", lipschitz, zero=True)
        )
        self.weight, self.gradient_only = 1.0, fn is None
        self.program: TracedFunction | None = None
        self.data: list[Array] = []

    def try_at(self, x: np.ndarray, shape: Shape) -> None:
        if self.call and isinstance(call := self.call(shape), HostCall):
            call.at(x.reshape(1, -1))

    def bind(self, shape: Shape) -> Self:
        assert self.call
        try:
            program, data = trace(self.call(shape), shape)
        except (TypeError, jax.errors.JAXIndexError) as error:
            if not _is_about_tracing(error):
                raise
            raise TypeError(
                f"JAX cannot trace the function in {self.name}. Write it with jax.numpy, "
                "using jnp.where in place of `if`; or pass numpy=True and grad="
            ) from error
        return self.replace(call=None, program=program, data=data)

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
    shape: Shape

    def __call__(self, x: jax.Array) -> Evaluation:
        if self.grad is None:
            return jax.value_and_grad(self._value)(x)
        return self._value(x), as_gradient(self.grad(self._named(x)), self.shape, jnp)

    def _value(self, x: jax.Array) -> jax.Array:
        return as_value(0.0 if self.fn is None else self.fn(self._named(x)), jnp)

    def _named(self, x: jax.Array) -> Tree:
        return self.shape.split(x) if isinstance(self.shape, NamedShape) else x
