"""The result of `cusps.trend_filter`."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property, reduce
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from cusps import checks
from cusps.data.columns import Table, as_table, clean_column, column_of, name_finder
from cusps.data.packing import read_table
from cusps.models.fit import TableFit, describe, intervals
from cusps.models.trend.changes import list_changes
from cusps.models.trend.forecast import MOST_SPANS, onwards
from cusps.models.trend.places import Places, as_numbers, differences, positions_of
from cusps.models.trend.seasons import Season, seasons_of
from cusps.report.text import as_text
from cusps.samplers.series import WILD
from cusps.types import Attrs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIGNS = {None: 0, "increasing": 1, "decreasing": -1}
_PLOTTED = 12  # series; more panels cannot be read
_OUTLYING = 4.0  # sds of the noise
Draws = Callable[[slice], np.ndarray]  # some rows -> (row, draw)


def regressor_table(given: Table | ArrayLike, rows: int) -> pd.DataFrame:
    """As checked columns of floats."""
    if isinstance(given, Mapping | pd.DataFrame):
        table = as_table(given)
    else:
        values = np.asarray(given)
        names = [getattr(given, "name", None) or "regressor"] if values.ndim == 1 else None
        table = pd.DataFrame(values, columns=names)
    if len(table) != rows:
        raise ValueError(
            f"regressors must have a row for each of the {rows:,} x, not {len(table):,}"
        )
    columns = {str(name): clean_column(table[name]).to_numpy() for name in table.columns}
    for name, values in columns.items():
        if values.dtype.kind != "f" or not np.isfinite(values).all():
            raise ValueError(f"regressor {name!r} must hold a number in every row")
    return pd.DataFrame(columns)


class TrendFit(TableFit):
    """`trace.posterior` has "trend", and "noise" and the regressors' "effects" where there are any.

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
        return super().verdict + extra + f" {self.trace.attrs.get('advice', '')}".rstrip()

    @property
    def remarks(self) -> list[str]:
        if "changes" not in self.trace:
            return []
        lists = {"changes": self.changes(), "outliers": self.outliers()}
        if "effects" in self._posterior:
            lists["effects of the regressors"] = self.effects()
        return [
            f"{name.capitalize()}:\n{as_text(table)}" if len(table) else f"No {name} were found."
            for name, table in lists.items()
        ]

    def summary(self) -> pd.DataFrame:
        """Of the trend alone."""
        trend, known = self._posterior["trend"].values, self.trace.children.get("measures")
        measures = [np.nan] * trend.shape[2] if known is None else np.asarray(known["trend"])
        return self._each(lambda i: describe(trend[:, :, i], self._places.x, measures[i]))

    def changes(self) -> pd.DataFrame:
        """The sharp changes that are likelier than not. Each has its x with a 95% interval, what it
        is a change `of`, its size with a 95% interval, and its probability."""
        if "changes" not in self.trace:
            raise ValueError(
                "Laplace changes have no places; use change_probability, or leave weight out"
            )
        chains, draws = self._posterior.sizes["chain"], np.asarray(self.trace["changes/draws"])
        return self._each(
            lambda i: list_changes(self._events(i), chains * draws[i], self._places.x)
        )

    def outliers(self) -> pd.DataFrame:
        """The values that probably lie over four sds of the noise from the fit."""

        def one(number: int) -> pd.DataFrame:
            draws, y = self._draws(number), self._data[self._names[number]].to_numpy()
            mean = self._mean(draws, self._data["(x)"], self._regressors)
            edge, rows = _OUTLYING * self._noise(draws), []
            for start in range(0, len(y) * bool(np.any(draws.get("wild_share", 1))), 256):
                fitted = mean(some := slice(start, start + 256))
                rows.append([fitted.mean(1), (np.abs(y[some, None] - fitted) > edge).mean(1)])
            expected, chances = np.hstack(rows) if rows else np.zeros((2, len(y)))
            found = {"value": y, "expected": expected, "probability": chances}
            return pd.DataFrame(found, pd.Index(self._data["(x)"], name="x"))[chances > 0.5]

        return self._each(one)

    def effects(self) -> pd.DataFrame:
        """Of one unit of each regressor."""
        if "effects" not in (posterior := self._posterior):
            raise ValueError("this fit has no regressors")
        index = pd.Index(posterior["regressor"].values.tolist(), name="regressor")
        return self._each(lambda i: describe(posterior["effects"].values[:, :, i], index))

    def components(self) -> pd.DataFrame:
        """The trend, each season and the regressors' part in each row: `components()["trend"]`."""

        def one(number: int) -> pd.DataFrame:
            parts = self._parts(self._draws(number), x := self._data["(x)"], self._regressors)
            found = {name: intervals(part, len(x)) for name, part in parts.items()}
            return pd.concat(found, axis=1).set_axis(pd.Index(x, name="x"))

        return self._each(one)

    def ahead(self, count: int) -> pd.Index:
        """The next so many x, for `predict`."""
        return self._places.ahead(count)

    def predict(
        self,
        data: ArrayLike | None = None,
        *,
        regressors: Table | ArrayLike | None = None,
        observation: bool = False,
    ) -> pd.DataFrame:
        """The trend with any seasons and regressors, and its 95% band, at the x given. Past the
        last x it is a forecast. With `observation`, the band is for a new value.

        Between points the trend holds its level for order 0, and is otherwise joined by lines.
        """
        x, others = self._new_rows(data, regressors)

        def one(number: int) -> pd.DataFrame:
            draws = self._draws(number)
            mean, noise = self._mean(draws, x, others), self._noise_draws(draws) * observation
            chance = self._chance(draws, number, as_numbers(x))
            table = intervals(lambda rows: mean(rows) + chance(rows) + noise, len(x))
            if observation or x.max() > self._places.x[-1]:  # Chance adds nothing on average.
                table["mean"] = np.hstack(
                    [mean(slice(i, i + 256)).mean(1) for i in range(0, len(x), 256)]
                )
            return table.set_axis(pd.Index(x, name="x"))

        return self._each(one)

    def change_probability(self, size: float) -> pd.Series:
        """At each point, the probability of a change larger than `size`; NaN at the very ends.

        The change is in the level for order 0, the slope for 1, and the second derivative for 2.
        """
        size, order, places = checks.number("size", size), self.trace.attrs["order"], self._places
        matrix, first = differences(places.numbers, order), order // 2 + 1

        def probability(number: int) -> pd.Series:
            values, draws = (
                np.full(len(places.x), np.nan),
                self._posterior["trend"].values[:, :, number],
            )
            larger = [(np.abs(matrix @ chain.T) > size).mean(1) for chain in draws]
            values[first : first + matrix.shape[0]] = np.mean(larger, axis=0)
            return pd.Series(values, places.x, name="change_probability")

        return self._each(probability)

    def plot(self, *, components: bool = False) -> "Figure":
        """The data and the fit of the first twelve series, with their changes and outliers. With
        `components`, the trend, the seasons and the regressors of the first, one above another."""
        from cusps.report import fits

        def own(table: pd.DataFrame, name: str) -> pd.DataFrame:
            if not self.trace.attrs["several"]:
                return table
            return table[table.index.get_level_values(0) == name].droplevel(0)

        data, names = self._data, self._names[:_PLOTTED]
        if components:
            parts = own(self.components(), names[0])
            bands = {str(part): parts[part] for part in parts.columns.unique(0)}
            return self._stamped(fits.plot_components(bands, names[0]))
        fitted, trends = self.predict(), self.summary() if self._has_columns else None
        panels: dict[str, fits.Panel] = {}
        for name in names:
            curves = {"fit": own(fitted, name)} | (
                {} if trends is None else {"trend": own(trends, name)}
            )
            panels[name] = data["(x)"], data[name].to_numpy(), curves
        figure = fits.plot_curves(panels, "", "")
        if "changes" in self.trace:
            changes, outliers = self.changes(), self.outliers()
            fits.mark_events(figure, [(own(changes, name), own(outliers, name)) for name in names])
        return self._stamped(figure)

    def figures(self) -> list[tuple[str, "Figure"]]:
        whole = (
            "The band shows how well the fit is known. A vertical line is a probable change, with "
            "the 95% interval of its place shaded, and a cross is an outlier."
        )
        apart = (
            "The parts of the fit, which add up to it. A season that swells or fades is drifting."
        )
        return [
            (whole, self.plot()),
            *([(apart, self.plot(components=True))] if self._has_columns else []),
        ]

    @cached_property
    def _data(self) -> pd.DataFrame:
        return read_table(self.trace.children["constant_data"])

    @cached_property
    def _places(self) -> Places:
        return Places(self._data["(x)"])

    @cached_property
    def _seasons(self) -> list[Season]:
        return seasons_of(json.loads(self.trace.attrs.get("periods", "[]")), self._places)

    @cached_property
    def _regressors(self) -> pd.DataFrame | None:
        return read_table(self.trace.children["regressors"]) if "regressors" in self.trace else None

    @property
    def _has_columns(self) -> bool:
        return bool(self._seasons) or self._regressors is not None

    @property
    def _names(self) -> list[str]:
        return self._posterior["series"].values.tolist()

    def _each[T: (pd.DataFrame, pd.Series)](self, function: Callable[[int], T]) -> T:
        results = {name: function(number) for number, name in enumerate(self._names)}
        several = self.trace.attrs["several"]
        return pd.concat(results, names=["series"]) if several else results.popitem()[1]

    def _draws(self, number: int) -> xr.Dataset:
        """Of one series, as if of one chain."""
        own = self._posterior.isel(series=number)
        flat = {
            k: (a.dims[1:], a.values.reshape(-1, *a.shape[2:])) for k, a in own.data_vars.items()
        }
        return xr.Dataset(flat)

    def _events(self, number: int) -> pd.DataFrame:
        names = ["draw_number", "point", "derivative", "size"]
        if "changes" not in self.trace:
            return pd.DataFrame(columns=names, dtype=float)
        stored = self.trace.children["changes"].to_dataset()
        own = stored["series"].values == number
        return pd.DataFrame({name: stored[name].values[own] for name in names})

    def _new_rows(
        self, data: ArrayLike | None, regressors: Table | ArrayLike | None
    ) -> tuple[pd.Series, pd.DataFrame | None]:
        own, fitted, places = self._data["(x)"], self._regressors, self._places
        x = own if fitted is not None else pd.Series(places.x)
        x = x if data is None else positions_of(np.atleast_1d(data) if np.ndim(data) == 0 else data)
        if (x.dtype.kind == "M") != (own.dtype.kind == "M"):
            raise ValueError(f"x must be like the fitted {own.iloc[0]}, not {x.iloc[0]}")
        beyond = (as_numbers(x) - places.numbers[-1]) / places.span
        if beyond.min() < -1 or beyond.max() > MOST_SPANS:
            raise ValueError(
                f"the trend was fitted from {own.iloc[0]} to {own.iloc[-1]}, and goes on for "
                f"{MOST_SPANS} times as long. For earlier x, add them with missing y and fit again"
            )
        if regressors is None and (data is None or fitted is None):
            return x, fitted
        if fitted is None or regressors is None:
            wanted = (
                "has no regressors"
                if fitted is None
                else f"needs regressors={list(fitted)} at each x"
            )
            raise ValueError(f"this fit {wanted}")
        if isinstance(regressors, Mapping | pd.DataFrame):
            table = as_table(regressors)
            find = name_finder(table.columns)
            regressors = {name: column_of(table, find(name)) for name in fitted.columns}
        if len((given := regressor_table(regressors, len(x))).columns) != len(fitted.columns):
            raise ValueError(f"regressors must have the columns {list(fitted)}")
        return x, given

    def _parts(
        self, draws: xr.Dataset, x: pd.Series, others: pd.DataFrame | None
    ) -> dict[str, Draws]:
        """Past the end, the trend is where each draw is headed."""
        places, at, trend = self._places, as_numbers(x), draws["trend"].values
        left = np.searchsorted(places.numbers, at, "right") - 1
        right, beyond = np.minimum(left + 1, len(places.x) - 1), at - places.numbers[-1]
        share = (np.interp(at, places.numbers, np.arange(len(places.x))) - left) * (
            self.trace.attrs["order"] > 0
        )
        future = self._future(draws, self._events(-1), beyond)

        def level(rows: slice) -> np.ndarray:
            found = trend[:, left[rows]].T
            if share[rows].any():
                found = found + share[rows, None] * (trend[:, right[rows]].T - found)
            found = np.ascontiguousarray(found)
            if (later := beyond[rows] > 0).any():
                found[later] = future(beyond[rows][later])[0]
            return found

        def product(columns: np.ndarray, coefficients: np.ndarray) -> Draws:
            return lambda rows: columns[rows] @ coefficients.T

        parts, start = dict[str, Draws](trend=level), 0
        for season in self._seasons:
            waves = draws["waves"].values[:, start : (start := start + len(season.sds))]
            parts[season.name] = product(season.columns(at), waves)
        if others is not None:
            parts["regressors"] = product(others.to_numpy(), draws["effects"].values)
        return parts

    def _mean(self, draws: xr.Dataset, x: pd.Series, others: pd.DataFrame | None) -> Draws:
        parts = self._parts(draws, x, others).values()
        return lambda rows: reduce(np.add, (part(rows) for part in parts))

    def _future(
        self, draws: xr.Dataset, events: pd.DataFrame, beyond: np.ndarray
    ) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """`onwards`, where a monotone trend does not turn back."""
        at = onwards(
            draws, events, self._places, max(beyond.max(), 0), cast(Attrs, self.trace.attrs)
        )
        if not (sign := SIGNS[self.trace.attrs.get("monotone")]):
            return at
        last = draws["trend"].values[:, -1]

        def held(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            headed, chance = at(distances)
            headed, moved = (
                last + sign * np.maximum(sign * (a - last), 0) for a in (headed, headed + chance)
            )
            return headed, moved - headed

        return held

    def _chance(
        self, draws: xr.Dataset, number: int, at: np.ndarray
    ) -> Callable[[slice], np.ndarray | float]:
        """What the future adds to the trend."""
        beyond = np.maximum(at - self._places.numbers[-1], 0)
        future = self._future(draws, self._events(number if beyond.any() else -1), beyond)
        return lambda rows: future(beyond[rows])[1] if beyond[rows].any() else 0.0

    def _noise(self, draws: xr.Dataset) -> np.ndarray:
        return np.asarray(draws.get("noise", self.trace.attrs.get("noise")))

    def _noise_draws(self, draws: xr.Dataset) -> np.ndarray:
        random, count = np.random.default_rng(1), draws.sizes["draw"]
        wild = random.random(count) < np.asarray(draws.get("wild_share", 0))
        unit = np.where(wild, WILD * random.standard_cauchy(count), random.normal(size=count))
        return self._noise(draws) * unit

    def _pointwise(self) -> np.ndarray:
        found = []
        for number, name in enumerate(self._names):
            draws, y = self._draws(number), self._data[name].to_numpy()
            fitted = self._mean(draws, self._data["(x)"], self._regressors)(slice(None))
            noise, share = self._noise(draws), np.asarray(draws.get("wild_share", 0.0))
            squares = ((y[:, None] - fitted)[~np.isnan(y)] / noise) ** 2
            with np.errstate(divide="ignore"):
                wild = np.log(share * WILD / np.pi) - np.log(WILD**2 + squares)
            calm = np.log1p(-share) - squares / 2 - np.log(2 * np.pi) / 2
            found.append(np.logaddexp(wild, calm) - np.log(noise))
        sizes = self._posterior.sizes
        return np.vstack(found).T.reshape(sizes["chain"], sizes["draw"], -1)
