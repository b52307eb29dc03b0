"""Group effects and smooths: blocks of coefficients with one Gaussian prior of unknown scale."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

from cusps.data.columns import Levels
from cusps.data.expression import Expression
from cusps.data.formula import Grouped, Smoothed
from cusps.types import Entries

Columns = Mapping[str, pd.Series]
_MOST_KNOTS, _MOST_CURVES = 30, 50


class Effect(ABC):
    """Its coefficients, one for each of `labels`, are `basis` times independent ones.

    Those have a size that is comparable with the response's, and `unit` takes their scale to the
    effect's own.
    """

    name: str
    labels: list[str]
    basis: Entries
    unit = 1.0
    is_smooth = False

    @abstractmethod
    def matrix(self, columns: Columns, rows: int) -> tuple[Entries, np.ndarray]:
        """A sparse design; and what multiplies an effect that the fit never saw, in each row."""


class _Codes:
    """Numbers for the combinations of some columns' values, and -1 for any other."""

    def __init__(self, columns: list[pd.Series]) -> None:
        self._columns = columns
        self.known = pd.MultiIndex.from_arrays(columns).unique().sort_values()
        self.labels = [":".join(map(str, key)) for key in self.known]

    def __call__(self, columns: list[pd.Series]) -> np.ndarray:
        same = []
        for new, fitted in zip(columns, self._columns, strict=True):
            if not new.equals(fitted):
                levels, (codes, values) = Levels(fitted), pd.factorize(new)
                new = pd.Series([levels.find(value) for value in values], dtype=object).take(codes)
            same.append(new)
        return self.known.get_indexer(pd.MultiIndex.from_arrays(same))


class GroupEffect(Effect):
    def __init__(self, written: Grouped, columns: Columns, rows: int) -> None:
        self._written, groups = written, ":".join(written.groups)
        self.name = f"{':'.join(factor.label for factor in written.slope) or 1} | {groups}"
        self._codes = _Codes([columns[name] for name in written.groups])
        self.labels = self._codes.labels
        if len(self.labels) == 1:
            raise ValueError(f"({self.name}) needs several groups, but {groups} has only one level")
        if len(self.labels) == rows:
            raise ValueError(
                f"{groups} has a level for every row, so ({self.name}) is the same as the noise"
            )
        slope = self._slope(columns, rows)
        self._centre = slope.mean() * bool(written.slope and written.centred)
        if not (size := math.sqrt(np.mean((slope - self._centre) ** 2))) > 1e-14 * abs(
            self._centre
        ):
            raise ValueError(f"the slope in ({self.name}) is of a column that does not vary")
        self.unit = 1 / size
        self.basis = scipy.sparse.eye_array(len(self.labels), format="csr") * self.unit

    def _slope(self, columns: Columns, rows: int) -> np.ndarray:
        factors = (_numbers(factor, columns, f"({self.name})") for factor in self._written.slope)
        return math.prod(factors, start=np.ones(rows))

    def matrix(self, columns: Columns, rows: int) -> tuple[Entries, np.ndarray]:
        codes, slope = np.full(rows, -1), self._slope(columns, rows) - self._centre
        if columns.keys() >= set(self._written.groups):
            codes = self._codes([columns[name] for name in self._written.groups])
        seen = np.flatnonzero(codes >= 0)
        matrix = scipy.sparse.csr_array(
            (slope[seen], (seen, codes[seen])), (rows, len(self.labels))
        )
        return matrix, slope * (codes < 0)


class Smooth(Effect):
    """Cubic B-splines under O'Sullivan's penalty on the curvature, less their straight line.

    Knots are at quantiles, and beyond the data the curve goes straight on. With `by`, each level
    has a curve, and all share one smoothness.
    """

    is_smooth = True

    def __init__(self, written: Smoothed, columns: Columns, rows: int) -> None:
        self._written, (x, by) = written, written
        self.name = f"s({x.label}, by={by.label})" if by else f"s({x.label})"
        self._x = _numbers(x, columns, self.name)
        if len(values := np.unique(self._x)) < 4:
            raise ValueError(
                f"{self.name} needs four distinct values or more, and has {len(values)}"
            )
        self._low, self._range = values[0], np.ptp(values)
        count = min(max(len(values) // 3, 4), _MOST_KNOTS)
        self._knots = np.quantile((values - self._low) / self._range, np.linspace(0, 1, count))
        knots = np.pad(self._knots, 3, "edge")
        self._splines = scipy.interpolate.BSpline(knots, np.eye(count + 2), 3)
        curves = [""]
        if by:
            value = by.evaluate(columns)
            if not by.label.startswith("C(") and pd.Series(value).dtype.kind != "O":
                raise ValueError(f"in {self.name}, by must be a category: write by=C({by.label})")
            self._codes = _Codes([self._by(columns)])
            if len(curves := [f"{label} " for label in self._codes.labels]) > _MOST_CURVES:
                raise ValueError(f"{self.name} has over {_MOST_CURVES} curves; use group effects")
        self.labels = [f"{curve}{i}" for curve in curves for i in range(count + 2)]

    def _by(self, columns: Columns) -> pd.Series:
        assert self._written.by
        value = self._written.by.evaluate(columns)
        return pd.Series(getattr(value, "__wrapped__", value))

    def _values(self, x: np.ndarray) -> np.ndarray:
        inside = np.clip(x := (x - self._low) / self._range, 0, 1)
        return self._splines(inside) + (x - inside)[:, None] * self._splines(inside, 1)

    @cached_property
    def basis(self) -> Entries:
        widths = np.diff(self._knots)[:, None]
        nodes = self._knots[:-1, None] + widths * (0.5 + np.array([-1, 1]) / math.sqrt(12))
        root = self._splines(nodes.ravel(), 2) * np.sqrt(widths.repeat(2))[:, None]
        _, sizes, axes = np.linalg.svd(root, full_matrices=False)
        basis = axes[:-2].T / sizes[:-2]
        basis *= np.sign(np.sin(1 + np.arange(len(basis))) @ basis)  # the same on any machine
        some = np.sort(self._x)[:: len(self._x) // 10_000 + 1]
        values, line = self._values(some), np.vander((some - self._low) / self._range, 2)
        # A straight line's coefficients are its values at the means of three knots.
        means = np.convolve(self._splines.t[1:-1], np.ones(3) / 3, "valid")
        basis -= np.vander(means, 2) @ np.linalg.lstsq(line, values @ basis)[0]
        basis /= math.sqrt(((values @ basis) ** 2).sum(1).mean())
        return scipy.sparse.kron(
            scipy.sparse.eye_array(len(self.labels) // len(basis)), basis, "csr"
        )

    def matrix(self, columns: Columns, rows: int) -> tuple[Entries, np.ndarray]:
        found = scipy.sparse.coo_array(self._values(_numbers(self._written.x, columns, self.name)))
        curve = self._codes([self._by(columns)])[found.row] if self._written.by else 0
        places = found.row, found.col + curve * found.shape[1]
        return scipy.sparse.csr_array((found.data, places), (rows, len(self.labels))), np.zeros(
            rows
        )


def _numbers(factor: Expression, columns: Columns, owner: str) -> np.ndarray:
    value = () if factor.categories else factor.evaluate(columns)
    if not np.size(value) or np.ndim(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
        raise ValueError(
            f"in {owner}, {factor.label} must be one column of numbers. For a level of a category, "
            'write I(g == "level")'
        )
    if not np.isfinite(numbers := np.asarray(value, float)).all():
        raise ValueError(f"in {owner}, {factor.label} is not always a finite number")
    return numbers
