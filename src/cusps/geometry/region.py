"""The feasible set of a target's constraints. Equalities are solved, and the rest are walls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax
import numpy as np

from cusps.geometry.frame import Frame
from cusps.geometry.walls import Box, Polytope
from cusps.operators.base import Dense, Sparse
from cusps.terms.constraint import Constraint
from cusps.terms.target import Part
from cusps.terms.term import Term
from cusps.types import Entries, Evaluation, Shape

_MOST_ENTRIES = 5 * 10**7  # 400 MB
_EMPTY = "no x is feasible: the constraints contradict each other"


@dataclass
class Plane:
    """The solutions x = origin + basis @ u of the equalities. u is the `free` entries of x."""

    origin: np.ndarray
    basis: Entries
    free: np.ndarray

    @classmethod
    def solving(cls, matrix: Entries, values: np.ndarray) -> Plane:
        from scipy import linalg, sparse

        _check_size(matrix, "equalities")
        lengths = np.maximum(np.linalg.norm(matrix := matrix.toarray(), axis=1), 1e-300)
        matrix, values, size = matrix / lengths[:, None], values / lengths, matrix.shape[1]
        q, r, order = linalg.qr(matrix, mode="economic", pivoting=True)
        rank = int((np.abs(np.diag(r)) > 1e-11).sum())
        origin, top = np.zeros(size), r[:rank, :rank]
        origin[order[:rank]] = linalg.solve_triangular(top, values @ q[:, :rank])
        if np.abs(matrix @ origin - values).max() > 1e-9 * np.abs(values).max():
            raise ValueError(_EMPTY)
        if rank == size:
            raise ValueError("the equalities leave only one x, so there is nothing to sample")
        solved = sparse.csr_array(-linalg.solve_triangular(top, r[:rank, rank:]))
        basis = sparse.vstack([solved, sparse.eye_array(size - rank)], "csr")[np.argsort(order)]
        return cls(origin, basis, order[rank:])

    def expand(self, u: np.ndarray) -> np.ndarray:
        rows = u.reshape(-1, u.shape[-1])
        return (rows @ self.basis.T + self.origin).reshape(*u.shape[:-1], -1)

    def restrict(self, part: Part) -> Part:
        """A bound part as a function of u."""
        if not isinstance(part, Term) or part.operator.matrix_free:
            return _OnPlane(part, self)
        matrix = part.operator.matrix(self.origin.size)
        kind = Dense if isinstance(matrix, np.ndarray) else Sparse
        offset = part.offset - matrix @ self.origin
        return part.replace(operator=kind(matrix @ self.basis), offset=offset)


class _OnPlane(Part):
    static = ("gradient_only", "on_host", "takes_batches")

    def __init__(self, part: Part, plane: Plane) -> None:
        self.part, self.origin, self.basis = part, plane.origin, Sparse(plane.basis)
        self.weight, self.lipschitz, self.on_host = 1.0, part.lipschitz, part.on_host
        self.gradient_only, self.takes_batches = part.gradient_only, part.takes_batches

    def most_bend(self, step: jax.Array) -> jax.Array:
        return self.weight * self.part.most_bend(self.basis.apply(step))

    def bind(self, shape: Shape) -> Self:
        return self

    def evaluate(self, x: jax.Array) -> Evaluation:
        value, gradient = self.part.evaluate(self.origin[:, None] + self.basis.apply(x))
        return self.weight * value, self.weight * self.basis.adjoint(gradient)


@dataclass
class Region:
    """matrix @ u >= limits, with a sparse matrix."""

    matrix: Entries
    limits: np.ndarray

    @property
    def is_box(self) -> bool:
        return bool((np.diff(self.matrix.indptr) == 1).all())

    def of_first(self, size: int) -> Region:
        return Region(self.matrix[:, :size], self.limits)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds that the rows with a single entry set."""
        single = np.flatnonzero(np.diff(self.matrix.indptr) == 1)
        rows = self.matrix[single]
        columns, edges, rising = rows.indices, self.limits[single] / rows.data, rows.data > 0
        lower, upper = np.full((2, self.matrix.shape[1]), [[-np.inf], [np.inf]])
        np.maximum.at(lower, columns[rising], edges[rising])
        np.minimum.at(upper, columns[~rising], edges[~rising])
        return lower, upper

    def walls(self, frame: Frame) -> Box | Polytope:
        if self.is_box and frame.diagonal:
            return Box(*map(frame.to_z, self.bounds()))
        _check_size(self.matrix, "inequalities")
        gaps = self.matrix @ frame.centre - self.limits
        return Polytope(frame.pull(self.matrix.toarray()), gaps)

    def first_frame(self, guess: Frame) -> Frame:
        """`guess`, narrowed to fit between the bounds and moved inside."""
        lower, upper = self.bounds()
        shrink = np.where(upper > lower, np.minimum((upper - lower) / 4 / guess.sd, 1), 1)
        narrowed = Frame(guess.centre, (guess.factor.T * shrink).T)
        return Frame(self.interior(narrowed), narrowed.factor)

    def interior(self, near: Frame) -> np.ndarray:
        """A point near the frame's centre that is clear of every wall, by the frame's scale."""
        lower, upper = self.bounds()
        if (lower > upper).any():
            raise ValueError(_EMPTY)
        margin = np.minimum(near.sd / 2, (upper - lower) / 4)
        centre = np.clip(near.centre, lower + margin, upper - margin)
        if self.is_box and margin.all():
            return centre
        from scipy import optimize, sparse

        # In units of the margins, first find how much room there is, then the nearest such point.
        margin[margin == 0] = 1
        rows = self.matrix * margin
        lengths = np.sqrt((rows**2).sum(1))
        clearance = np.minimum(near.row_sd(self.matrix) / lengths, 1)
        rows, gaps = rows / lengths[:, None], (self.matrix @ centre - self.limits) / lengths
        size = len(centre)
        widest = optimize.linprog(
            np.append(np.zeros(size), -1),
            sparse.hstack([-rows, clearance[:, None]]),
            gaps,
            bounds=[(None, None)] * size + [(None, 0.2)],
        )
        if widest.x is None or not widest.success or widest.x[-1] < -1e-9:
            raise ValueError(_EMPTY)
        if widest.x[-1] < 1e-12:
            raise ValueError(
                "the inequalities leave no room to move: together they force an equality. State it "
                "as one, with the same lower and upper"
            )
        wanted = gaps - clearance * widest.x[-1] / 2
        nearest = optimize.linprog(np.ones(2 * size), sparse.hstack([-rows, rows]), wanted)
        shift = (
            nearest.x[:size] - nearest.x[size:]
            if nearest.success and nearest.x is not None
            else widest.x[:size]
        )
        return centre + margin * shift


def feasible_set(
    constraints: Sequence[Constraint], size: int, unknowns: int
) -> tuple[Plane | None, Region | None]:
    """From bound constraints on `size` numbers. A chain's position has `unknowns` more."""
    if not constraints:
        return None, None
    from scipy import sparse

    matrix = sparse.vstack([sparse.csr_array(c.operator.matrix(size)) for c in constraints], "csr")
    lower, upper = np.hstack([[c.lower, c.upper] for c in constraints])
    equal, plane = lower == upper, None
    limits = np.concatenate([lower[~equal], -upper[~equal]])
    rows = sparse.vstack([matrix[~equal], -matrix[~equal]], "csr")[np.isfinite(limits)]
    limits, lengths = limits[np.isfinite(limits)], abs(rows).sum(1)
    rounding = 0.0
    if equal.any():
        plane = Plane.solving(matrix[equal], lower[equal])
        rounding = 1e-11 * (abs(rows) @ np.abs(plane.origin))
        rows, limits = rows @ plane.basis, limits - rows @ plane.origin
    rows.eliminate_zeros()
    constant = abs(rows).sum(1) <= 1e-11 * lengths
    if (limits > rounding)[constant].any():
        raise ValueError(_EMPTY)
    if constant.all():
        return plane, None
    rows = rows[~constant]
    rows.resize(rows.shape[0], rows.shape[1] + unknowns)
    return plane, Region(rows, limits[~constant])


def _check_size(matrix: Entries, kind: str) -> None:
    rows, columns = matrix.shape
    if rows * columns > _MOST_ENTRIES:
        raise ValueError(
            f"{rows:,} {kind} on {columns:,} numbers are past the limit of {_MOST_ENTRIES:,} for "
            "their product. Plain bounds have no limit"
        )
