"""Forms of a term that give the same value and subgradient for less arithmetic."""

import math
from collections.abc import Sequence
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from cusps import precision
from cusps.geometry.frame import Frame
from cusps.geometry.single import rounded
from cusps.operators.base import Dense, Repeat, Sparse, multiply
from cusps.operators.grid import Difference
from cusps.terms.piecewise import PiecewiseLinear
from cusps.terms.quadratic import Quadratic
from cusps.terms.radial import Radial
from cusps.terms.target import Part, Summand
from cusps.terms.term import Term, normal_matrix
from cusps.types import Evaluation, Pytree

_LEAST_SCREENED = 4096  # rows; with fewer, the test of the radius costs more than it saves


def framed[T: Term](term: T, frame: Frame) -> T:
    """The term as a function of z: the frame is multiplied into its operator once."""
    matrix = term.operator.matrix(frame.centre.size)
    product = matrix @ frame.factor if frame.dense else matrix * frame.factor
    return term.replace(operator=Dense(product), offset=term.offset - matrix @ frame.centre)


def collapses(part: Part, frame: Frame) -> TypeGuard[Quadratic]:
    """Whether a part is a quadratic term that is cheaper as a `Gram`."""
    if not isinstance(part, Quadratic):
        return False
    spare = part.offset.size - frame.centre.size
    dense = isinstance(part.operator, Dense) and (frame.dense or frame.diagonal)
    return (frame.dense and spare <= 0) or (dense and spare >= 0)


def compressed[T: Part](part: T) -> T:
    """A tall quadratic term as an equal one, in which rows that use the same columns are no more
    than those columns."""
    if not (isinstance(part, Quadratic) and isinstance(part.operator, Dense | Sparse)):
        return part
    matrix, root = part.operator.matrix(0), np.sqrt(part.weight)
    if matrix.shape[0] <= matrix.shape[1] + 1:
        return part
    if isinstance(part.operator, Dense):
        short = np.linalg.qr(np.column_stack([matrix, part.offset]) * root[:, None], "r")
        operator, offset = Dense(short[:, :-1]), short[:, -1]
        return part.replace(operator=operator, offset=offset, weight=np.ones(len(offset)))
    matrix = scipy.sparse.csr_array(matrix * root[:, None])
    matrix.sort_indices()
    offset, pieces, left = root * part.offset, [], 0.0
    widths = np.diff(matrix.indptr)
    for width in np.unique(widths):
        rows = np.flatnonzero(widths == width)
        slots = matrix.indptr[rows, None] + np.arange(width)
        patterns, which = np.unique(matrix.indices[slots], axis=0, return_inverse=True)
        numbers = np.column_stack([matrix.data[slots], offset[rows]])[
            np.argsort(which, kind="stable")
        ]
        counts = np.bincount(which)
        for count in np.unique(counts):  # Patterns with as many rows are factorised together.
            own = np.flatnonzero(counts == count)
            short = np.linalg.qr(
                numbers[(counts.cumsum() - counts)[own, None] + np.arange(count)], "r"
            )
            left, short = left + (short[:, width:, -1] ** 2).sum(), short[:, :width]
            columns = np.broadcast_to(patterns[own, None], short[..., :-1].shape)
            ends = width * np.arange(short[..., -1].size + 1)
            shape = ends.size - 1, matrix.shape[1]
            piece = scipy.sparse.csr_array((short[..., :-1].ravel(), columns.ravel(), ends), shape)
            pieces.append((piece, short[..., -1].ravel()))
    pieces.append((scipy.sparse.csr_array((1, matrix.shape[1])), np.sqrt([left])))
    offset = np.concatenate([own for _, own in pieces])
    if 2 * offset.size > part.offset.size:
        return part
    stacked = scipy.sparse.vstack([piece for piece, _ in pieces], "csr")
    return part.replace(operator=Sparse(stacked), offset=offset, weight=np.ones(offset.size))


class Gram(Pytree):
    """Dense quadratic terms collapsed to z'Az / 2 + b'z + c, whatever their number of rows."""

    def __init__(self, terms: Sequence[Quadratic]) -> None:
        rows = [(term.operator.matrix(0), term.weight, term.offset) for term in terms]
        self.matrix = normal_matrix(terms, rows[0][0].shape[1])
        self.linear = -sum((weight * offset) @ a for a, weight, offset in rows)
        self.constant = sum(weight @ offset**2 / 2 for _, weight, offset in rows)

    def reduced(self) -> Gram:
        """With A as one column if it is diagonal, up to rounding."""
        diagonal = np.diag(self.matrix)
        if np.abs(self.matrix - np.diag(diagonal)).max() > 1e-11 * diagonal.max():
            return self
        return self.replace(matrix=diagonal[:, None])

    def evaluate(self, z: jax.Array) -> Evaluation:
        product, linear = multiply(self.matrix, z), jnp.asarray(self.linear)[:, None]
        return (z * (product / 2 + linear)).sum(0) + self.constant, product + linear


class Screened(Pytree):
    """A piecewise linear term that visits only the rows near their kink.

    While |z| < radius the other rows keep their sign, so they add up to one linear function. When
    any chain is outside that ball, every row is visited: the result is exact everywhere.
    """

    def __init__(self, term: PiecewiseLinear, near: np.ndarray, radius: float) -> None:
        matrix, gap = term.operator.matrix(0), -term.offset - term.kink
        far_slope = term.weight * np.where(gap > 0, term.slopes[1], term.slopes[0])
        far_slope[near] = 0
        self.linear, self.constant, self.radius = far_slope @ matrix, far_slope @ gap, radius
        self.whole, self.near = term, rounded(term.rows(near))

    def evaluate(self, z: jax.Array) -> Evaluation:
        def inside(z: jax.Array) -> Evaluation:
            value, gradient = self.near.evaluate(z)
            linear = self.linear[:, None]
            return value + (linear * z).sum(0) + self.constant, gradient + linear

        return jax.lax.cond((z**2).sum(0).max() < self.radius**2, inside, self.whole.evaluate, z)


def screened(term: Term, softness: float) -> Summand:
    """`Screened` if a dense term of z ~ N(0, I) has many rows that keep their sign."""
    rows = term.offset.size
    if not isinstance(term, PiecewiseLinear) or rows < _LEAST_SCREENED:
        return rounded(term)
    matrix = term.operator.matrix(0)
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    reach = np.full(rows, np.inf)  # how far z must go before each row meets its kink
    np.divide(np.abs(term.offset + term.kink), lengths, out=reach, where=lengths > 0)
    needed = max(64, int((reach < math.sqrt(matrix.shape[1]) + 3).sum()))
    if needed > rows // 2:
        return rounded(term)
    kept = rows >> int(math.log2(rows / needed))  # Few possible sizes, so refits seldom compile.
    order = np.argpartition(reach, kept)
    return Screened(term, np.sort(order[:kept]), max(reach[order[kept]] - softness, 0.0))


class PointCloud(Pytree):
    """A radial term over the distances from x to many points, by two matrix products.

    It uses |x - y|^2 = |x|^2 - 2 x'y + |y|^2, with x and y measured from `anchor`.
    """

    def __init__(self, term: Radial, anchor: np.ndarray, points: np.ndarray) -> None:
        self.term = term.replace(offset=None)
        self.anchor, self.points, self.squares = anchor, Dense(points), (points**2).sum(1)

    def evaluate(self, x: jax.Array) -> Evaluation:
        x = x - self.anchor[:, None]
        squares = self.squares[:, None] + (x**2).sum(0)
        # On a point the difference is rounding noise; the floor keeps the subgradient bounded.
        distance = jnp.sqrt(jnp.maximum(squares - 2 * self.points.apply(x), 1e-15 * squares))
        value, pull = self.term.along_radius(distance)
        return value.sum(0), x * pull.sum(0) - self.points.adjoint(pull)


class Variation(Pytree):
    """Isotropic total variation with each direction's differences in an array of their own."""

    def __init__(self, term: Radial) -> None:
        self.term = term.replace(offset=None)

    def evaluate(self, x: jax.Array) -> Evaluation:
        operator = self.term.operator
        assert isinstance(operator, Difference)

        steps = operator.each(x.reshape(*operator.shape, -1))
        value, pull = self.term.along_radius(jnp.sqrt(sum(s**2 for s in steps)).reshape(x.shape))
        # Left to itself, XLA would divide and pad anew for each of a pixel's neighbours.
        pull, gradient = jax.lax.optimization_barrier(pull.reshape(steps[0].shape)), jnp.zeros(())
        for axis, spacing, step in zip(operator.axes, operator.spacing, steps, strict=True):
            margins = [(int(i == axis), 0) for i in range(step.ndim)]
            flow = jax.lax.optimization_barrier(jnp.pad(pull * step / spacing, margins))
            gradient -= jnp.diff(flow, axis=axis)
        return value.sum(0), gradient.reshape(x.shape)


def shortcut(part: Part, size: int) -> Summand:
    """`Variation`, or `PointCloud` if its rounding error in U stays near 1e-8 or under."""
    if isinstance(part, Radial) and isinstance(part.operator, Difference):
        return part if part.offset.any() else Variation(part)
    if not (isinstance(part, Radial) and isinstance(part.operator, Repeat)):
        return part
    if size < 4 or not precision.DOUBLE.get() or part.weight.size != part.operator.times:
        return part
    points = part.offset.reshape(-1, size)
    anchor = np.median(points, axis=0)
    if (part.weight * np.linalg.norm(points - anchor, axis=1)).max() > 1e4:
        return part
    return PointCloud(part, anchor, points - anchor)
