"""Where along a series its points lie."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from cusps import checks
from cusps.data.dates import as_days, read_dates
from cusps.types import Entries

_UNEVEN = 0.15  # of a step; months differ by less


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


class Places:
    """Of sorted rows: their distinct `x`, those as `numbers`, and each row's `point` among them.

    They are `regular` if all lie on a grid, be it with holes. A `step` is that grid's, or else 1.
    """

    def __init__(self, rows: pd.Series) -> None:
        self.numbers, self.first, self.point = np.unique(as_numbers(rows), True, True)
        self.x, gaps = pd.Index(rows.iloc[self.first], name="x"), np.diff(self.numbers)
        self.span = float(np.ptp(self.numbers))
        self.spacing = self.span / max(len(gaps), 1)
        ratios = gaps / np.quantile(gaps, 0.5, method="lower") if len(gaps) else np.ones(1)
        counts = np.maximum(ratios.round(), 1)
        self.regular = bool((np.abs(ratios - counts) < _UNEVEN * np.sqrt(counts)).all())
        self.step = self.span / counts.sum() if self.regular else 1.0
        if self.regular:
            self.regular = bool(np.abs(self._off_grid(self.numbers)).max() < 2 * _UNEVEN)
            self.step = self.step if self.regular else 1.0

    def _off_grid(self, numbers: np.ndarray) -> np.ndarray:
        return ((numbers - self.numbers[0]) / (self.step or 1) + 0.5) % 1 - 0.5

    def steps(self, numbers: np.ndarray) -> np.ndarray:
        """From the first point. What is nearly on the grid is taken to be on it."""
        off = self._off_grid(numbers)
        near = self.regular & (np.abs(off) < 2 * _UNEVEN)
        return (numbers - self.numbers[0]) / self.step - off * near

    def ahead(self, count: int) -> pd.Index:
        """The next so many places, on the grid or at the mean spacing."""
        count, step = checks.count("ahead", count), self.step if self.regular else self.spacing
        if not isinstance(self.x, pd.DatetimeIndex):
            return pd.Index(self.numbers[-1] + step * np.arange(1, count + 1))
        last, months = self.x[-1], round(step / 30.44)
        if self.regular and months and abs(step / 30.44 / months - 1) < 0.02:
            dates = pd.DatetimeIndex(
                [last + pd.DateOffset(months=months * k) for k in range(1, count + 1)]
            )
            return dates + pd.offsets.MonthEnd(0) if self.x.is_month_end.all() else dates
        weekdays = step == 1 and len(self.x) > 14 and (self.x.day_of_week < 5).all()
        unit = "B" if weekdays else pd.Timedelta(days=step).round("ms")
        return pd.date_range(last, periods=count + 1, freq=unit, normalize=False)[1:]
