"""Calibrate the draws of a quantile regression.

The check loss is a working likelihood, so its posterior has the right centre but not the right
spread. The estimator's covariance is H^-1 J H^-1, where H is the curvature of the expected loss and
J the covariance of its score. The draws are mapped linearly to have that covariance.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from cusps.targets.piecewise import smoothed_ramp


@dataclass
class Sandwich:
    """For sum_i weights_i * check(y_i - X_i b). `clusters` numbers each row's cluster from 0."""

    X: np.ndarray
    y: np.ndarray
    tau: float
    weights: np.ndarray
    clusters: np.ndarray | None

    def independent_score(self) -> np.ndarray:
        return self.tau * (1 - self.tau) * self._gram(self.weights)

    def score(self, centre: np.ndarray) -> np.ndarray:
        """J."""
        if self.clusters is None:
            return self.independent_score()
        slopes = self.weights * (self.tau - (self.y < self.X @ centre))
        sums = sparse.csr_array((slopes, (self.clusters, np.arange(len(slopes))))) @ self.X
        return sums.T @ sums * len(sums) / (len(sums) - 1)

    def design_effect(self, centre: np.ndarray) -> float:
        """How many rows are worth one independent row; at least 1."""
        ratio = np.linalg.pinv(self.independent_score(), hermitian=True) @ self.score(centre)
        return max(float(np.trace(ratio)) / len(ratio), 1.0)

    def curvature(self, centre: np.ndarray, covariance: np.ndarray, rows: float) -> np.ndarray:
        """H, from a kernel estimate of the residuals' density at 0, given `rows` independent rows.

        The posterior's own curvature is such an estimate too, but so narrow that it is noisy and
        follows every heap of tied values. Hall and Sheather's bandwidth is added to it.
        """
        residuals, z = self.y - self.X @ centre, ndtri(self.tau)
        density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        share = (1.5 * 1.96**2 * density**2 / (2 * z**2 + 1) / rows) ** (1 / 3)
        share = min(share, 0.9 * self.tau, 0.9 * (1 - self.tau))
        levels = [self.tau - share, self.tau + share]
        low, high = np.quantile(residuals, levels, weights=self.weights, method="inverted_cdf")
        root = np.linalg.cholesky(covariance)
        own = np.concatenate([((block @ root) ** 2).sum(1) for block in self._blocks(self.X)])
        width = np.sqrt(own + (high - low) ** 2 / 12 + 1e-200)
        return self._gram(self.weights * smoothed_ramp(residuals, width)[2])

    def _gram(self, weights: np.ndarray) -> np.ndarray:
        blocks = zip(self._blocks(self.X), self._blocks(weights), strict=True)
        return sum(((x.T * w) @ x for x, w in blocks), np.zeros((self.X.shape[1],) * 2))

    @staticmethod
    def _blocks(rows: np.ndarray) -> list[np.ndarray]:
        return np.array_split(rows, len(rows) // 16384 + 1)


def with_covariance(draws: np.ndarray, covariance: np.ndarray, least: float) -> np.ndarray:
    """Stretch (chain, draw, term) about its mean, in no direction by a factor under `least`."""
    centre = draws.mean((0, 1))
    root = np.linalg.cholesky(covariance_of(draws))
    inverse = np.linalg.inv(root)
    values, vectors = np.linalg.eigh(inverse @ covariance @ inverse.T)
    stretch = root @ (vectors * np.sqrt(np.maximum(values, least**2))) @ vectors.T @ inverse
    return centre + (draws - centre) @ stretch.T


def covariance_of(draws: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(draws.reshape(-1, draws.shape[-1]).T))
