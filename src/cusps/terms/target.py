"""A target is a sum of parts, each of which gives a value and a subgradient."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from cusps.operators.named import NamedShape, flat_point
from cusps.terms.unknown import Powers
from cusps.types import Evaluation, Point, Pytree, Shape


class Summand(Protocol):
    """A summand of the potential, ready for compiled code."""

    def evaluate(self, x: jax.Array) -> Evaluation:
        """Values (chains,) and subgradients (size, chains) at the columns of `x`."""


def total(pieces: Iterable[Summand], x: jax.Array) -> Evaluation:
    """The summed values and subgradients of `pieces`."""
    value, gradient = jnp.zeros(x.shape[1]), jnp.zeros_like(x)
    for piece in pieces:
        more_value, more_gradient = piece.evaluate(x)
        value, gradient = value + more_value, gradient + more_gradient
    return value, gradient


def off_kinks(x: np.ndarray, gradient: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The rows of `x`, moved in their last digits where the gradient is not finite.

    Differentiating a norm at zero gives 0/0. Right beside the kink the gradient is finite and is a
    subgradient at it. Chains land on a kink with probability zero, so only starts need this.
    """
    on_kink = ~np.isfinite(gradient(x)).all(axis=1, keepdims=True)
    pattern = 1 + np.arange(x.shape[1]) / x.shape[1]
    return np.where(on_kink, x + pattern * np.maximum(1e-13 * np.abs(x), 1e-15), x)


class Target:
    """The potential U of a density proportional to exp(-U). Targets add with `+`."""

    @property
    def parts(self) -> tuple[Part, ...]:
        raise NotImplementedError

    def __add__(self, other: Target) -> Target:
        return Sum(self.parts + as_target(other).parts)

    def __radd__(self, other: object) -> Target:
        return self if isinstance(other, int) and other == 0 else as_target(other) + self

    @property
    def shape(self) -> Shape | None:
        """The shape of x, if the terms fix it."""
        known = [(part, shape) for part in self.parts if (shape := part.implied_shape) is not None]
        for part, shape in known[1:]:
            if shape != known[0][1]:
                raise ValueError(
                    f"the terms disagree on the shape of x: {known[0][0].name} needs "
                    f"{known[0][1]} and {part.name} needs {shape}"
                )
        return known[0][1] if known else None

    @property
    def has_value(self) -> bool:
        """False if some part is known by its gradient alone."""
        return not any(part.gradient_only for part in self.parts)

    @property
    def has_unknowns(self) -> bool:
        return any(part.unknowns for part in self.parts)

    def value(self, x: Point) -> float:
        """U(x)."""
        if not self.has_value:
            raise TypeError("this target is known by its gradient alone, so it has no value")
        point, _, pieces = self._at(x)
        with jax.enable_x64():
            return float(total(pieces, jnp.asarray(point.reshape(-1, 1)))[0][0])

    def subgradient(self, x: Point) -> np.ndarray | dict[str, np.ndarray]:
        """The gradient of U at x, or a subgradient where x is on a kink."""
        point, shape, pieces = self._at(x)

        def gradient(rows: np.ndarray) -> np.ndarray:
            with jax.enable_x64():
                return np.array(total(pieces, jnp.asarray(rows.T))[1]).T

        result = gradient(off_kinks(point.reshape(1, -1), gradient)).reshape(point.shape)
        return shape.split(result) if isinstance(shape, NamedShape) else result

    def _at(self, x: Point) -> tuple[np.ndarray, Shape, list[Part]]:
        if self.has_unknowns:
            raise TypeError("this target has unknown weights, so x alone does not give its value")
        point, shape = flat_point("x", x)
        if self.shape not in (None, point.shape):
            raise ValueError(f"x has shape {point.shape}, but the terms need {self.shape}")
        for part in self.parts:
            part.try_at(point, shape)
        return point, shape, [part.bind(shape) for part in self.parts]


class Sum(Target):
    def __init__(self, parts: tuple[Part, ...]) -> None:
        self._parts = parts
        _ = self.shape  # A mismatch is reported on the line that adds the terms.

    @property
    def parts(self) -> tuple[Part, ...]:
        return self._parts

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


class Part(Target, Pytree, ABC):
    """One summand as the user wrote it. `bind` makes it a `Summand`."""

    weight: np.ndarray | float = 1.0
    unknowns: Powers = ()  # that multiply the weight
    gradient_only = False
    lipschitz: float | None = None  # of the gradient, if that is all that is known
    has_support = True  # It may be infinite somewhere.
    on_host = False  # It calls back into Python.
    sees_weights = False  # It takes the logarithms of the unknown weights too, after x.
    takes_batches = False  # It is to be given all chains at once.

    @property
    def parts(self) -> tuple[Part, ...]:
        return (self,)

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def implied_shape(self) -> Shape | None:
        return None

    def times(self, factor: float | np.ndarray) -> Self:
        return self.replace(weight=factor * self.weight)

    def normaliser(self, bound: Self) -> float:
        """The power of the weight in the normalising constant, given the bound copy."""
        raise NotImplementedError

    def most_bend(self, step: jax.Array) -> jax.Array:
        """By how much gradient . step can change along each column of `step`."""
        assert self.lipschitz is not None
        return jnp.abs(self.weight) * self.lipschitz * (step**2).sum(0)

    def identifying(self) -> list[np.ndarray]:
        """Its data, so that a checkpoint can tell it from another where its values do not."""
        return []

    def try_at(self, x: np.ndarray, shape: Shape) -> None:
        """Run now whatever compiled code would call back, so that its errors come out plainly."""

    @abstractmethod
    def bind(self, shape: Shape) -> Self:
        """A copy for x of this shape, with its arrays laid out for `evaluate`."""

    @abstractmethod
    def evaluate(self, x: jax.Array) -> Evaluation: ...

    def __repr__(self) -> str:
        return f"{self.name}(...)"


def as_target(target: object) -> Target:
    if isinstance(target, Target):
        return target
    if callable(target) and not isinstance(target, type):
        raise TypeError(
            "a bare function is ambiguous in sign: wrap it in cusps.Potential(fn) if the density "
            "is exp(-fn), or in cusps.LogDensity(fn) if it is exp(fn)"
        )
    raise TypeError(f"a target is a sum of terms such as terms.L1(), not {target!r:.60}")
