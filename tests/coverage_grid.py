"""Simulated tables whose true quantile line, and its estimate's asymptotic sd, are known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

import cusps

NOISES = {
    "normal": stats.norm(),
    "t2": stats.t(2),
    "Cauchy": stats.cauchy(),
    "lognormal": stats.lognorm(1),
    "lognormal(0, 2)": stats.lognorm(2),
    "Poisson": stats.poisson(3),
}
SHARED = 0.5  # the correlation, in a cluster, of the normal scores of x and of the noise


@dataclass(frozen=True)
class Cell:
    """y = 1 + 2 x + spread * noise, where the spread is 1, or 0.5 + x if it is `growing`.

    x is uniform on (0, 2), or lognormal for high `leverage`. Clusters have `cluster` rows.
    """

    noise: str
    tau: float
    rows: int
    growing: bool = False
    leverage: bool = False
    cluster: int = 1

    def __str__(self):
        more = ["growing"] * self.growing + ["leverage"] * self.leverage
        more += [f"clusters of {self.cluster}"] * (self.cluster > 1)
        return ", ".join([self.noise, f"tau {self.tau}", f"n {self.rows:,}", *more])

    @property
    def truth(self):
        quantile = NOISES[self.noise].ppf(self.tau)
        return np.array([1, 2]) + quantile * np.array([0.5, 1] if self.growing else [1, 0])

    def table(self, seed, rows=None):
        random, ids = np.random.default_rng(seed), np.arange(rows or self.rows) // self.cluster
        own, shared = random.normal(size=(2, 2, len(ids)))
        scores = (1 - SHARED) ** 0.5 * own + SHARED**0.5 * shared[:, ids]
        x = np.exp(scores[0]) if self.leverage else 2 * stats.norm.cdf(scores[0])
        noise = NOISES[self.noise].ppf(stats.norm.cdf(scores[1]))
        return pd.DataFrame({"x": x, "y": 1 + 2 * x + self._spread(x) * noise, "id": ids})

    def intervals(self, seed):
        """Lower and upper ends, for the intercept and the slope."""
        clusters = "id" if self.cluster > 1 else None
        fit = cusps.quantile_regression(
            "y ~ x", self.table(seed), self.tau, clusters=clusters, seed=seed
        )
        draws = fit.trace.posterior["coefficients"].values[:, :, 0]
        return np.quantile(draws, [0.025, 0.975], axis=(0, 1))

    def score(self, intervals):
        """The share of (table, end, term) intervals that hold the truth, for each term; and their
        median width over the asymptotic one."""
        lower, upper = np.moveaxis(np.asarray(intervals), 1, 0)
        held = (lower <= self.truth + 1e-9) & (self.truth - 1e-9 <= upper)
        return held.mean(0), np.nanmedian((upper - lower) / (2 * 1.96 * self._asymptotic_sd()))

    def _spread(self, x):
        return 0.5 + x if self.growing else np.ones_like(x)

    def _asymptotic_sd(self):
        law, x = NOISES[self.noise], self.table(0, 200_000)["x"].to_numpy()
        if not hasattr(law.dist, "pdf"):
            return np.ones(2)
        X, z = np.column_stack([np.ones_like(x), x]), stats.norm.ppf(self.tau)
        bread = np.linalg.inv(law.pdf(law.ppf(self.tau)) * (X.T / self._spread(x)) @ X)
        both = stats.multivariate_normal(cov=[[1, SHARED], [SHARED, 1]]).cdf([z, z]) - self.tau**2
        sums = X.reshape(-1, self.cluster, 2).sum(1)
        meat = self.tau * (1 - self.tau) * X.T @ X + both * (sums.T @ sums - X.T @ X)
        return np.sqrt(np.diag(bread @ meat @ bread) * len(x) / self.rows)
