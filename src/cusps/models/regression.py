"""What the fits of a formula share."""

import json
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from cusps.data.columns import Table, conform
from cusps.data.design import Design, Predictors
from cusps.data.packing import read_index, read_table, store_index, store_table
from cusps.models.fit import TableFit, describe, variable_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ENOUGH_DRAWS = 4096  # for an interval
_MOST_PANELS = 12


class Regression(TableFit):
    """`posterior["coefficients"]` multiply the ordinary terms. Each group effect and smooth is a
    variable of its own, and "scales" has their prior sds."""

    def __init__(self, trace: xr.DataTree, design: Design | None = None) -> None:
        super().__init__(trace)
        if design is not None:
            trace.attrs |= {"formula": design.formula.text, "rows_dropped": design.dropped}
            dot = json.dumps(design.formula.dot)
            trace["constant_data"] = store_table(design.table).assign_attrs(dot=dot)
            trace["row_labels"] = store_index(design.index)
            self.design = design
            trace["observed_data"] = xr.Dataset({"y": ("row", self._observed)})

    @cached_property
    def design(self) -> Design:
        stored, labels = (self.trace.children[name] for name in ("constant_data", "row_labels"))
        dot, table = json.loads(stored.attrs["dot"]), read_table(stored)
        design = Design.restore(self.trace.attrs["formula"], dot, table, read_index(labels))
        if design.names != list(self._posterior["term"].values):
            raise ValueError("the formula and data in this fit do not give its terms")
        return design

    @abstractmethod
    def predict(self, data: Table | None = None, *, observation: bool = False) -> pd.DataFrame: ...

    @abstractmethod
    def _bands(self, rows: Predictors) -> dict[str, pd.DataFrame]:
        """The fitted functions with their intervals, by name."""

    @abstractmethod
    def _plot_terms(self) -> Figure: ...

    @abstractmethod
    def _check(self) -> tuple[str, Figure]:
        """A plot of how well the model fits, after a sentence on how to read it."""

    def plot(
        self, x: str | None = None, *, by: str | None = None, at: Mapping[str, object] | None = None
    ) -> "Figure":
        """The fitted curves over the data against the column `x`, with a panel for each value of
        the column `by`. Other columns are as in `at`, or at their median or commonest value, and a
        group is a typical one.

        Without `x` it is that of the first smooth, or the only predictor; or terms are plotted.
        """
        from cusps.report.fits import plot_curves

        design, at = self.design, dict(at or {})
        names, numeric = self._plottable
        if x is None:
            x, own = self._main_columns()
            by = by or (own if own not in at else None)
        if x is None and not (by or at):
            return self._stamped(self._plot_terms())
        if x not in numeric:
            raise ValueError(f"x must be one of the numeric predictors {numeric}, not {x!r}")
        others = design.formula.columns.keys() - {x}
        if stray := ({by or x, *at} - {x}) - others or at.keys() & {x, by}:
            raise ValueError(f"by and at take other columns of the formula, not {stray.pop()!r}")
        table = design.table
        usual = {n: table[n].median() if n in numeric else table[n].mode().iloc[0] for n in names}
        held = {name: value for name, value in (usual | at).items() if name not in (x, by)}
        levels = table[by].drop_duplicates().sort_values().tolist() if by else [None]
        if len(levels) > _MOST_PANELS:
            raise ValueError(f"{by} has {len(levels):,} values, too many for by; pick one with at")
        shown = np.ones(len(table), bool)
        for name, value in at.items():
            if design.is_category(name):
                shown &= table[name] == conform(pd.Series([value]), table[name], category=True)[0]
        panels = {}
        for level in levels:
            own_rows = shown & (table[by] == level) if by else shown
            seen = table[x][own_rows] if own_rows.any() else table[x]
            grid = pd.Index(seen.agg(["min", "max"]).quantile(np.linspace(0, 1, 200)))
            where = held | ({by: level} if by else {})
            rows = design.predictors(pd.DataFrame({x: grid} | where, grid))
            bands = self._bands(rows._replace(unseen=[0 * own for own in rows.unseen]))
            title = ", ".join(
                f"{k} = {v:g}" if isinstance(v, float) else f"{k} = {v}" for k, v in where.items()
            )
            panels[title and f"at {title}"] = table[x][own_rows], self._observed[own_rows], bands
        return self._stamped(plot_curves(panels, x, design.response_name, self.title))

    @property
    def _plottable(self) -> tuple[list[str], list[str]]:
        """The columns that do more than mark groups, and those of them that hold numbers."""
        formula = self.design.formula
        names = [name for name in formula.columns if name not in formula.labels]
        return names, [name for name in names if not self.design.is_category(name)]

    def _main_columns(self) -> tuple[str | None, str | None]:
        """The x and `by` that the formula suggests."""
        for smooth in self.design.formula.smoothed:
            by = smooth.by.columns[0] if smooth.by else None
            few = by and self.design.table[by].nunique() <= _MOST_PANELS
            return smooth.x.columns[0], by if few else None
        names, numeric = self._plottable
        return numeric[0] if len(names) == len(numeric) == 1 else None, None

    def figures(self) -> list[tuple[str, "Figure"]]:
        terms = (
            "Each dot or line is an estimate, with its 95% interval. Where that is clear of zero, "
            "the data support an effect of that sign, given the other terms."
        )
        curves = (
            "Each line is the fit against one column, with the others held fixed. Its band shows "
            "how well the line is known, not how far new rows will scatter."
        )
        x, _ = self._main_columns()
        words, check = self._check()
        return [(curves if x else terms, self.plot()), (words, self._stamped(check))]

    @property
    def _observed(self) -> np.ndarray:
        return self.design.y

    def _trace_for(self, what: str) -> xr.DataTree:
        trace = super()._trace_for(what)
        trace["observed_data"] = xr.Dataset({"y": ("row", self._observed)})  # Older fits lack it.
        return trace

    def _rows(self, data: Table | None) -> Predictors:
        return self.design.fitted if data is None else self.design.predictors(data)

    def _describe(self, posterior: xr.Dataset) -> pd.DataFrame:
        """The ordinary terms, and then the effects' scales."""
        table = describe(
            posterior["coefficients"].values, pd.Index(posterior["term"].values.tolist())
        )
        if "scales" in posterior:
            names = pd.Index([f"sd({name})" for name in posterior["effect"].values])
            table = pd.concat([table, describe(posterior["scales"].values, names)])
        return table.rename_axis("term")

    @property
    def _some_draws(self) -> xr.Dataset:
        """Enough of them, as if of one chain."""
        posterior = self._posterior
        chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
        picked = np.arange(0, chains * draws, max(chains * draws // _ENOUGH_DRAWS, 1))
        chain, draw = (xr.DataArray(a, dims="pick") for a in np.divmod(picked, draws))
        found = posterior.drop_vars(["chain", "draw"]).isel(chain=chain, draw=draw)
        return found.rename(pick="draw")

    def _predictor(self, rows: Predictors, draws: xr.Dataset) -> Callable[..., np.ndarray]:
        """(some rows, some draws) -> their linear predictor. A new group gets a new effect."""

        def columns(name: str) -> np.ndarray:
            return draws[name].values.reshape(-1, draws[name].shape[-1]).T.copy()

        pairs = [(rows.X, columns("coefficients"))]
        pairs += zip(
            rows.effects, (columns(variable_of(e)) for e in self.design.effects), strict=True
        )
        if np.any(rows.unseen):
            scales = columns("scales")
            half = np.random.default_rng(0).normal(size=(len(scales), scales.shape[1] // 2 + 1))
            normal = np.dstack([half, -half]).reshape(len(scales), -1)[:, : scales.shape[1]]
            pairs.append((np.column_stack(rows.unseen), scales * normal))
        return lambda some, which=slice(None): reduce(
            np.add, (a[some] @ b[:, which] for a, b in pairs)
        )

    def _fitted_draws(self, posterior: xr.Dataset) -> np.ndarray:
        """(chain, draw, row)."""
        found = self._predictor(self.design.fitted, posterior)(slice(None))
        return found.T.reshape(posterior.sizes["chain"], posterior.sizes["draw"], -1)

    def _log_density(self) -> np.ndarray:
        values = self._pointwise()
        if "positive" not in self.trace.attrs:  # A class has a probability, which no scale alters.
            values += self.design.log_jacobian
        values *= self._multiplicity
        return values

    @property
    def _multiplicity(self) -> np.ndarray:
        """How many times each row counts in the likelihood."""
        return self.design.weights * self.design.amounts("counts")
