"""Trend filtering: a piecewise constant, linear or quadratic curve through a series."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Unpack, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from cusps import checks, terms
from cusps.data.columns import Table, as_table, clean_column
from cusps.data.packing import store_table
from cusps.geometry.frame import DENSE_LIMIT
from cusps.models.fit import ModelDraws, make_trace
from cusps.models.runs import Job, ModelOptions, Outcome, Runs, stacked, unpack
from cusps.models.trend.fit import TrendFit, as_numbers, differences, positions_of
from cusps.run.options import Use
from cusps.run.result import Result
from cusps.terms.target import Target
from cusps.terms.unknown import Weight, unknown
from cusps.tuning.base import Sampler
from cusps.tuning.gibbs import Gibbs

_MOST_POINTS = 1_000_000  # whose draws take tens of gigabytes
_SIGNS = {None: 0, "increasing": 1, "decreasing": -1}


def trend_filter(
    y: Table | ArrayLike,
    x: ArrayLike | None = None,
    order: int = 1,
    *,
    noise: float | None = None,
    weight: float | None = None,
    monotone: str | None = None,
    **options: Unpack[ModelOptions],
) -> TrendFit:
    """Fit U = |trend - y|^2 / (2 noise^2) + weight * sum |changes in the trend's derivative|.

    Args:
        y: a series, or a table with one a column. NaN is a gap, which the trend spans.
        x: numbers or dates, in any order and spacing; by default y's index. Dates count in days.
        order: 0 for steps, 1 for straight pieces, 2 for parabolas: the derivative that changes.
        noise, weight: learned if left out.
        monotone: "increasing" or "decreasing", for up to 1,000 points. A noise or weight that is
            left out is then learned without the constraint, and held at its median.
        options: passed to `sample`, such as `seed` and `ess`.
    """
    runs = Runs(options)
    if monotone not in _SIGNS:
        raise ValueError(f'monotone must be "increasing" or "decreasing", not {monotone!r}')
    if isinstance(order, bool) or order not in (0, 1, 2):
        raise ValueError(f"order must be 0, 1 or 2, not {order!r}")
    noise = None if noise is None else checks.number("noise", noise)
    weight = None if weight is None else checks.number("weight", weight)
    table, several = _table(y, x)
    positions = as_numbers(table["(x)"])

    if monotone and len(table) > DENSE_LIMIT:
        raise ValueError(f"a monotone trend is limited to {DENSE_LIMIT:,} points")

    models, problems = {}, dict.fromkeys(table.columns[1:], "")
    for name in problems:
        try:
            models[name] = _Series(table[name], positions, int(order), noise, weight)
        except ValueError as error:
            if not several:
                raise
            problems[name] = str(error)
    with runs:
        outcomes = _sample(list(models.values()), _SIGNS[monotone], runs)
    traces = {}
    for (name, model), outcome in zip(models.items(), outcomes, strict=True):
        if several and isinstance(outcome, Exception):
            problems[name] = str(outcome)
            continue
        # Of several series, one warning at the end names all that failed.
        traces[name] = model.in_units(
            outcome.trace if several and isinstance(outcome, Result) else unpack(outcome)
        )
        problems[name] = "" if traces[name].attrs["converged"] else "not converged"
    if not traces:
        raise ValueError(f"no series could be fitted. For {name!r}: {problems[name]}")
    if several and (failed := [name for name, problem in problems.items() if problem]):
        message = f"No sound fit for {len(failed)} of {len(problems)} series, such as {failed[0]!r}"
        runs.fail(f"{message}: {problems[failed[0]]}. See `verdicts`.")

    fitted = list(traces.values())
    attrs, learned = runs.verdict(fitted), fitted[0]["posterior"].data_vars.keys() - {"x"}
    variables: ModelDraws = {"trend": (("series", "point"), stacked(fitted, "x"))}
    variables |= {name: (("series",), stacked(fitted, name)) for name in sorted(map(str, learned))}
    given = {"noise": noise, "weight": weight, "monotone": monotone}
    attrs |= {"order": int(order), "several": int(several)}
    attrs |= {name: v for name, v in given.items() if v is not None}
    trace = make_trace(variables, {"series": list(traces)}, attrs)
    trace["constant_data"] = store_table(table)
    verdicts = pd.DataFrame({name: t.attrs for name, t in traces.items()}).T.reindex(list(problems))
    verdicts = verdicts[["ess", "r_hat"]].astype(float).assign(problem=list(problems.values()))
    trace["verdicts"] = xr.Dataset({k: ("name", np.array(v.tolist())) for k, v in verdicts.items()})
    return TrendFit(trace)


def _table(y: Table | ArrayLike, x: ArrayLike | None) -> tuple[pd.DataFrame, bool]:
    """x and the series as columns, sorted by x."""
    if several := isinstance(y, Mapping) or np.ndim(y) == 2:
        series = as_table(cast(Table, y))
    else:
        series = pd.Series(y, name=getattr(y, "name", None) or "y").to_frame()
    series = series.rename(columns=str)
    if not 0 < len(series) <= _MOST_POINTS:
        raise ValueError(
            f"a series needs between 1 and {_MOST_POINTS:,} points, not {len(series):,}"
        )
    label = getattr(series.index if x is None else x, "name", None) or "x"
    x = positions_of(series.index if x is None else x)
    if len(x) != len(series):
        raise ValueError(f"x has {len(x)} values, but y has {len(series)} rows")
    if x.isna().any() or x.duplicated().any():
        found = "a missing value" if x.isna().any() else f"{x[x.duplicated()].iloc[0]} twice"
        raise ValueError(f"{label} must give each row its own place, but has {found}")
    columns = {name: clean_column(series[name]).to_numpy() for name in series.columns}
    for name, values in columns.items():
        if values.dtype.kind != "f":
            raise ValueError(f"series {name!r} must hold numbers, not {values[0]!r}")
    return pd.DataFrame({"(x)": x} | columns).sort_values("(x)", ignore_index=True), several


def _sample(models: list[_Series], sign: int, runs: Runs) -> list[Outcome]:
    def jobs(sign: int, sampler: Sampler | None) -> list[Job]:
        options, use = replace(runs.options, sampler=sampler), Use(stacked=len(models) > 1)
        return [Job(model.target(sign), replace(options, init=model.left), use) for model in models]

    if not sign:
        return runs.many(jobs(0, runs.options.sampler or Gibbs()))
    if any(model.learned for model in models):
        for model, pilot in zip(models, runs.pilots(jobs(0, Gibbs()), ess=200), strict=True):
            model.hold(pilot)
    return runs.many(jobs(sign, runs.options.sampler))


class _Series:
    """Sampling is of what a polynomial leaves, in units of its roughness and the mean spacing."""

    def __init__(
        self, y: pd.Series, x: np.ndarray, order: int, noise: float | None, weight: float | None
    ) -> None:
        self.seen = seen = y.notna().to_numpy()
        if seen.sum() < order + 3:
            raise ValueError(
                f"a trend of order {order} needs {order + 3} values, and there are {seen.sum()}"
            )
        values = checks.finite_array("the series", y[seen])
        self.polynomial = np.polynomial.Polynomial.fit(x[seen], values, order)(x)
        left = np.where(seen, y.to_numpy() - self.polynomial, 0)
        size, spacing = math.sqrt(np.mean(np.diff(left[seen]) ** 2) / 2), np.ptp(x) / (len(x) - 1)
        if size <= 1e-13 * np.abs(values).max() and not noise:
            raise ValueError(
                "the series is constant or an exact polynomial, so there is no noise to model"
            )
        self.size = noise or size
        self.left, self.changes = left / self.size, differences(x / spacing, order)
        self.per_change = spacing**order / self.size
        # Both priors are nearly flat in the logarithm, and stop only where the data cannot tell.
        self.weights: dict[str, Weight | float] = {
            "precision": 1.0 if noise else unknown("precision", shape=0.1, rate=1e-4),
            "rate": weight / self.per_change
            if weight
            else unknown("rate", shape=0.1, rate=0.1 / len(x) ** (order + 1)),
        }
        self.learned = [name for name, own in self.weights.items() if isinstance(own, Weight)]

    def target(self, sign: int) -> Target:
        precision, rate = self.weights.values()
        likelihood = terms.Quadratic(offset=self.left, weight=precision * (1.0 * self.seen))
        target = likelihood + terms.L1(self.changes, weight=rate)
        if not sign:
            return target
        rises = sign * differences(self.left, 0)
        return target + terms.Constraint(rises, lower=-(rises @ self.polynomial) / self.size)

    def hold(self, pilot: xr.DataTree) -> None:
        self.weights |= {name: float(pilot["posterior"][name].median()) for name in self.learned}

    def in_units(self, trace: xr.DataTree) -> xr.DataTree:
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
        trace["posterior"] = posterior.drop_vars(self.learned, errors="ignore")
        return trace
