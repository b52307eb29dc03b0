"""What all fits share. A fit is a view of its `trace`, which holds everything that it needs."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from cusps.accuracy.ranks import sorted_quantiles
from cusps.chains.threads import in_parallel
from cusps.data.effects import Effect
from cusps.data.storage import FORMAT_VERSION, write_fit
from cusps.report.text import as_text
from cusps.run.diagnostics import measure
from cusps.types import Attrs, Coords

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLOCK = 64  # quantities at a time
_MOST_NUMBERS = 5 * 10**8  # 4 GB
ModelDraws = dict[str, tuple[tuple[str, ...], np.ndarray]]  # with their axes after chain and draw


class Fit(ABC):
    model: ClassVar[str]

    def __init__(self, trace: xr.DataTree) -> None:
        trace.attrs |= {"model": self.model, "format_version": FORMAT_VERSION}
        trace.attrs.setdefault("cusps_version", version("cusps"))
        self.trace = trace

    @property
    def _posterior(self) -> xr.Dataset:
        return self.trace.children["posterior"].to_dataset()

    @property
    def converged(self) -> bool:
        return bool(self.trace.attrs["converged"])

    @property
    def title(self) -> str:
        return f"{self.model}: {self.trace.attrs['formula']}"

    @property
    def verdict(self) -> str:
        """One line on how far to trust the fit."""
        attrs, word = self.trace.attrs, "Converged" if self.converged else "NOT converged"
        line = f"{word}: ESS {attrs['ess']:,.0f}, R-hat {attrs['r_hat']:.3f} ({attrs['sampler']})."
        return f"{line} {attrs['problem']}" if attrs["problem"] else line

    @property
    def remarks(self) -> list[str]:
        """Paragraphs to be read between the summary and the verdict."""
        return []

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """Means, sds, 95% intervals and diagnostics."""

    @abstractmethod
    def plot(self) -> "Figure": ...

    def figures(self) -> list[tuple[str, "Figure"]]:
        """The plots of a report, each after a sentence on how to read it."""
        return [("", self.plot())]

    def _stamped(self, figure: Figure) -> Figure:
        if not self.converged:
            from cusps.report.fits import stamp

            stamp(figure, "NOT converged: do not trust this plot")
        return figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write netCDF, with the columns used. A failure leaves any old file whole."""
        write_fit(self.trace, Path(path))

    def __repr__(self) -> str:
        return "\n\n".join([self.title, as_text(self.summary()), *self.remarks, self.verdict])


class TableFit(Fit):
    """A fit to the rows of a table."""

    @abstractmethod
    def _pointwise(self) -> np.ndarray:
        """The log-likelihood, as (chain, draw, row)."""

    def _log_density(self) -> np.ndarray:
        """`_pointwise`, on the scale of the data's own response."""
        return self._pointwise()

    def log_likelihood(self) -> xr.DataTree:
        """A copy of `trace` with the pointwise log-likelihood, for ArviZ's `loo` and `compare`."""
        trace = self._trace_for("the pointwise log-likelihood")
        trace["log_likelihood"] = xr.Dataset({"y": (("chain", "draw", "row"), self._log_density())})
        return trace

    def _trace_for(self, what: str) -> xr.DataTree:
        """A copy, if there is room to add a number for each draw and row."""
        posterior, rows = self._posterior, self.trace["constant_data"].sizes["row"]
        numbers = rows * posterior.sizes["chain"] * posterior.sizes["draw"]
        if numbers > _MOST_NUMBERS:
            raise MemoryError(f"{what} would take {8 * numbers / 1e9:.0f} GB")
        return self.trace.copy()


def variable_of(effect: Effect) -> str:
    """In a DataTree a slash would begin a group."""
    return effect.name.replace("/", "\N{DIVISION SIGN}")


def make_trace(variables: ModelDraws, coords: Coords, attrs: Attrs) -> xr.DataTree:
    arrays = {name: (("chain", "draw", *dims), a) for name, (dims, a) in variables.items()}
    chains, draws = next(iter(arrays.values()))[1].shape[:2]
    posterior = xr.Dataset(arrays, {"chain": np.arange(chains), "draw": np.arange(draws), **coords})
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), "posterior": posterior})


def describe(
    draws: np.ndarray, index: pd.Index, measures: np.ndarray | float = np.nan
) -> pd.DataFrame:
    """The summary of each quantity in (chain, draw, ...), whose `measure` may be known."""
    draws = draws.reshape(*draws.shape[:2], -1)
    flat = draws.reshape(-1, draws.shape[2])
    # Two copies in turn are far faster than one that gathers across the whole array.
    table = intervals(lambda rows: flat[:, rows].copy().T.copy(), flat.shape[1], sd=True).set_axis(
        index
    )
    table[["ess", "r_hat"]] = np.nan
    if draws.shape[1] >= 8:
        table[["ess", "r_hat"]] = measure(draws) if np.isnan(measures).any() else measures
        table.loc[table["sd"].to_numpy() == 0, ["ess", "r_hat"]] = np.nan  # of what is fixed
    return table


def intervals(
    draws_of: Callable[[slice], np.ndarray], count: int, sd: bool = False
) -> pd.DataFrame:
    """Means and 95% intervals. `draws_of` makes a new array for some quantities, one a row."""

    def block(start: int) -> np.ndarray:
        values = draws_of(slice(start, start + _BLOCK))
        values = values.reshape(len(values), math.prod(values.shape[1:]))
        values.sort()
        moments = [values.mean(1), values.std(1)] if sd else [values.mean(1)]
        return np.column_stack([*moments, *sorted_quantiles(values, [0.025, 0.975])])

    blocks = in_parallel(block, range(0, max(count, 1), _BLOCK))
    return pd.DataFrame(np.vstack(blocks), columns=["mean", *["sd"] * sd, "lower", "upper"])
