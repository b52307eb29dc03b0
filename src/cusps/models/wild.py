"""Responses that are too far out to have any say in the scale of a robust loss."""

import math
from dataclasses import dataclass

import numpy as np

from cusps.models.check_loss import CheckLoss, typical_size

_MOST_FITTED = 500  # columns; past that, or past half the rows, the median stands in for a fit
_UNLIKELY = 4.0  # Laplace noise passes log(rows) + this many scales in one table of fifty.
_FAR = 1e4  # scales; no fit goes there, so a response beyond counts the same as one there


@dataclass(frozen=True)
class Wild:
    """Which `rows` they are, the Laplace `scale` of the others, and `y` with nothing past _FAR."""

    rows: np.ndarray
    scale: float
    y: np.ndarray


def find_wild(X: np.ndarray, y: np.ndarray, penalties: np.ndarray) -> Wild:
    count, size = X.shape
    fitted, residuals = np.zeros(count), y
    if size <= min(count / 2, _MOST_FITTED):
        loss = CheckLoss(X, y, np.full(count, 2.0), np.full(count, 0.5))
        b = loss.with_penalty(penalties).minimiser()
        fitted, residuals = X @ b, loss.residuals(b)
    sizes, scale = np.abs(residuals), typical_size(residuals) / math.log(2)
    for _ in range(20):
        rows = sizes > (math.log(count) + _UNLIKELY) * scale
        scale = float(sizes[~rows & (sizes > 0)].mean()) if scale else 0.0
    far = sizes > _FAR * scale
    return Wild(rows, scale, np.where(far, fitted + np.sign(residuals) * _FAR * scale, y))
