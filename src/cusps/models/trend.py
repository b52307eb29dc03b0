"""Trend filtering: a piecewise constant, linear or quadratic curve through a series."""

import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from cusps import checks, terms
from cusps.errors import ConvergenceWarning
from cusps.models.design import clean_column
from cusps.models.fit import (
    Fit,
    check_options,
    describe,
    intervals,
    join_runs,
    make_trace,
    read_table,
    store_table,
)
from cusps.run.sample import sample
from cusps.samplers.gibbs import Gibbs
from cusps.targets.unknown import unknown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 1_000_000
_PLOTTED = 12


def trend_filter(
    y: Any,
    x: Any = None,
    order: int = 1,
    *,
    noise: float | None = None,
    weight: float | None = None,
    **options: Any,
) -> "TrendFit":
    """Fit U = |trend - y|^2 / (2 noise^2) + weight * sum |changes in the trend's derivative|.

    Args:
        y: a series, or a table with one a column. NaN is a gap, which the trend spans.
        x: numbers or dates, in any order and spacing; by default y's index. Dates count in days.
        order: 0 for steps, 1 for straight pieces, 2 for parabolas: the derivative that changes.
        noise, weight: learned if left out.
        options: passed to `sample`, such as `seed` and `ess`.
    """
    options = {"sampler": Gibbs()} | check_options(options)
    if isinstance(order, bool) or order not in (0, 1, 2):
        raise ValueError(f"order must be 0, 1 or 2, not {order!r}")
    noise = None if noise is None else checks.number("noise", noise)
    weight = None if weight is None else checks.number("weight", weight)
    table, several = _table(y, x)
    positions = _as_numbers(table["(x)"])

    traces, problems = {}, {}
    for name in table.columns[1:]:
        try:
            with warnings.catch_warnings():
                if several:  # One warning at the end names them all.
                    warnings.simplefilter("ignore", ConvergenceWarning)
                traces[name] = _fit_one(table[name], positions, int(order), noise, weight, options)
            problems[name] = "" if traces[name].attrs["converged"] else "not converged"
        except (ValueError, ArithmeticError) as error:
            if not several:
                raise
            problems[name] = str(error)
    if not traces:
        raise ValueError(f"no series could be fitted. For {name!r}: {problems[name]}")
    runs, attrs = join_runs(list(traces.values()))
    if several and (failed := [name for name, problem in problems.items() if problem]):
        attrs["converged"] = 0
        message = f"No sound fit for {len(failed)} of {len(problems)} series, such as {failed[0]!r}"
        warnings.warn(f"{message}: {problems[failed[0]]}. See `verdicts`.", ConvergenceWarning, 2)

    variables: dict[str, Any] = {
        "trend": (("series", "point"), np.stack([run["x"] for run in runs], 2))
    }
    variables |= {k: (("series",), np.stack([r[k] for r in runs], 2)) for k in runs[0] if k != "x"}
    attrs |= {"order": int(order), "several": int(several)}
    attrs |= {name: v for name, v in {"noise": noise, "weight": weight}.items() if v is not None}
    trace = make_trace(variables, {"series": list(traces)}, attrs)
    trace["constant_data"] = store_table(table)
    verdicts = pd.DataFrame({name: t.attrs for name, t in traces.items()}).T.reindex(list(problems))
    verdicts = verdicts[["ess", "r_hat"]].astype(float).assign(problem=list(problems.values()))
    trace["verdicts"] = xr.Dataset({k: ("name", np.array(v.tolist())) for k, v in verdicts.items()})
    return TrendFit(trace)


def _table(y: Any, x: Any) -> tuple[pd.DataFrame, bool]:
    """x and the series as columns, sorted by x."""
    several = isinstance(y, dict) or np.ndim(y) == 2
    series = (
        pd.DataFrame(y)
        if several
        else pd.Series(y, name=getattr(y, "name", None) or "y").to_frame()
    )
    series = series.rename(columns=str)
    if not 0 < len(series) <= _MOST_POINTS:
        raise ValueError(
            f"a series needs between 1 and {_MOST_POINTS:,} points, not {len(series):,}"
        )
    label = getattr(series.index if x is None else x, "name", None) or "x"
    x = _positions(series.index if x is None else x)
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


def _positions(x: Any) -> pd.Series:
    """Floats, or dates without a time zone."""
    x = pd.Series(x).reset_index(drop=True)
    if isinstance(x.dtype, pd.PeriodDtype):
        x = x.dt.to_timestamp()
    if x.dtype.kind in "iuf":
        return x.astype(float)
    try:
        return pd.to_datetime(x, format="ISO8601", utc=True).dt.tz_localize(None)
    except (TypeError, ValueError):
        raise ValueError(
            f"x must hold numbers or dates such as 2024-01-31, not {x.iloc[0]!r}"
        ) from None


def _as_numbers(x: pd.Series) -> np.ndarray:
    days = (x - pd.Timestamp(0)) / pd.Timedelta(days=1) if x.dtype.kind == "M" else x
    return checks.finite_array("x", days)


def differences(x: np.ndarray, order: int) -> Any:
    """The changes in the derivative of this order, on any spacing (Tibshirani, 2014)."""
    matrix = sparse.eye_array(len(x), format="csr")
    for k in range(order + 1):
        if k:
            matrix = sparse.diags_array(k / (x[k:] - x[:-k])) @ matrix
        matrix = matrix[1:] - matrix[:-1]
    return matrix


def _fit_one(
    series: pd.Series, x: np.ndarray, order: int, noise: Any, weight: Any, options: dict[str, Any]
) -> xr.DataTree:
    seen = series.notna().to_numpy()
    if seen.sum() < order + 3:
        raise ValueError(
            f"a trend of order {order} needs {order + 3} values, and there are {seen.sum()}"
        )
    values = checks.finite_array("the series", series[seen])
    # Sampling is of what a polynomial leaves, in units of its roughness and of the mean spacing.
    polynomial = np.polynomial.Polynomial.fit(x[seen], values, order)(x)
    left = np.where(seen, series.to_numpy() - polynomial, 0)
    size, spacing = math.sqrt(np.mean(np.diff(left[seen]) ** 2) / 2), np.ptp(x) / (len(x) - 1)
    if size <= 1e-13 * np.abs(values).max() and not noise:
        raise ValueError(
            "the series is constant or an exact polynomial, so there is no noise to model"
        )
    size = noise or size
    per_change = spacing**order / size
    # Both priors are nearly flat in the logarithm, and stop only where the data cannot tell.
    precision = 1.0 if noise else unknown("precision", shape=0.1, rate=1e-4)
    rate = (
        weight / per_change
        if weight
        else unknown("rate", shape=0.1, rate=0.1 / len(x) ** (order + 1))
    )
    likelihood = terms.Quadratic(offset=left / size, weight=precision * (1.0 * seen))
    target = likelihood + terms.L1(differences(x / spacing, order), weight=rate)
    trace = sample(target, init=left / size, **options)
    posterior = trace["posterior"].to_dataset()
    draws = posterior["x"].values
    draws *= size
    draws += polynomial
    if not noise:
        posterior["noise"] = size / posterior["precision"] ** 0.5
    if not weight:
        posterior["weight"] = posterior["rate"] * per_change
    trace["posterior"] = posterior.drop_vars(["precision", "rate"], errors="ignore")
    return trace


class TrendFit(Fit):
    """`trace.posterior` has "trend", and "noise" and "weight" where they were learned.

    Tables are indexed by x, or by (series, x) if y was a table.
    """

    model = "trend filter"

    @property
    def title(self) -> str:
        return f"{self.model} of order {self.trace.attrs['order']}"

    @property
    def verdicts(self) -> pd.DataFrame:
        """For each series, whether it converged, or the problem that stopped it."""
        table = self.trace["verdicts"].to_dataset().to_dataframe()
        table.insert(0, "converged", table["problem"] == "")
        return table.set_axis(pd.Index(self._data.columns[1:], name="series"))

    @property
    def verdict(self) -> str:
        failed = self.verdicts.query("not converged")["problem"]
        named = "; ".join(f"{name}: {problem}" for name, problem in failed.head(3).items())
        extra = (
            f" {len(failed)} series failed ({named})."
            if self.trace.attrs["several"] and named
            else ""
        )
        return super().verdict + extra

    def summary(self) -> pd.DataFrame:
        index = pd.Index(self._data["(x)"], name="x")
        return self._each(lambda draws: describe(draws, index))

    def predict(self, data: Any = None) -> pd.DataFrame:
        """The trend and its 95% band at the x given, which must lie within the fitted range.

        Between points it holds its level for order 0, and is otherwise joined by straight lines.
        """
        own = self._data["(x)"]
        new = (
            own if data is None else _positions(np.atleast_1d(data) if np.ndim(data) == 0 else data)
        )
        if (new.dtype.kind == "M") != (own.dtype.kind == "M"):
            raise ValueError(f"x must be like the fitted {own.iloc[0]}, not {new.iloc[0]}")
        x, at = _as_numbers(own), _as_numbers(new)
        if at.min() < x[0] or at.max() > x[-1]:
            raise ValueError(
                f"the trend was fitted from {own.iloc[0]} to {own.iloc[-1]}. To go beyond, add "
                "those x to the data with missing y, and fit again"
            )
        place = np.interp(at, x, np.arange(len(x)))
        left = np.searchsorted(x, at, "right") - 1
        share, right = (
            (place - left) * (self.trace.attrs["order"] > 0),
            np.minimum(left + 1, len(x) - 1),
        )

        def band(draws: np.ndarray) -> pd.DataFrame:
            values = (1 - share) * draws[..., left] + share * draws[..., right]
            table = intervals(values.reshape(-1, len(at)), pd.Index(new, name="x"))
            return table[["mean", "lower", "upper"]]

        return self._each(band)

    def change_probability(self, size: float) -> pd.Series:
        """At each point, the probability of a change larger than `size`; NaN at the very ends.

        The change is in the level for order 0, the slope for 1, and the second derivative for 2.
        """
        size, order, x = checks.number("size", size), self.trace.attrs["order"], self._data["(x)"]
        matrix, first = differences(_as_numbers(x), order), order // 2 + 1

        def probability(draws: np.ndarray) -> pd.Series:
            values = np.full(len(x), np.nan)
            larger = [(np.abs(matrix @ chain.T) > size).mean(1) for chain in draws]
            values[first : first + matrix.shape[0]] = np.mean(larger, axis=0)
            return pd.Series(values, pd.Index(x, name="x"), name="change_probability")

        return self._each(probability)

    def plot(self) -> "Figure":
        """The data, trend and band of the first twelve series."""
        from cusps.report.fits import plot_curves

        data, bands, several = self._data, self.predict(), self.trace.attrs["several"]
        names = self._posterior["series"].values[:_PLOTTED]
        panels = {
            n: (data["(x)"], data[n], {"trend": bands.loc[n] if several else bands}) for n in names
        }
        return plot_curves(panels, "", "")

    @property
    def _data(self) -> pd.DataFrame:
        return read_table(self.trace["constant_data"])

    def _each(self, function: Any) -> Any:
        trend = self._posterior["trend"]
        results = {
            n: function(trend.values[:, :, i])
            for i, n in enumerate(trend["series"].values.tolist())
        }
        return (
            pd.concat(results, names=["series"])
            if self.trace.attrs["several"]
            else results.popitem()[1]
        )

    def _pointwise(self) -> xr.DataArray:
        posterior = self._posterior
        y = self._data[list(posterior["series"].values)].to_numpy().T
        noise = np.asarray(posterior.get("noise", self.trace.attrs.get("noise")))[..., None]
        values = -(((y - posterior["trend"].values) / noise) ** 2) / 2 - np.log(
            noise * (2 * np.pi) ** 0.5
        )
        return xr.DataArray(values[:, :, ~np.isnan(y)], dims=("chain", "draw", "row"))
