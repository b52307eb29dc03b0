"""Terms: a weighted sum of one loss over the residual r = operator @ x - offset."""

from abc import abstractmethod
from typing import Any, Self

import jax
import numpy as np

from cusps import checks
from cusps.targets.named import Select
from cusps.targets.operators import Matrix, Shape, as_operator
from cusps.targets.target import Part
from cusps.targets.unknown import Weight

Moments = tuple[np.ndarray, np.ndarray, np.ndarray]


def operator_or_name(operator: Any) -> Any:
    return Select(operator) if isinstance(operator, str) else operator


class Term(Part):
    """sum_i weight_i * loss(r_i), with r = operator @ x - offset."""

    largest_slope: Any = 1.0  # of the loss
    largest_curvature: Any = 0.0  # of the loss, between its kinks
    degree: int | None = None  # k, if loss(c r) = c^k loss(r); an unknown weight needs it
    has_mixture = False  # whether exp(-loss) is Gaussian, or a mixture of Gaussians
    mixed = False  # whether it is a mixture

    def __init__(self, operator: Any = None, *, offset: Any = 0.0, weight: Any = 1.0) -> None:
        self.operator = as_operator(f"the operator of {self.name}", operator_or_name(operator))
        self.offset = self._checked("offset", offset)
        self.unknowns, self.count = (), None
        if isinstance(weight, Weight):
            if self.degree is None:
                raise TypeError(
                    f"the weight of {self.name} cannot be unknown: it is no scale family"
                )
            self.unknowns, self.count, weight = weight.powers, weight.count, weight.factor
        self.weight = self._checked("weight", weight)
        if (self.weight < 0).any():
            raise ValueError(
                f"the weight of {self.name} must not be negative, but has {self.weight.min():g}"
            )
        if (shape := self.implied_shape) is not None:
            self._check_shapes(shape)

    @property
    def implied_shape(self) -> Shape | None:
        return self.operator.input_shape(self.offset.shape or None)

    def bind(self, shape: Shape) -> Self:
        residual, losses = self._check_shapes(shape)
        return self.replace(
            operator=self.operator.bind(shape),
            unknowns=(),
            count=None,
            offset=np.broadcast_to(self.offset, residual).ravel(),
            weight=np.broadcast_to(self.weight, losses).ravel(),
        )

    def evaluate(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, slope = self.weighted(self.residual(x))
        return value.sum(0), self.operator.adjoint(slope)

    @abstractmethod
    def weighted(self, r: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The weighted losses and their subgradient in r, which has shape (rows, chains)."""

    @abstractmethod
    def loss_shape(self, residual: Shape) -> Shape:
        """The shape of the array of losses, and so of an array of weights."""

    def normaliser(self, bound: Self) -> float:
        rows = np.count_nonzero(bound.per_row(bound.weight)) if self.count is None else self.count
        return rows / (self.degree or 1)

    def mixture_size(self, x: jax.Array) -> jax.Array:
        """a |r| for each loss, where the weighted loss is a |r| plus a linear part."""
        raise NotImplementedError

    def as_gaussian(self, scale: jax.Array, variance: Any) -> tuple[jax.Array, jax.Array]:
        """s and t, with `scale` times the term equal to |s (operator @ x - t)|^2 / 2 given the
        mixing variances, up to a constant that is free of `scale`."""
        raise NotImplementedError

    def kink_set(self, size: int) -> str | None:
        """A word for the shape of a bound term's kinks in x, or None if it has none."""
        return None

    def dual_prox(self, u: jax.Array, step: Any) -> jax.Array:
        """For a term with kinks, the proximal map of the weighted loss's convex conjugate."""
        raise NotImplementedError

    def sides(self, x: jax.Array) -> jax.Array:
        """On which side of each kink surface the columns of x lie."""
        raise NotImplementedError

    def per_row(self, weights: np.ndarray) -> np.ndarray:
        """One weight a loss, repeated to one a row of r."""
        return np.repeat(weights, self.offset.size // weights.size)

    def residual(self, x: jax.Array) -> jax.Array:
        return self.operator.apply(x) - self.offset[:, None]

    def _checked(self, name: str, value: Any) -> np.ndarray:
        array = checks.finite_array(f"the {name} of {self.name}", value)
        is_column = isinstance(self.operator, Matrix) and array.shape[1:] == (1,)
        return array[:, 0] if is_column else array

    def _check_shapes(self, shape: Shape) -> tuple[Shape, Shape]:
        residual = self.operator.output_shape(shape)
        losses = self.loss_shape(residual)
        for name, needed in ("offset", residual), ("weight", losses):
            if (given := getattr(self, name).shape) not in ((), needed):
                raise ValueError(
                    f"the {name} of {self.name} has shape {given}, but must be a single number"
                    + (f" or have shape {needed}" if needed else "")
                    + f": operator @ x has shape {residual}"
                )
        return residual, losses


def normal_matrix(term: Term, weights: np.ndarray, size: int) -> np.ndarray:
    """A' diag(weights) A, dense, for a bound term's operator A and one weight a loss."""
    matrix = term.operator.matrix(size)
    return np.zeros((size, size)) + (matrix.T * term.per_row(weights)) @ matrix


class Elementwise(Term):
    """A term whose loss takes each entry of r by itself."""

    @abstractmethod
    def loss(self, r: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The loss and a subgradient of it, finite on every kink."""

    @abstractmethod
    def smoothed(self, mean: np.ndarray, sd: np.ndarray) -> Moments:
        """E loss(r) for r ~ N(mean, sd^2), and its first two derivatives in `mean`.

        This steers tuning only, so an approximation costs speed and never accuracy.
        """

    @abstractmethod
    def prox(self, v: np.ndarray, step: np.ndarray) -> np.ndarray:
        """The r that minimises step * loss(r) + (r - v)^2 / 2."""

    @property
    def implied_shape(self) -> Shape | None:
        return self.operator.input_shape(self.offset.shape or self.weight.shape or None)

    def loss_shape(self, residual: Shape) -> Shape:
        return residual

    def weighted(self, r: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, slope = self.loss(r)
        return self.weight[:, None] * value, self.weight[:, None] * slope
