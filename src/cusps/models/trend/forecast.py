"""A trend carried on past its last point, draw by draw."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from cusps.models.trend.places import Places
from cusps.types import Attrs

MOST_SPANS = 100  # times the series' own length


def onwards(
    draws: xr.Dataset, events: pd.DataFrame, places: Places, reach: float, attrs: Attrs
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Distances past the end, up to `reach` -> where each draw's trend is headed, and what chance
    adds to that. Both have shape (distance, draw).

    The drift goes on as before. In each further span as long as the series, every jump of a draw
    comes once more, at any time and with either sign.
    """
    end, drift = _ending(draws, places, attrs)
    orders, random = np.arange(end.shape[1]), np.random.default_rng(0)
    factorials, normal = np.array([math.factorial(k) for k in orders]), random.normal(size=len(end))
    spans = math.ceil(reach / places.span)
    chance = random.random((spans, 2, len(events)))
    times = ((chance[:, 0] + np.arange(spans)[:, None]) * places.span).ravel()
    sizes = (np.sign(chance[:, 1] - 0.5) * events["size"].to_numpy()).ravel()[soon := times < reach]
    owner, derivative = (
        np.tile(events[k].to_numpy(int), spans)[soon] for k in ("draw_number", "derivative")
    )
    entries = sizes / factorials[derivative], (owner, np.arange(len(owner)))
    summed = sparse.csr_array(entries, (len(end), len(owner)))

    def at(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        powers = distances[:, None] ** orders / factorials
        variances = (distances[:, None] * powers**2 / (2 * orders + 1)) @ drift.T**2
        since = distances - times[soon, None]
        jumps = summed @ np.where(since > 0, since ** derivative[:, None], 0)
        return powers @ end.T, np.sqrt(variances) * normal + jumps.T

    return at


def _ending(draws: xr.Dataset, places: Places, attrs: Attrs) -> tuple[np.ndarray, np.ndarray]:
    """The last level and derivatives, and the sd that each gains over a unit of x."""
    if "end" in draws:
        drift = draws["drift"].values.copy()
        drift[:, 0] = np.hypot(drift[:, 0], np.asarray(draws.get("season_drift", 0)))
        return draws["end"].values, drift
    order = int(attrs["order"])  # It is the Laplace model, whose last piece goes on.
    x, last = places.numbers[-order - 1 :], draws["trend"].values[:, -order - 1 :]
    taylor = np.vander(x - x[-1], increasing=True) / [math.factorial(k) for k in range(order + 1)]
    drift = np.zeros(last.shape)
    drift[:, -1] = math.sqrt(2 / places.spacing) / np.asarray(
        draws.get("weight", attrs.get("weight"))
    )
    return np.linalg.solve(taylor, last.T).T, drift
