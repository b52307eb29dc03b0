"""The units in which regressions are sampled."""

import numpy as np

from cusps.models.design import Design


class Standard:
    """Columns centred (beside an intercept) and of unit length, and y centred and of unit size.

    Models sample in these units, so that rescaling a column rescales its answer and no more.
    """

    def __init__(self, design: Design, y: np.ndarray | None, weights: np.ndarray) -> None:
        X, self.intercept = design.X, design.intercept
        centred = self.intercept.any()
        self.means = np.where(self.intercept, 0, weights @ X / weights.sum()) * centred
        constant = (np.ptp(X, axis=0) == 0) & ~self.intercept & centred
        self.means[constant] = X[0, constant]  # exactly, so that rounding is not scaled up
        self.X = X - self.means
        lengths = np.sqrt(np.einsum("i,ij,ij->j", weights, self.X, self.X))
        self.lengths = np.where(lengths > 0, lengths, 1)
        self.X /= self.lengths
        self.shift, self.scale = 0.0, 1.0
        if y is not None:
            if np.ptp(y[weights > 0]) == 0:
                raise ValueError(f"{design.response_name} is constant, so there is nothing to fit")
            self.shift = float(np.median(y)) * centred
            self.scale = float(np.average(np.abs(y - self.shift), weights=weights))
            self.y = (y - self.shift) / self.scale

    def original(self, coefficients: np.ndarray) -> np.ndarray:
        slopes = self.scale * coefficients / self.lengths
        return slopes + self.intercept * (self.shift - slopes @ self.means)[..., None]

    def require_noise(self, weights: np.ndarray) -> None:
        """With no residual the scale has no posterior: it collapses to zero."""
        if np.count_nonzero(weights) > self.X.shape[1] + 1:
            rows = np.flatnonzero(weights)
            rows = rows[:: max(len(rows) // (50 * self.X.shape[1] + 5000), 1)]
            fitted = self.X @ np.linalg.lstsq(self.X[rows], self.y[rows])[0]
            if np.abs(self.y - fitted)[weights > 0].max() < 1e-9:
                raise ValueError(
                    "the response is an exact linear function of the columns, so there is no noise "
                    "to model. Is it among the predictors?"
                )
