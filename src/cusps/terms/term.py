"""Terms: a weighted sum of one loss over the residual r = operator @ x - offset."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Self, TypedDict

import jax
import numpy as np
from numpy.typing import ArrayLike

from cusps import checks
from cusps.operators.base import Matrix
from cusps.operators.named import OperatorLike, operator_of
from cusps.terms.target import Part
from cusps.terms.unknown import Weight
from cusps.types import Array, Evaluation, Points, Shape


class TermOptions(TypedDict, total=False):
    """What a loss with arguments of its own passes on to `Term`."""

    offset: ArrayLike
    weight: ArrayLike | Weight


class Term(Part):
    """sum_i weight_i * loss(r_i), with r = operator @ x - offset."""

    weight: np.ndarray
    has_support = False
    degree: int | None = None  # k, if loss(c r) = c^k loss(r); an unknown weight needs it

    def __init__(
        self,
        operator: OperatorLike = None,
        *,
        offset: ArrayLike = 0.0,
        weight: ArrayLike | Weight = 1.0,
    ) -> None:
        self.operator = operator_of(self.name, operator)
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

    def evaluate(self, x: jax.Array) -> Evaluation:
        value, slope = self.weighted(self.residual(x))
        return value.sum(0), self.operator.adjoint(slope)

    @abstractmethod
    def weighted(self, r: jax.Array) -> Evaluation:
        """The weighted losses and their subgradient in r, which has shape (rows, chains)."""

    @abstractmethod
    def loss_shape(self, residual: Shape) -> Shape:
        """The shape of the array of losses, and so of an array of weights."""

    def normaliser(self, bound: Self) -> float:
        rows = np.count_nonzero(bound.per_row(bound.weight)) if self.count is None else self.count
        return rows / (self.degree or 1)

    def stiffness(self) -> Array:
        """For each loss of a bound term, a number to which its curvature is about proportional."""
        return self.weight

    def per_row(self, weights: Points) -> Points:
        """One weight a loss, repeated to one a row of r."""
        return weights.repeat(self.offset.size // weights.size)

    def residual(self, x: jax.Array) -> jax.Array:
        return self.operator.apply(x) - self.offset[:, None]

    def _checked(self, name: str, value: ArrayLike) -> np.ndarray:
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


def normal_matrix(terms: Iterable[Term], size: int) -> np.ndarray:
    """The sum of A' diag(weight) A, dense, over bound terms with operators A."""
    found = np.zeros((size, size))
    for term in terms:
        matrix = term.operator.matrix(size)
        found = found + (matrix.T * term.per_row(term.weight)) @ matrix
    return found


class Elementwise(Term):
    """A term whose loss takes each entry of r by itself."""

    @abstractmethod
    def loss(self, r: jax.Array) -> Evaluation:
        """The loss and a subgradient of it, finite on every kink."""

    @property
    def implied_shape(self) -> Shape | None:
        return self.operator.input_shape(self.offset.shape or self.weight.shape or None)

    def loss_shape(self, residual: Shape) -> Shape:
        return residual

    def weighted(self, r: jax.Array) -> Evaluation:
        value, slope = self.loss(r)
        return self.weight[:, None] * value, self.weight[:, None] * slope
