"""The trend with Gaussian noise and Laplace changes of one rate, for which there is a target."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from cusps import terms
from cusps.geometry.frame import DENSE_LIMIT
from cusps.models.runs import Job, Outcome, Runs
from cusps.models.trend.places import Places, differences
from cusps.run.options import Use
from cusps.run.result import Result
from cusps.terms.target import Target
from cusps.terms.unknown import Weight, unknown
from cusps.tuning.base import Sampler
from cusps.tuning.gibbs import Gibbs

NO_NOISE = "the series is constant or an exact polynomial, so there is no noise to model"


def sample_each(models: list[LaplaceSeries], sign: int, runs: Runs) -> list[Outcome]:
    """Each run's posterior has "trend", and "noise" and "weight" where they are learned."""
    if sign and len(models[0].left) > DENSE_LIMIT:
        raise ValueError(f"with `weight`, a monotone trend is limited to {DENSE_LIMIT:,} points")

    def jobs(sign: int, sampler: Sampler | None) -> list[Job]:
        options, use = replace(runs.options, sampler=sampler), Use(stacked=len(models) > 1)
        return [Job(model.target(sign), replace(options, init=model.left), use) for model in models]

    if sign and any(model.learned for model in models):
        for model, pilot in zip(models, runs.pilots(jobs(0, Gibbs()), ess=200), strict=True):
            model.hold(pilot)
    outcomes = runs.many(jobs(sign, runs.options.sampler or (None if sign else Gibbs())))
    for model, outcome in zip(models, outcomes, strict=True):
        if isinstance(outcome, Result):
            model.put_in_units(outcome.trace)
    return outcomes


class LaplaceSeries:
    """Sampling is of what a polynomial leaves, in units of its roughness and the mean spacing."""

    def __init__(
        self, rows: pd.Series, places: Places, order: int, noise: float | None, weight: float | None
    ) -> None:
        x, replicates = places.numbers, rows.groupby(places.point)
        y, self.counts = replicates.mean(), replicates.count().to_numpy()
        values = y[seen := self.counts > 0].to_numpy()
        self.polynomial = np.polynomial.Polynomial.fit(x[seen], values, order)(x)
        left = np.where(seen, y.to_numpy() - self.polynomial, 0)
        size, spacing = math.sqrt(np.mean(np.diff(left[seen]) ** 2) / 2), np.ptp(x) / (len(x) - 1)
        if size <= 1e-13 * np.abs(values).max() and not noise:
            raise ValueError(NO_NOISE)
        self.size = noise or size
        self.left, self.changes = left / self.size, differences(x / spacing, order)
        self.per_change = spacing**order / self.size
        # The spread among replicates tells of the noise alone, and so joins its prior.
        extra, scatter = (
            (self.counts.sum() - seen.sum()) / 2,
            (replicates.var(ddof=0) * self.counts).sum(),
        )
        precision = unknown("precision", shape=0.1 + extra, rate=1e-4 + scatter / self.size**2 / 2)
        # Both priors are nearly flat in the logarithm, and stop only where the data cannot tell.
        self.weights: dict[str, Weight | float] = {
            "precision": 1.0 if noise else precision,
            "rate": weight / self.per_change
            if weight
            else unknown("rate", shape=0.1, rate=0.1 / len(x) ** (order + 1)),
        }
        self.learned = [name for name, own in self.weights.items() if isinstance(own, Weight)]

    def target(self, sign: int) -> Target:
        precision, rate = self.weights.values()
        likelihood = terms.Quadratic(offset=self.left, weight=precision * (1.0 * self.counts))
        target = likelihood + terms.L1(self.changes, weight=rate)
        if not sign:
            return target
        rises = sign * differences(self.left, 0)
        return target + terms.Constraint(rises, lower=-(rises @ self.polynomial) / self.size)

    def hold(self, pilot: xr.DataTree) -> None:
        self.weights |= {name: float(pilot["posterior"][name].median()) for name in self.learned}

    def put_in_units(self, trace: xr.DataTree) -> None:
        posterior = trace["posterior"].to_dataset()
        draws = posterior["x"].values
        draws *= self.size
        draws += self.polynomial
        for name in self.learned:
            value = np.broadcast_to(
                np.asarray(posterior.get(name, self.weights[name])), draws.shape[:2]
            )
            if name == "precision":
                posterior["noise"] = ("chain", "draw"), self.size / value**0.5
            else:
                posterior["weight"] = ("chain", "draw"), value * self.per_change
        trace["posterior"] = posterior.drop_vars(self.learned, errors="ignore").rename(x="trend")
