"""The result of `cusps.restore`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from cusps.models.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def axes_of(ndim: int) -> tuple[str, ...]:
    return ("row", "column", "channel")[:ndim]


class ImageFit(Fit):
    """Maps in the image's own units: `mean`, `sd`, `mode`, and `lower` and `upper` of 95%."""

    model = "restoration"

    def __init__(self, trace: xr.DataTree) -> None:
        super().__init__(trace)
        maps = trace.children["summary"].to_dataset()
        self.mean, variance, self.lower, self.upper = (
            maps["x"].sel(statistic=name).values for name in ("mean", "variance", "2.5%", "97.5%")
        )
        self.sd, self.mode = np.sqrt(variance), maps["mode"].values
        self.noise, self.weight = float(trace.attrs["noise"]), float(trace.attrs["weight"])

    @property
    def draws(self) -> np.ndarray:
        """Evenly spaced draws of the whole image, along the first axis."""
        return self._posterior["x"].values.reshape(-1, *self.mean.shape)

    @property
    def title(self) -> str:
        estimated = self.trace.attrs["estimated"]
        note = f" ({estimated} estimated)" if estimated else ""
        size = " x ".join(map(str, self.mean.shape))
        return f"{self.model} of {size}: noise {self.noise:.4g}, weight {self.weight:.4g}{note}"

    @property
    def verdict(self) -> str:
        bias = self.trace.attrs.get("bias")
        return super().verdict + ("" if bias is None else f" Bias: at most {bias:.1%} of the sd.")

    def summary(self) -> pd.DataFrame:
        """The smallest, median and largest pixel of each map."""
        maps = {name: getattr(self, name) for name in ("mean", "mode", "sd", "lower", "upper")}
        table = {name: np.quantile(values, [0, 0.5, 1]) for name, values in maps.items()}
        return pd.DataFrame(table, pd.Index(["smallest", "median", "largest"], name="pixel"))

    def region(self, where: np.ndarray | slice | tuple[slice, ...]) -> pd.DataFrame:
        """The mean over a region and its 95% interval, a row for each channel.

        `where` is a Boolean mask, or slices such as `np.s_[10:20, 40:60]`. The interval takes its
        width from `draws`, and Student's t allows for their being few.
        """
        chosen = np.zeros(self.mean.shape[:2], bool)
        if isinstance(where, np.ndarray) and where.dtype != bool:
            raise ValueError(f"a region's mask must hold True and False, not {where.dtype}")
        try:
            chosen[where] = True
        except IndexError as error:
            raise ValueError(f"the region does not fit the image: {error}") from None
        if not chosen.any():
            raise ValueError(f"the region has no pixel in an image of shape {chosen.shape}")
        mean, draws = np.atleast_1d(self.mean[chosen].mean(0)), self.draws
        sd = np.sqrt(((draws[:, chosen].mean(1) - mean) ** 2).mean(0))
        half = stdtrit(len(draws), 0.975) * sd
        table = {"mean": mean, "sd": sd, "lower": mean - half, "upper": mean + half}
        return pd.DataFrame(table).rename_axis("channel")

    def plot(self) -> "Figure":
        from cusps.report.fits import plot_restoration

        data = np.asarray(self.trace["constant_data/image"])
        pictures = {"data": data, "mean": self.mean, "mode": self.mode}
        return self._stamped(plot_restoration(pictures, self.sd))
