"""The result of `cusps.trend_filter`, and the places along a series."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from cusps import checks
from cusps.data.dates import as_days, read_dates
from cusps.data.packing import read_table
from cusps.models.fit import TableFit, describe, intervals
from cusps.terms.quadratic import Quadratic
from cusps.types import Entries

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOTTED = 12  # series; more panels cannot be read


def positions_of(x: ArrayLike) -> pd.Series:
    """Floats, or dates without a time zone."""
    x = pd.Series(x).reset_index(drop=True).infer_objects()
    if x.dtype.kind in "iufm":
        return as_days(x).astype(float)
    return read_dates(x.rename(str(x.name or "x")))


def as_numbers(x: pd.Series) -> np.ndarray:
    return checks.finite_array("x", as_days(x))


def differences(x: np.ndarray, order: int) -> Entries:
    """The changes in the derivative of this order, on any spacing (Tibshirani, 2014)."""
    matrix = sparse.eye_array(len(x), format="csr")
    for k in range(order + 1):
        if k:
            matrix = sparse.diags_array(k / (x[k:] - x[:-k])) @ matrix
        matrix = matrix[1:] - matrix[:-1]
    return matrix


class TrendFit(TableFit):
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

    def predict(self, data: ArrayLike | None = None) -> pd.DataFrame:
        """The trend and its 95% band at the x given, which must lie within the fitted range.

        Between points it holds its level for order 0, and is otherwise joined by straight lines.
        """
        own = self._data["(x)"]
        new = (
            own
            if data is None
            else positions_of(np.atleast_1d(data) if np.ndim(data) == 0 else data)
        )
        if (new.dtype.kind == "M") != (own.dtype.kind == "M"):
            raise ValueError(f"x must be like the fitted {own.iloc[0]}, not {new.iloc[0]}")
        x, at = as_numbers(own), as_numbers(new)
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
            def between(rows: slice) -> np.ndarray:
                before, after = draws[..., left[rows]], draws[..., right[rows]]
                return np.moveaxis(before + share[rows] * (after - before), 2, 0)

            return intervals(between, len(at)).set_axis(pd.Index(new, name="x"))

        return self._each(band)

    def change_probability(self, size: float) -> pd.Series:
        """At each point, the probability of a change larger than `size`; NaN at the very ends.

        The change is in the level for order 0, the slope for 1, and the second derivative for 2.
        """
        size, order, x = checks.number("size", size), self.trace.attrs["order"], self._data["(x)"]
        matrix, first = differences(as_numbers(x), order), order // 2 + 1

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
            n: (data["(x)"], data[n].to_numpy(), {"trend": bands.loc[n] if several else bands})
            for n in names
        }
        return self._stamped(plot_curves(panels, "", ""))

    @cached_property
    def _data(self) -> pd.DataFrame:
        return read_table(self.trace.children["constant_data"])

    def _each[T: (pd.DataFrame, pd.Series)](self, function: Callable[[np.ndarray], T]) -> T:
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

    def _pointwise(self) -> np.ndarray:
        posterior = self._posterior
        y = self._data[list(posterior["series"].values)].to_numpy().T
        noise = np.asarray(posterior.get("noise", self.trace.attrs.get("noise")))[..., None]
        return Quadratic().log_density(posterior["trend"].values - y, noise)[:, :, ~np.isnan(y)]
