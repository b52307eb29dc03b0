"""Losses of the Euclidean norm of a group."""

import math
from abc import abstractmethod
from typing import Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from numpy.typing import ArrayLike

from cusps.operators.base import Matrix, Sparse
from cusps.operators.named import OperatorLike
from cusps.terms.capabilities import Kinked
from cusps.terms.term import TermOptions
from cusps.types import Evaluation, Scalar, Shape


class Radial(Kinked):
    """A term whose loss is a function of the Euclidean norm of each group of r."""

    radius = 0.0  # of the kink
    largest_slope = 1.0

    def __init__(
        self,
        operator: OperatorLike = None,
        *,
        groups: ArrayLike | None = None,
        **shared: Unpack[TermOptions],
    ) -> None:
        self.groups = None
        if groups is not None:
            if np.ndim(groups) != 1:
                raise ValueError(f"the groups of {self.name} must list one label a row of r")
            self.groups = np.unique(groups, return_inverse=True)[1]
        super().__init__(operator, **shared)

    @abstractmethod
    def profile(self, norm: jax.Array) -> Evaluation:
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
        sizes = np.bincount(self.groups)
        if np.array_equal(self.groups, np.arange(sizes.size).repeat(sizes.max())):
            return bound.replace(groups=None)
        # Rows are sorted by label and padded with zeros, so that all groups are equally long.
        order = np.argsort(self.groups, kind="stable")
        rows = np.flatnonzero(np.arange(sizes.max()) < sizes[:, None])
        layout = (sizes.size * sizes.max(), order.size)
        arrange = scipy.sparse.csr_array((np.ones(order.size), (rows, order)), shape=layout)
        matrix = scipy.sparse.csr_array(arrange @ bound.operator.matrix(math.prod(shape)))
        return bound.replace(operator=Sparse(matrix), offset=arrange @ bound.offset, groups=None)

    def weighted(self, r: jax.Array) -> Evaluation:
        grouped = r.reshape(self.weight.size, -1, r.shape[-1])
        value, pull = self.along_radius(jnp.sqrt((grouped**2).sum(1)))
        return value, (pull[:, None] * grouped).reshape(r.shape)

    def kink_set(self, size: int) -> str | None:
        group = self.offset.size // self.weight.size
        if not self.weight.any():
            return None
        if group == 1:
            return "points" if size == 1 else "hyperplanes"
        if not self.radius:
            return "tips"
        if group < size:
            return "cylinders"
        if not (isinstance(self.operator, Matrix) or self.operator.matrix_free):
            return "ellipsoids"
        matrix = self.operator.matrix(size)
        for start in group * np.flatnonzero(self.weight):
            block = matrix[start : start + group]
            if np.linalg.matrix_rank(np.zeros((size, size)) + block.T @ block) < size:
                return "cylinders"
        return "ellipsoids"

    def dual_prox(self, u: jax.Array, step: Scalar) -> jax.Array:
        grouped = u.reshape(self.weight.size, -1, u.shape[-1])
        norm = jnp.sqrt((grouped**2).sum(1))
        kept = jnp.clip(norm - step * self.radius, 0, self.weight[:, None])
        return (grouped * (kept / jnp.where(norm > 0, norm, 1))[:, None]).reshape(u.shape)

    def sides(self, x: jax.Array) -> jax.Array:
        r = self.residual(x).reshape(self.weight.size, -1, x.shape[-1])
        if r.shape[1] == 1:  # two flat kinks a row
            sides = jnp.stack([r[:, 0] > self.radius, r[:, 0] > -self.radius])
        else:
            sides = (r**2).sum(1) > self.radius**2
        return (sides & (self.weight[:, None] > 0)).reshape(-1, x.shape[-1])

    def along_radius(self, norm: jax.Array) -> Evaluation:
        """The weighted losses, and the factors that turn each group into its subgradient."""
        value, slope = self.profile(norm)
        weight = self.weight[:, None]
        return weight * value, weight * slope / jnp.where(norm > 0, norm, jnp.inf)
