"""The units in which regressions are sampled."""

import warnings

import numpy as np

from cusps.data.design import Design
from cusps.errors import DataWarning
from cusps.models.check_loss import typical_size


class StandardUnits:
    """Columns centred (beside an intercept) and of unit length, and y centred and of unit size.

    Models sample in these units, so that rescaling a column rescales its answer and no more.
    """

    def __init__(self, design: Design, weights: np.ndarray) -> None:
        X, self.intercept = design.X, design.intercept
        self.centred, self._response = self.intercept.any(), design.response_name
        self.means = np.where(self.intercept, 0, weights @ X / weights.sum()) * self.centred
        seen = X if weights.all() else X[weights > 0]
        flat = np.ptp(seen, axis=0) <= 1e-14 * np.abs(seen[0])  # up to rounding
        self.constant = flat & ~self.intercept & (self.centred | (seen[0] == 0))
        self.X = X - self.means
        self.X[:, self.constant] = 0
        lengths = np.sqrt(np.einsum("i,ij,ij->j", weights, self.X, self.X))
        self.lengths = np.where(lengths > 0, lengths, 1)
        self.X /= self.lengths
        self.shift, self.scale = 0.0, 1.0

    def centre(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if np.ptp(seen := y[weights > 0]) == 0:
            raise ValueError(
                f"{self._response} is constant at {seen[0]:g}, so there is nothing to fit"
            )
        self.shift = float(np.median(y)) * self.centred
        return y - self.shift

    def measure(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Take the unit of the response from the rows with a weight, and return y in it."""
        y = self.centre(y, weights)
        self.scale = float(np.average(np.abs(y), weights=weights))
        return y / self.scale

    def name_constants(self, design: Design) -> None:
        if self.constant.any():
            names = ", ".join(np.array(design.names)[self.constant][:20])
            message = (
                f"Dropped {self.constant.sum():,} constant columns, whose effect is given as 0"
            )
            warnings.warn(f"{message}: {names}.", DataWarning, stacklevel=3)

    def original(self, coefficients: np.ndarray) -> np.ndarray:
        slopes = np.where(self.constant, 0, self.scale * coefficients / self.lengths)
        return slopes + self.intercept * (self.shift - slopes @ self.means)[..., None]

    def from_original(self, coefficients: np.ndarray) -> np.ndarray:
        level = self.intercept * (coefficients @ self.means - self.shift)[..., None]
        return (coefficients + level) * self.lengths / self.scale

    def require_noise(self, y: np.ndarray, weights: np.ndarray) -> None:
        """With no residual the scale has no posterior: it collapses to zero."""
        if np.count_nonzero(weights) > self.X.shape[1] + 1:
            rows = np.flatnonzero(weights)
            rows = rows[:: max(len(rows) // (50 * self.X.shape[1] + 5000), 1)]
            fitted = self.X @ np.linalg.lstsq(self.X[rows], y[rows])[0]
            if (np.abs(y - fitted) < 1e-9 * (np.abs(y) + typical_size(y)))[weights > 0].all():
                raise ValueError(
                    "the response is an exact linear function of the columns, so there is no noise "
                    "to model. Is it among the predictors?"
                )
