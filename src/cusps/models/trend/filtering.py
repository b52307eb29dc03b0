"""Trend filtering: a curve through a series, with the places where it changes."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Unpack, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from cusps import checks
from cusps.data.columns import Table, as_table, clean_column
from cusps.data.packing import store_table
from cusps.models.fit import ModelDraws, make_trace
from cusps.models.runs import ModelOptions, Outcome, Runs, stacked, unpack
from cusps.models.trend.adaptive import AdaptiveSeries, Layout, sample_all
from cusps.models.trend.fit import SIGNS, TrendFit, regressor_table
from cusps.models.trend.laplace import LaplaceSeries, sample_each
from cusps.models.trend.places import Places, positions_of
from cusps.models.trend.seasons import checked_periods, seasons_of
from cusps.run.result import Result
from cusps.types import Attrs, Coords

_MOST_POINTS = 1_000_000  # whose draws take tens of gigabytes
_MOST_REGRESSORS = 500


def trend_filter(
    y: Table | ArrayLike,
    x: ArrayLike | None = None,
    order: int = 1,
    *,
    period: float | Sequence[float] | None = None,
    regressors: Table | ArrayLike | None = None,
    noise: float | None = None,
    weight: float | None = None,
    monotone: str | None = None,
    **options: Unpack[ModelOptions],
) -> TrendFit:
    """Fit a trend that drifts smoothly but for a few sharp changes, and list changes and outliers.

    Args:
        y: a series, or a table with one a column. NaN is a gap, which the trend spans.
        x: numbers or dates, in any order and spacing; by default y's index. Repeats are replicates.
        order: 0 for a level, 1 for a slope too, 2 for a curvature too. Any of them may jump.
        period: of one or several seasons, in steps of the series: 12 for months in a year.
        regressors: further columns with a row for each of y's, such as holidays.
        noise: its sd, learned if left out.
        weight: makes the noise Gaussian, and the changes in the derivative Laplace of this rate.
        monotone: "increasing" or "decreasing".
        options: passed to `sample`, such as `seed` and `ess`.
    """
    runs = Runs(options)
    if monotone not in SIGNS:
        raise ValueError(f'monotone must be "increasing" or "decreasing", not {monotone!r}')
    if isinstance(order, bool) or order not in (0, 1, 2):
        raise ValueError(f"order must be 0, 1 or 2, not {order!r}")
    noise = None if noise is None else checks.number("noise", noise)
    weight = None if weight is None else checks.number("weight", weight)
    table, several = _table(y, x)
    others = _regressors(regressors, table)
    table, order, sign = table.reset_index(drop=True), int(order), SIGNS[monotone]
    periods = checked_periods(period, places := Places(table["(x)"]))
    problems, advice = dict.fromkeys(table.columns[1:], ""), ""

    def each[M](make: Callable[[pd.Series], M]) -> dict[str, M]:
        """A series that cannot be fitted stops no other."""
        models = {}
        for name in problems:
            try:
                checks.finite_array("the series", (values := table[name]).dropna())
                if (seen := len(set(places.point[values.notna()]))) < order + 3:
                    raise ValueError(
                        f"a trend of order {order} needs {order + 3} values, and there are {seen}"
                    )
                models[name] = make(values)
            except ValueError as error:
                if not several:
                    raise
                problems[name] = str(error)
        return models

    with runs:
        # A sampler needs a target, and a checkpoint of format 1 is of one.
        if weight or runs.options.sampler or runs.of_format_1:
            if periods or len(others.columns):
                raise ValueError("period and regressors do not go with weight or sampler")
            plain = each(lambda y: LaplaceSeries(y, places, order, noise, weight))
            names, outcomes = list(plain), sample_each([*plain.values()], sign, runs)
        else:
            layout = Layout(places, order, seasons_of(periods, places), others.to_numpy(float))
            models = each(lambda y: AdaptiveSeries(y.to_numpy(), layout, noise))
            names, outcomes = list(models), sample_all([*models.values()], sign, runs)
            advice = _advice(models, periods, several)
    traces = _traces(dict(zip(names, outcomes, strict=True)), problems, several, runs)
    given = {"noise": noise, "weight": weight, "monotone": monotone}
    attrs: Attrs = runs.verdict([*traces.values()]) | {"order": order, "several": int(several)}
    attrs |= {name: v for name, v in given.items() if v is not None}
    attrs |= {"periods": json.dumps(periods), "advice": advice}
    trace = _joined(traces, {"regressor": list(others)} if len(others.columns) else {}, attrs)
    trace["constant_data"] = store_table(table)
    if len(others.columns):
        trace["regressors"] = store_table(others)
    verdicts = pd.DataFrame({name: t.attrs for name, t in traces.items()}).T.reindex(list(problems))
    verdicts = verdicts[["ess", "r_hat"]].astype(float).assign(problem=list(problems.values()))
    trace["verdicts"] = xr.Dataset({k: ("name", np.array(v.tolist())) for k, v in verdicts.items()})
    return TrendFit(trace)


def _traces(
    outcomes: dict[str, Outcome], problems: dict[str, str], several: bool, runs: Runs
) -> dict[str, xr.DataTree]:
    """Of the series that ran. The others' causes go into `problems`."""
    traces = {}
    for name, outcome in outcomes.items():
        if several and isinstance(outcome, Exception):
            problems[name] = str(outcome)
            continue
        # Of several series, one warning at the end names all that failed.
        traces[name] = outcome.trace if several and isinstance(outcome, Result) else unpack(outcome)
        problems[name] = "" if traces[name].attrs["converged"] else "not converged"
    failed = [name for name, problem in problems.items() if problem]
    if not traces:
        raise ValueError(f"no series could be fitted. For {failed[-1]!r}: {problems[failed[-1]]}")
    if several and failed:
        message = f"No sound fit for {len(failed)} of {len(problems)} series, such as {failed[0]!r}"
        runs.fail(f"{message}: {problems[failed[0]]}. See `verdicts`.")
    return traces


def _joined(traces: dict[str, xr.DataTree], coords: Coords, attrs: Attrs) -> xr.DataTree:
    fitted, variables = list(traces.values()), ModelDraws()
    for name, draws in fitted[0]["posterior"].data_vars.items():
        axes = ("point",) if name == "trend" else tuple(map(str, draws.dims[2:]))
        variables[str(name)] = ("series", *axes), stacked(fitted, str(name))
    trace = make_trace(variables, {"series": list(traces), **coords}, attrs)
    lengths = [own["posterior"].sizes["draw"] for own in fitted]
    if "changes" in fitted[0]:
        each = [own["changes"].to_dataset() for own in fitted]
        each = [
            own.assign(series=("event", np.full(own.sizes["event"], i)))
            for i, own in enumerate(each)
        ]
        trace["changes"] = xr.concat(each, "event").assign(draws=("run", lengths))
    # They stand for the draws only while those are as they were measured.
    if "monotone" not in attrs and len(set(lengths)) == 1:
        unknown = np.full((trace["posterior"].sizes["point"], 2), np.nan)
        known = [
            np.asarray(own["measures/trend"]) if "measures" in own else unknown for own in fitted
        ]
        trace["measures"] = xr.Dataset({"trend": (("run", "point", "measure"), np.array(known))})
    return trace


def _advice(models: dict[str, AdaptiveSeries], periods: list[float], several: bool) -> str:
    words = []
    for name, model in models.items():
        which = f"Series {name!r}" if several else "The series"
        if model.period and not any(abs(own / model.period - 1) < 0.03 for own in periods):
            wanted = ", ".join(f"{own:g}" for own in sorted([*periods, model.period]))
            words.append(
                f"{which} repeats about every {model.period:g} steps, which the trend now has to "
                f"follow: give period={f'[{wanted}]' if periods else wanted}."
            )
        if model.tame:
            words.append(
                f"{which} has one value in over half of its rows, so the noise was not learned "
                "but set from the differences between neighbours."
            )
    return " ".join(words[:3])


def _regressors(given: Table | ArrayLike | None, table: pd.DataFrame) -> pd.DataFrame:
    """In the order of the table, whose index holds its rows' first places."""
    if given is None:
        return pd.DataFrame(index=range(len(table)))
    found = regressor_table(given, len(table)).iloc[table.index].reset_index(drop=True)
    if len(found.columns) > _MOST_REGRESSORS:
        raise ValueError(f"there can be {_MOST_REGRESSORS} regressors at most")
    if len(flat := found.columns[found.nunique() == 1]):
        raise ValueError(f"regressor {flat[0]!r} is constant, so it cannot be told from the trend")
    return found


def _table(y: Table | ArrayLike, x: ArrayLike | None) -> tuple[pd.DataFrame, bool]:
    """x and the series as columns, sorted by x. The index has the rows' places before that."""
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
    if x.isna().any():
        raise ValueError(f"{label} must give each row its place, but has a missing value")
    columns = {name: clean_column(series[name]).to_numpy() for name in series.columns}
    for name, values in columns.items():
        if values.dtype.kind != "f":
            raise ValueError(f"series {name!r} must hold numbers, not {values[0]!r}")
    return pd.DataFrame({"(x)": x} | columns).sort_values("(x)", kind="stable"), several
