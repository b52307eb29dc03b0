"""How the score of the check loss, sum_i w_i (tau - [y_i < x_i b]) x_i, varies between samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

_BLOCK_ROWS = 16384


@dataclass
class Rows:
    """Each stands for `counts` observations of sampling weight `weights`, whose mean is 1.

    `clusters` numbers each row's cluster from 0.
    """

    X: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    clusters: np.ndarray | None

    @cached_property
    def root(self) -> np.ndarray:
        """Of sum_i counts_i weights_i^2 x_i x_i'."""
        cuts, squares = range(0, len(self.X), _BLOCK_ROWS), self.counts * self.weights**2
        blocks = (slice(cut, cut + _BLOCK_ROWS) for cut in cuts)
        return power(np.sum([(self.X[i].T * squares[i]) @ self.X[i] for i in blocks], 0), 0.5)

    @property
    def plain(self) -> bool:
        """Whether they are independent, and of equal weight."""
        return self.clusters is None and np.ptp(self.weights) < 1e-9

    def sums(self, slopes: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """One row for each independent unit, whose squares add up to the score's covariance."""
        slopes = self.weights * (slopes - np.average(slopes, weights=self.counts * self.weights))
        if self.clusters is None:
            return (np.sqrt(self.counts) * slopes)[:, None] * columns
        places = self.clusters, np.arange(len(slopes))
        sums = sparse.csr_array((self.counts * slopes, places)) @ columns
        return sums * (len(sums) / (len(sums) - self.X.shape[1])) ** 0.5


class Score:
    """At the true quantile it is `root` times something of unit covariance.

    For plain rows that follows from tau. Otherwise it is measured, since weights may depend on the
    response; but never taken to be less than for independent rows, which few clusters may suggest.

    Attributes:
        units: what each cluster or weighted row adds to that something.
        freedom: of the Student law that allows for measuring it.
        effect: how many observations are worth one plain one.
    """

    def __init__(self, rows: Rows, tau: float, residuals: np.ndarray) -> None:
        self.tau, self.root = tau, (tau * (1 - tau)) ** 0.5 * rows.root
        self.effect = np.average(rows.weights**2, weights=rows.counts)
        self.freedom, self.units = np.inf, None
        if rows.plain:
            return
        # Rows on the fit go to the side that has fewer, where they show how clusters go together.
        below, on = (np.average(a, weights=rows.counts) for a in (residuals < 0, residuals == 0))
        slopes = tau - (residuals <= 0 if below + on / 2 < 0.5 else residuals < 0)
        sums = rows.sums(slopes, rows.X) @ power(self.root, -1)
        measured = sums.T @ sums
        self.units, widening = sums @ power(measured, -0.5), power(measured, 0.5, least=1)
        self.root = self.root @ widening
        self.effect *= (widening**2).sum() / len(widening)
        shares = self.units**2  # Satterthwaite's count, in the direction where it is least
        spread = ((shares**2).sum(0) - shares.sum(0) ** 2 / len(shares)).max()
        self.freedom = max(min(2 / max(spread, 1e-300), len(shares) - 1), 3)


def jointly(scores: list[Score], draws: np.ndarray) -> np.ndarray:
    """Give independent draws of unit covariance, (..., tau, term), the scores' correlation."""
    if (units := [score.units for score in scores if score.units is not None]) and len(units) > 1:
        stacked = np.hstack(units)
        flat = draws.reshape(*draws.shape[:-2], -1)
        return (flat @ power(stacked.T @ stacked, 0.5)).reshape(draws.shape)
    taus = np.array([score.tau for score in scores])
    covariance = np.minimum.outer(taus, taus) - np.outer(taus, taus)
    sd = np.sqrt(np.diag(covariance))
    return power(covariance / np.outer(sd, sd), 0.5) @ draws


def power(matrix: np.ndarray, exponent: float, least: float = 0.0) -> np.ndarray:
    """Of a symmetric matrix, whose eigenvalues count as at least `least`, or as zero if tiny."""
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values, least)
    kept = values > 1e-15 * values.max()
    return (vectors[:, kept] * values[kept] ** exponent) @ vectors[:, kept].T
