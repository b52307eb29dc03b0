from itertools import pairwise
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from cusps.terms.target import Part
from cusps.types import Evaluation, Points, Shape, Tree


class Unknowns(NamedTuple):
    """The rows of x in a `Series`, or anything else that is laid out like them."""

    trend: Tree
    end: Tree  # the last point's level and derivatives
    coefficients: Tree  # of the columns
    scales: Tree  # the noise's logarithm, and then for each component what `drift` takes
    log_blocks: Tree  # the scales of the columns' blocks
    log_odds: Tree  # that a point is wild; and that it has a change


def drift(root: Points) -> Points:
    """The sd that a component gains in a step. There is none at all for half of the line, so a
    random walk passes freely between no drift and drifts of any size."""
    return ((root + abs(root)) / 2) ** 4


class Series(Part):
    """Independent series on shared points, each y = trend + columns @ coefficients + noise.

    The noise is Gaussian but for a share of wild points, which is Cauchy. The trend's level and its
    `order` derivatives drift steadily, and at a few points one of them jumps. x has the `Unknowns`
    in its rows and a column a series. The units are about the noise's sd and the points' spacing.

    Only `SeriesGibbs` takes it, as the jumps are not in x and there is no value to give.

    Attributes:
        y: (point, series), with NaN in gaps.
        sds, blocks: each column's prior sd, as a multiple of the series' `reach`; and which of the
            unknown scales multiplies that, as a row of zeros and ones for each.
        noise: for each series, its sd if that is known, or else 0.
        floor: the least noise that there can be, as from rounding.
    """

    static = ("order",)

    def __init__(
        self,
        gaps: np.ndarray,
        y: np.ndarray,
        order: int,
        columns: tuple[np.ndarray, np.ndarray, np.ndarray],
        noise: np.ndarray,
        floor: np.ndarray,
        reach: np.ndarray,
    ) -> None:
        self.gaps, self.order, self.seen, self.y = gaps, order, ~np.isnan(y), np.nan_to_num(y)
        # Nearer to an end, a jump could not be told from a wild point, or would not show at all.
        before, after = self.seen.cumsum(0) - self.seen, self.seen[::-1].cumsum(0)[::-1]
        self.may_jump = (gaps[:, None] > 0) & (before >= 2) & (after >= order + 2)
        self.columns, self.sds, self.blocks = columns
        self.noise, self.floor, self.reach = noise, floor, reach

    @property
    def _lengths(self) -> Unknowns:
        components = self.order + 1
        return Unknowns(len(self.y), components, len(self.sds), 1 + components, len(self.blocks), 2)

    @property
    def implied_shape(self) -> Shape:
        return sum(self._lengths), self.y.shape[1]

    def split(self, x: Points) -> Unknowns:
        """Along the first axis."""
        ends = np.cumsum([0, *self._lengths]).tolist()
        return Unknowns(*(x[start:end] for start, end in pairwise(ends)))

    def identifying(self) -> list[np.ndarray]:
        return [np.array(self.order), *jax.tree.leaves(self)]

    def bind(self, shape: Shape) -> Self:
        return self

    def evaluate(self, x: jax.Array) -> Evaluation:
        return jnp.full(x.shape[1], jnp.nan), jnp.full_like(x, jnp.nan)
