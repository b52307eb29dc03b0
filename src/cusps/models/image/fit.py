"""The result of `cusps.restore`."""

import itertools
import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from cusps.models.fit import Fit
from cusps.models.image.averages import SIDES, Where, mask_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STATISTICS = ["mean", "variance", "2.5%", "97.5%"]


class ImageFit(Fit):
    """Maps in the image's own units: `best`, `mean`, `sd`, `mode`, and `lower` and `upper` of 95%.

    Of a complex image, `best`, `mean` and `mode` are complex. The other maps are of its magnitude,
    whose own mean is `magnitude`.
    """

    model = "restoration"

    def __init__(self, trace: xr.DataTree) -> None:
        super().__init__(trace)
        maps = self._maps = trace.children["summary"].to_dataset()
        self.mean, self.mode = _plain(maps["x"].sel(statistic="mean")), _plain(maps["mode"])
        self.best = _plain(maps["best"]) if "best" in maps else self.mean
        self._spatial = len({*maps["mode"].dims} - {"channel", "part"})
        size, self.sd, self.lower, self.upper = _spread(maps.get("magnitude", maps["x"]))
        self.magnitude = np.abs(size)
        self.noise, self.weight = float(trace.attrs["noise"]), float(trace.attrs["weight"])

    @property
    def draws(self) -> np.ndarray:
        """Evenly spaced draws of the whole image, along the first axis."""
        return _plain(self._posterior["x"]).reshape(-1, *self.mean.shape)

    @property
    def phase(self) -> np.ndarray:
        """Of the mean, in radians."""
        return np.angle(self.mean)

    @property
    def best_is(self) -> str:
        """What `best` is, in words."""
        weight = self.trace.attrs.get("best_weight", math.nan)
        return "the posterior mean" if math.isnan(weight) else f"the mode at weight {weight:.3g}"

    @property
    def title(self) -> str:
        estimated, size = self.trace.attrs["estimated"], " x ".join(map(str, self.mean.shape))
        noise = "Poisson noise" if math.isnan(self.noise) else f"noise {self.noise:.4g}"
        prior = "your prior" if math.isnan(self.weight) else f"weight {self.weight:.4g}"
        note = f" ({estimated} estimated)" if estimated else ""
        return f"{self.model} of {size}: {noise}, {prior}{note}"

    @property
    def remarks(self) -> list[str]:
        found = [f"The best image is {self.best_is}."]
        if count := self.trace.attrs.get("saturated"):
            found.append(f"{count:,} saturated pixels count as bounds, not as values.")
        return found

    @property
    def verdict(self) -> str:
        bias = self.trace.attrs.get("bias")
        return super().verdict + ("" if bias is None else f" Bias: at most {bias:.1%} of the sd.")

    def summary(self) -> pd.DataFrame:
        """The smallest, median and largest pixel of each map, or of its magnitude if complex."""
        maps = {name: getattr(self, name) for name in ("mean", "mode", "sd", "lower", "upper")}
        table = {name: np.quantile(_real(values), [0, 0.5, 1]) for name, values in maps.items()}
        return pd.DataFrame(table, pd.Index(["smallest", "median", "largest"], name="pixel"))

    def blocks(self, side: int) -> xr.Dataset:
        """Maps `mean`, `sd`, `lower` and `upper` of the means over blocks of 2, 4 or 8 a side."""
        if f"blocks_{side}" not in self._maps:
            raise ValueError(f"side must be one of {SIDES}; a fit in format 1 has no blocks")
        table = self._maps[f"blocks_{side}"]
        dims = [str(dim).removesuffix(f"_blocks_{side}") for dim in table.dims[1:]]
        maps = zip(("mean", "sd", "lower", "upper"), _spread(table), strict=True)
        return xr.Dataset({name: (dims, values) for name, values in maps})

    def region(self, where: Where | str) -> pd.DataFrame:
        """The mean over a region and its 95% interval, a row for each channel.

        `where` is the name of one of the fit's `regions`, and then all the draws count. Or it is a
        Boolean mask, or slices such as `np.s_[10:20, 40:60]`. The interval then takes its width
        from `draws`, and Student's t allows for their being few.
        """
        if isinstance(where, str):
            return _table(*_spread(self._maps["regions"][:, self._number(where)]))
        return _from_few(*self._averaged(where))

    def contrast(self, first: Where | str, second: Where | str) -> pd.DataFrame:
        """The same for the first region's mean less the second's."""
        if isinstance(first, str) and isinstance(second, str):
            i, j = self._number(first), self._number(second)
            pairs = list(itertools.combinations(range(self._maps.sizes["region"]), 2))
            if i == j:
                raise ValueError("a contrast needs two different regions")
            found = _spread(self._maps["contrasts"][:, pairs.index((min(i, j), max(i, j)))])
            return _table(*found) if i < j else _table(-found[0], found[1], -found[3], -found[2])
        if isinstance(first, str) or isinstance(second, str):
            raise TypeError("give both regions by name, or neither")
        (mean, draws), (other, others) = self._averaged(first), self._averaged(second)
        return _from_few(mean - other, draws - others)

    def plot(self) -> "Figure":
        from cusps.report.images import plot_restoration

        data = {"data": self._seen("image")} if self.trace.attrs.get("data_is_picture", 1) else {}
        pictures = data | {"best": self.best, "mean": self.mean}
        shown = {name: _real(self._slice(own)) for name, own in pictures.items()}
        phase = self._slice(self.phase) if np.iscomplexobj(self.mean) else None
        return self._stamped(plot_restoration(shown, self._slice(self.sd), phase))

    def figures(self) -> list[tuple[str, "Figure"]]:
        from cusps.report.images import plot_measurements

        plane = " These are its middle planes." * (self._spatial == 3)
        words = f"Best is {self.best_is}. The sd is that of the posterior about its mean.{plane}"
        if "residual" not in self.trace["constant_data"]:
            return [(words, self.plot())]
        check = (
            "The data, and their gaps from what the mean predicts, in sds. Those should be noise."
        )
        data, residual = (self._slice(self._seen(name)) for name in ("image", "residual"))
        return [(words, self.plot()), (check, plot_measurements(data, residual))]

    def _seen(self, name: str) -> np.ndarray:
        return _plain(self.trace.children["constant_data"].to_dataset()[name])

    def _slice(self, array: np.ndarray) -> np.ndarray:
        return array[len(array) // 2] if self._spatial == 3 and array.ndim > 2 else array

    def _number(self, name: str) -> int:
        names = self._maps["region"].values.tolist() if "region" in self._maps.coords else []
        if name not in names:
            raise ValueError(f"there is no region {name!r}; `restore` was given {names}")
        return names.index(name)

    def _averaged(self, where: Where) -> tuple[np.ndarray, np.ndarray]:
        chosen = mask_of(where, self.mean.shape[: self._spatial])
        mean = self.magnitude if np.iscomplexobj(self.mean) else self.mean
        return mean[chosen].mean(0), _real(self.draws[:, chosen]).mean(1)


def _plain(array: xr.DataArray) -> np.ndarray:
    return array.values @ [1, 1j] if "part" in array.dims else array.values


def _real(values: np.ndarray) -> np.ndarray:
    return np.abs(values) if np.iscomplexobj(values) else values


def _spread(table: xr.DataArray) -> tuple[np.ndarray, ...]:
    mean, variance, lower, upper = table.sel(statistic=_STATISTICS).values
    return mean, np.sqrt(variance), lower, upper


def _from_few(mean: np.ndarray, draws: np.ndarray) -> pd.DataFrame:
    sd = np.sqrt(((draws - mean) ** 2).mean(0))
    half = stdtrit(len(draws), 0.975) * sd
    return _table(mean, sd, mean - half, mean + half)


def _table(*columns: np.ndarray) -> pd.DataFrame:
    named = zip(("mean", "sd", "lower", "upper"), map(np.atleast_1d, columns), strict=True)
    return pd.DataFrame(dict(named)).rename_axis("channel")
