"""Terms: a weighted sum of one loss over the residual r = operator @ x - offset."""

import math
from abc import abstractmethod
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from cusps import checks
from cusps.targets.operators import Dense, Matrix, Shape, Sparse, as_operator
from cusps.targets.target import Part

Moments = tuple[np.ndarray, np.ndarray, np.ndarray]


class Term(Part):
    """sum_i weight_i * loss(r_i), with r = operator @ x - offset."""

    def __init__(self, operator: Any = None, *, offset: Any = 0.0, weight: Any = 1.0) -> None:
        self.operator = as_operator(f"the operator of {self.name}", operator)
        self.offset = self._per_row("offset", offset)
        self.weight = self._per_row("weight", weight)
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
            offset=np.broadcast_to(self.offset, residual).ravel(),
            weight=np.broadcast_to(self.weight, losses).ravel(),
        )

    def evaluate(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, slope = self.weighted(self.operator.apply(x) - self.offset[:, None])
        return value.sum(0), self.operator.adjoint(slope)

    @abstractmethod
    def weighted(self, r: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The weighted losses and their subgradient in r, which has shape (rows, chains)."""

    @abstractmethod
    def loss_shape(self, residual: Shape) -> Shape:
        """The shape of the array of losses, and so of an array of weights."""

    def _per_row(self, name: str, value: Any) -> np.ndarray:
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
    weighted = matrix.T * np.repeat(weights, term.offset.size // weights.size)
    return np.zeros((size, size)) + weighted @ matrix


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

    @property
    def implied_shape(self) -> Shape | None:
        return self.operator.input_shape(self.offset.shape or self.weight.shape or None)

    def loss_shape(self, residual: Shape) -> Shape:
        return residual

    def weighted(self, r: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, slope = self.loss(r)
        return self.weight[:, None] * value, self.weight[:, None] * slope


class PiecewiseLinear(Elementwise):
    """A loss that is zero at `kink`, with one slope on each side of it.

    HMC may set `sharpness`, so that the slope passes from one to the other within 1 / sharpness of
    the kink. The value is never changed.
    """

    kink = 0.0
    sharpness: np.ndarray | None = None

    def softened(self, width: np.ndarray) -> Self:
        return self.replace(sharpness=1 / np.maximum(width, 1e-150))

    def rows(self, index: np.ndarray) -> Self:
        """The bound term on some rows of its dense operator."""
        arrays = {name: a[index] for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        return self.replace(operator=Dense(self.operator.matrix(0)[index]), **arrays)

    @property
    @abstractmethod
    def slopes(self) -> tuple[Any, Any]:
        """The slopes to the left and to the right of the kink."""

    def loss(self, r: jax.Array) -> tuple[jax.Array, jax.Array]:
        left, right = self.slopes
        gap = r - self.kink
        if self.sharpness is None:
            slope = jnp.where(gap > 0, right, jnp.where(gap < 0, left, 0.0))
        else:
            side = jnp.clip(gap * self.sharpness[:, None], -1, 1)
            slope = (right + left + (right - left) * side) / 2
        return jnp.maximum(left * gap, right * gap), slope

    def smoothed(self, mean: np.ndarray, sd: np.ndarray) -> Moments:
        left, right = self.slopes
        ramp, above, density = smoothed_ramp(mean - self.kink, sd)
        jump = right - left
        return left * (mean - self.kink) + jump * ramp, left + jump * above, jump * density


def smoothed_ramp(mean: np.ndarray, sd: np.ndarray) -> Moments:
    """E max(0, r), P(r > 0) and the density of r at 0, for r ~ N(mean, sd^2)."""
    from scipy.special import ndtr

    t = np.clip(mean / sd, -30, 30)
    above, height = ndtr(t), np.exp(-t * t / 2) / math.sqrt(2 * math.pi)
    return mean * above + sd * height, above, height / sd


class Radial(Term):
    """A term whose loss is a function of the Euclidean norm of each group of r."""

    def __init__(
        self, operator: Any = None, *, offset: Any = 0.0, weight: Any = 1.0, groups: Any = None
    ) -> None:
        self.groups = None
        if groups is not None:
            if np.ndim(groups) != 1:
                raise ValueError(f"the groups of {self.name} must list one label a row of r")
            self.groups = np.unique(groups, return_inverse=True)[1]
        super().__init__(operator, offset=offset, weight=weight)

    @abstractmethod
    def profile(self, norm: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The loss as a function of the norm, and its slope."""

    @property
    def implied_shape(self) -> Shape | None:
        if self.groups is None:
            return super().implied_shape
        return self.operator.input_shape(self.groups.shape)

    def loss_shape(self, residual: Shape) -> Shape:
        if self.groups is None:
            return residual[:-1]
        if self.groups.shape != residual:
            raise ValueError(
                f"the groups of {self.name} list {self.groups.size} labels, but operator @ x has "
                f"shape {residual}"
            )
        return (int(self.groups.max()) + 1,)

    def bind(self, shape: Shape) -> Self:
        bound = super().bind(shape)
        if self.groups is None:
            return bound
        from scipy import sparse

        # Rows are sorted by label and padded with zeros, so that all groups are equally long.
        sizes = np.bincount(self.groups)
        order = np.argsort(self.groups, kind="stable")
        rows = np.flatnonzero(np.arange(sizes.max()) < sizes[:, None])
        layout = (sizes.size * sizes.max(), order.size)
        arrange = sparse.csr_array((np.ones(order.size), (rows, order)), shape=layout)
        matrix = sparse.csr_array(arrange @ self.operator.matrix(math.prod(shape)))
        return bound.replace(operator=Sparse(matrix), offset=arrange @ bound.offset, groups=None)

    def weighted(self, r: jax.Array) -> tuple[jax.Array, jax.Array]:
        grouped = r.reshape(self.weight.size, -1, r.shape[-1])
        value, pull = self.along_radius(jnp.sqrt((grouped**2).sum(1)))
        return value, (pull[:, None] * grouped).reshape(r.shape)

    def along_radius(self, norm: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The weighted losses, and the factors that turn each group into its subgradient."""
        value, slope = self.profile(norm)
        weight = self.weight[:, None]
        return weight * value, weight * slope / jnp.where(norm > 0, norm, jnp.inf)
