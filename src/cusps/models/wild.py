"""Responses that are too far out to have any say in the scale of a robust loss.

Past its bend such a loss is a straight line, so a row pulls on the fit just as hard wherever it
lies on that line. Each wild row is therefore moved in to the edge of the noise.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from cusps.models.check_loss import CheckLoss, typical_size

_MOST_FITTED = 500  # columns; past that, or past half the rows, the median stands in for a fit
_UNLIKELY = 4.0  # Laplace noise passes log(rows) + this many scales in one table of fifty.


@dataclass(frozen=True)
class WildRows:
    """Which `rows` they are, and `y` with those moved in.

    In the Laplace scale's normalising constant all the rows count as `observations`: each wild one
    for as many as it lies scales out, so that it neither raises that scale nor lowers it.
    """

    rows: np.ndarray
    y: np.ndarray
    observations: float


def find_wild(X: np.ndarray, y: np.ndarray, penalties: np.ndarray) -> WildRows:
    count, size = X.shape
    if size > min(count / 2, _MOST_FITTED):
        return replace(wild_about(np.zeros(count), y), observations=count)
    loss = CheckLoss(X, y, np.full(count, 2.0), np.full(count, 0.5))
    b = loss.with_penalty(penalties).minimiser()
    return wild_about(X @ b, y, loss.residuals(b))


def wild_about(fitted: np.ndarray, y: np.ndarray, residuals: np.ndarray | None = None) -> WildRows:
    """`residuals` may be given without their rounding errors."""
    residuals, edge = y - fitted if residuals is None else residuals, math.log(len(y)) + _UNLIKELY
    sizes, scale = np.abs(residuals), typical_size(residuals) / math.log(2)
    for _ in range(20):
        rows = sizes > edge * scale
        scale = float(sizes[~rows & (sizes > 0)].mean()) if scale else 0.0
    moved = np.where(rows, fitted + np.sign(residuals) * edge * scale, y)
    return WildRows(rows, moved, len(y) + (edge - 1) * rows.sum())
