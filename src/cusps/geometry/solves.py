"""Gaussian draws for the Gibbs sampler: x with density exp(-|s * (A x - t)|^2 / 2).

A is fixed, while the scales s and the targets t change, one column a chain. Each solve also gives
the cost, minus the log of that density's integral up to a constant, which unknown weights need.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from cusps.backend import accelerated
from cusps.types import Array, Entries, Pytree, Tree

# Rotations are unrolled, so the time to compile them grows with these two.
MOST_BANDS, _MOST_ROWS_A_COLUMN = 5, 4
_GPU_BATCH_NUMBERS = 2**27  # A GPU solves for many chains at once, each with its own scaled matrix.
_Draw = tuple[jax.Array, jax.Array]  # x, and the cost


class Solve(Pytree, ABC):
    static = ("normals",)
    normals: int  # how many standard normals a draw takes

    @abstractmethod
    def draw(self, s: jax.Array, t: jax.Array, noise: jax.Array) -> _Draw: ...

    def operations(self) -> float:
        """Of one draw, if they grow faster than x."""
        return 0


def each_chain(draw: Callable[..., _Draw], numbers: int, *arrays: jax.Array) -> _Draw:
    """`draw` of each chain's column of the arrays, which takes so many numbers of memory."""
    batch = _GPU_BATCH_NUMBERS // numbers + 1 if accelerated() else None
    x, cost = jax.lax.map(lambda a: draw(*a), [array.T for array in arrays], batch_size=batch)
    return x.T, cost


def band_layout(matrix: Entries) -> tuple[np.ndarray, np.ndarray, int] | None:
    """Each row's first column, its turn among the rows that start there, and the band's width."""
    filled = np.diff(matrix.indptr) > 0
    first, last = np.zeros((2, matrix.shape[0]), int)
    first[filled] = matrix.indices[matrix.indptr[:-1][filled]]
    last[filled] = matrix.indices[matrix.indptr[1:][filled] - 1]
    order = np.argsort(first, kind="stable")
    turn = np.empty_like(first)
    turn[order] = np.arange(first.size) - np.searchsorted(first[order], first[order])
    width = int((last - first).max()) + 1
    return (
        (first, turn, width) if width <= MOST_BANDS and turn.max() < _MOST_ROWS_A_COLUMN else None
    )


class Banded(Solve):
    """QR by Givens rotations, in time linear in the size of x.

    Cholesky would square the condition number, which a long smooth trend cannot afford.
    """

    def __init__(self, matrix: Entries, first: np.ndarray, turn: np.ndarray, width: int) -> None:
        size, listed = matrix.shape[1], matrix.tocoo()
        self.normals = size
        self.rows = np.zeros((size, turn.max() + 1), int)
        self.rows[first, turn] = np.arange(first.size)
        self.used = np.zeros(self.rows.shape)
        self.used[first, turn] = 1
        self.entries = np.zeros((*self.rows.shape, width))
        self.entries[first[listed.row], turn[listed.row], listed.col - first[listed.row]] = (
            listed.data
        )

    def draw(self, s: jax.Array, t: jax.Array, noise: jax.Array) -> _Draw:
        width, chains = self.entries.shape[2], s.shape[1]
        entries = jnp.broadcast_to(self.entries[..., None], (*self.entries.shape, chains))
        augmented = jnp.concatenate([entries, t[self.rows][:, :, None]], axis=2)
        augmented *= (s[self.rows] * self.used[..., None])[:, :, None]

        def eliminate(window: jax.Array, rows: jax.Array) -> tuple[jax.Array, Tree]:
            """Rotate the rows that start at a column into the triangle, then let its top row go."""
            triangle, leftover = list(window), jnp.zeros(chains)
            for row in rows:
                for k, pivot in enumerate(triangle):
                    length = jnp.sqrt(pivot[k] ** 2 + row[k] ** 2)
                    cos = jnp.where(length > 0, pivot[k] / length, 1)
                    sin = jnp.where(length > 0, row[k] / length, 0)
                    triangle[k], row = cos * pivot + sin * row, cos * row - sin * pivot
                leftover += row[-1] ** 2
            rest = jnp.stack([*triangle[1:], jnp.zeros_like(triangle[0])])
            shifted = [rest[:, 1:-1], jnp.zeros((width, 1, chains)), rest[:, -1:]]
            return jnp.concatenate(shifted, axis=1), (triangle[0], leftover)

        def substitute(later: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
            x = row[-1] - (row[1:-1] * later).sum(0)
            return jnp.concatenate([x[None], later])[: width - 1], x

        _, (factor, leftover) = jax.lax.scan(
            eliminate, jnp.zeros((width, width + 1, chains)), augmented
        )
        cost = (jnp.log(factor[:, 0]) + leftover / 2).sum(0)
        unit = factor.at[:, -1].add(noise) / factor[:, :1]
        return jax.lax.scan(substitute, jnp.zeros((width - 1, chains)), unit, reverse=True)[1], cost


class _Split(Solve):
    """Rows with one entry only add to a diagonal; the others are held dense."""

    def __init__(self, matrix: Entries) -> None:
        entries = np.diff(matrix.indptr)
        self.single, self.others = np.flatnonzero(entries == 1), np.flatnonzero(entries != 1)
        self.columns, self.values = matrix[self.single].indices, matrix[self.single].data
        self.dense = matrix[self.others].toarray()
        self.normals = matrix.shape[1]

    def draw(self, s: jax.Array, t: jax.Array, noise: jax.Array) -> _Draw:
        return each_chain(self._one_chain, self.dense.size + self.normals, s, t, noise)

    def operations(self) -> float:
        return 2.0 * self.dense.size * min(self.dense.shape)

    def _one_chain(self, s: jax.Array, t: jax.Array, noise: jax.Array) -> _Draw:
        size, scale = self.dense.shape[1], s[self.single]
        slope, level = scale * self.values, scale * t[self.single]
        precision = jax.ops.segment_sum(slope**2, self.columns, size)
        centre = jax.ops.segment_sum(slope * level, self.columns, size)
        centre /= jnp.where(precision > 0, precision, 1)
        residual = s[self.others] * (t[self.others] - self.dense @ centre)
        shift, cost = self._around(precision, s[self.others], residual, noise)
        return centre + shift, cost + ((slope * centre[self.columns] - level) ** 2).sum() / 2

    @abstractmethod
    def _around(self, precision: Array, s: Array, residual: Array, noise: Array) -> _Draw:
        """Draw and cost for exp(-(precision . x^2 + |s * (dense @ x) - residual|^2) / 2)."""


class Tall(_Split):
    """Cholesky of the d-by-d precision."""

    def _around(self, precision: Array, s: Array, residual: Array, noise: Array) -> _Draw:
        scaled = self.dense.T * s
        root = jax.lax.linalg.cholesky(
            scaled @ scaled.T + jnp.diag(precision), symmetrize_input=False
        )
        half = solve_triangular(root, scaled @ residual, lower=True)
        both = jnp.stack([half, half + noise], axis=1)
        mean, draw = solve_triangular(root, both, lower=True, trans="T").T
        least = precision @ mean**2 + ((mean @ scaled - residual) ** 2).sum()
        return draw, jnp.log(jnp.diag(root)).sum() + least / 2


class Wide(_Split):
    """An n-by-n solve for fewer rows than columns, after Bhattacharya, Chakraborty and Mallick."""

    def __init__(self, matrix: Entries) -> None:
        super().__init__(matrix)
        self.normals += self.others.size
        self.transposed = self.dense.T.copy()

    def _around(self, precision: Array, s: Array, residual: Array, noise: Array) -> _Draw:
        prior = noise[: precision.size] / jnp.sqrt(precision)
        inner = s[:, None] * ((self.dense / precision) @ self.transposed) * s + jnp.eye(s.size)
        root = jax.lax.linalg.cholesky(inner, symmetrize_input=False)
        missed = residual - s * (self.dense @ prior) - noise[precision.size :]
        plain, half = solve_triangular(root, jnp.stack([residual, missed], axis=1), lower=True).T
        pull = self.transposed @ (s * solve_triangular(root, half, lower=True, trans="T"))
        cost = jnp.log(jnp.diag(root)).sum() + (jnp.log(precision).sum() + plain @ plain) / 2
        return prior + pull / precision, cost
