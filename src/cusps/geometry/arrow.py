"""The Gaussian draw for group effects, in time linear in the rows and in the groups.

Most columns fall into small blocks, and no row touches two of those. The precision is an arrow:
the blocks down its diagonal, and a dense corner for the other columns. Blocks are eliminated first.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.scipy.linalg import solve_triangular

from cusps.geometry.solves import Solve, each_chain
from cusps.types import Entries, Evaluation

_MOST_IN_A_BLOCK, _LEAST_BLOCKS = 6, 12
_FEW = 6  # dense columns, up to which a matrix product is slower than one for each
_DENSE = 0.2  # the share of rows from which a column is cheaper as a dense one


class Arrow(Solve):
    """Each row is held as its `block`, its entries there, its `dense` ones, and its few others."""

    @classmethod
    def of(cls, matrix: Entries, most_corner: int, most_entries: int) -> Self | None:
        """None if the matrix has no such form within these limits."""
        rows, size = matrix.shape
        dense = np.bincount(matrix.indices, minlength=size) > _DENSE * rows
        if (~dense).sum() < _LEAST_BLOCKS or np.diff(matrix.indptr).max() - dense.sum() > 32:
            return None
        labels = _blocks(matrix, dense)
        corner, leaves = int((labels < 0).sum()), int((labels >= 0).sum())
        fits = corner <= most_corner and corner * leaves <= most_entries
        return (
            cls(matrix, labels, dense)
            if fits and leaves >= max(_LEAST_BLOCKS, corner / 4)
            else None
        )

    def __init__(self, matrix: Entries, labels: np.ndarray, dense: np.ndarray) -> None:
        self.normals, leaves = matrix.shape[1], np.flatnonzero(labels >= 0)
        leaves = leaves[np.argsort(labels[leaves], kind="stable")]
        block = labels[leaves]
        turn = np.arange(len(leaves)) - np.searchsorted(block, block)
        self.spare = np.ones((block.max() + 1, turn.max() + 1))  # 1 where a block is short
        self.spare[block, turn] = 0
        listed = matrix[:, leaves].tocoo()
        self.block = np.zeros(matrix.shape[0], np.int32)
        self.block[listed.row] = block[listed.col]
        self.inner = np.zeros((matrix.shape[0], turn.max() + 1))
        self.inner[listed.row, turn[listed.col]] = listed.data
        self.dense = matrix[:, np.flatnonzero(dense)].toarray()
        self.transposed = self.dense.T.copy()
        others = np.flatnonzero((labels < 0) & ~dense)
        few = matrix[:, others].tocsr()
        listed, width = few.tocoo(), np.diff(few.indptr).max()
        self.places = np.zeros((matrix.shape[0], width), np.int32)
        self.entries = np.zeros(self.places.shape)
        slots = listed.row, np.arange(few.nnz) - few.indptr[listed.row]
        self.places[slots], self.entries[slots] = listed.col, listed.data
        # Where each number of x is among the blocks' slots, and then the corner's.
        self.order = np.zeros(self.normals, int)
        self.order[leaves] = block * self.spare.shape[1] + turn
        corner = np.append(others, np.flatnonzero(dense))
        self.order[corner], self.others = self.spare.size + np.arange(len(corner)), others

    def operations(self) -> float:
        corner = self.others.size + self.dense.shape[1]
        return 2.0 * (
            self.dense.size * self.dense.shape[1] + (self.spare.size + corner) * corner**2
        )

    def draw(self, s: jax.Array, t: jax.Array, noise: jax.Array) -> Evaluation:
        numbers = self.dense.size + self.spare.size * (self.others.size + self.dense.shape[1])
        return each_chain(self._one_chain, numbers + self.normals, s, t, noise)

    def _one_chain(self, s: jax.Array, t: jax.Array, noise: jax.Array) -> Evaluation:
        (blocks, width), count = self.spare.shape, self.others.size
        inner, entries = self.inner * s[:, None], self.entries * s[:, None]
        dense = jnp.column_stack([self.dense, t]) * s[:, None]  # t rides along as a last column.
        products = inner[:, :, None] * jnp.hstack([inner, dense])[:, None]
        rows = jax.ops.segment_sum(products, self.block, blocks)
        rows = rows.at[:, :, :width].add(self.spare[:, :, None] * jnp.eye(width))
        lying = jnp.vstack([self.transposed, t]) * s  # XLA multiplies this way round far faster.
        corner = (
            jnp.stack([lying @ row for row in lying]) if len(lying) <= _FEW else lying @ lying.T
        )
        if count:
            links = jnp.zeros((blocks, count, width))
            links = links.at[self.block[:, None], self.places].add(
                entries[..., None] * inner[:, None]
            )
            rows = jnp.concatenate([rows[..., :width], links.swapaxes(1, 2), rows[..., width:]], 2)
            pairs = self.places[:, :, None], self.places[:, None]
            own = jnp.zeros((count, count)).at[pairs].add(entries[:, :, None] * entries[:, None])
            side = (
                jnp.zeros((count, len(corner)))
                .at[self.places]
                .add(entries[..., None] * dense[:, None])
            )
            corner = jnp.block([[own, side], [side.T, corner]])

        factor: list[jax.Array] = []  # The rows of each block's Cholesky factor.
        for k in range(width):
            row = rows[:, k] - sum(above * above[:, k, None] for above in factor)
            factor.append(row / jnp.sqrt(row[:, k, None]))
            corner -= factor[k][:, width:].T @ factor[k][:, width:]
        # Adding 1 keeps the last pivot positive where the fit is perfect.
        root = jax.lax.linalg.cholesky(corner.at[-1, -1].add(1), symmetrize_input=False)
        pivots = jnp.diag(root)
        cost = jnp.log(pivots[:-1]).sum() + pivots[-1] ** 2 / 2
        cost += sum(jnp.log(row[:, k]).sum() for k, row in enumerate(factor))

        noise = jnp.zeros(self.spare.size + len(root) - 1).at[self.order].set(noise)
        shaken = root[-1, :-1] + noise[self.spare.size :]
        shared = solve_triangular(root[:-1, :-1], shaken, lower=True, trans="T")
        x = noise[: self.spare.size].reshape(blocks, width)
        for k, row in reversed(list(enumerate(factor))):
            later = (row[:, k + 1 : width] * x[:, k + 1 :]).sum(1) + row[:, width:-1] @ shared
            x = x.at[:, k].set((x[:, k] + row[:, -1] - later) / row[:, k])
        return jnp.append(x, shared)[self.order], cost


def _blocks(matrix: Entries, dense: np.ndarray) -> np.ndarray:
    """Each column's block, or -1. Those with few neighbours go first. Any outcome is valid."""
    columns = np.flatnonzero(~dense)
    pattern = abs(matrix[:, columns]).sign()
    graph = scipy.sparse.csr_array(pattern.T @ pattern)
    labels, members = np.full(len(columns), -1), dict[int, list[int]]()
    for column in np.argsort(np.diff(graph.indptr), kind="stable").tolist():
        met = set(
            labels[graph.indices[graph.indptr[column] : graph.indptr[column + 1]]].tolist()
        ) - {-1}
        # To join two blocks would let one parent, or one crossed level, swell them all.
        if len(met) > 1 or any(len(members[label]) == _MOST_IN_A_BLOCK for label in met):
            continue
        labels[column] = label = met.pop() if met else len(members)
        members.setdefault(label, []).append(column)
    found = np.full(len(dense), -1)
    found[columns] = labels
    return found
