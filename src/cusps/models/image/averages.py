"""Means over blocks and regions of an image, which are summarised over all of its draws."""

import hashlib
import itertools
import math
from collections.abc import Mapping

import numpy as np
import xarray as xr

from cusps.models.image.measurements import Measurements
from cusps.types import Shape

Where = np.ndarray | slice | tuple[slice, ...]
SIDES = 2, 4, 8
_MOST_REGIONS = 64


def mask_of(where: Where, shape: Shape) -> np.ndarray:
    chosen = np.zeros(shape, bool)
    if isinstance(where, np.ndarray) and where.dtype != bool:
        raise ValueError(f"a region's mask must hold True and False, not {where.dtype}")
    try:
        chosen[where] = True
    except IndexError as error:
        raise ValueError(f"the region does not fit the image: {error}") from None
    if not chosen.any():
        raise ValueError(f"the region has no pixel in an image of shape {chosen.shape}")
    return chosen


class Averages:
    """A block at the far edge has the pixels that are left. A complex image's are of magnitudes."""

    def __init__(self, data: Measurements, regions: Mapping[str, Where]) -> None:
        if len(regions) > _MOST_REGIONS:
            raise ValueError(f"{len(regions):,} regions are past the limit of {_MOST_REGIONS}")
        self._data = data
        self._grid = tuple(own.stop - own.start for own in data.inside[: data.spatial])
        self._masks = {str(name): mask_of(own, self._grid) for name, own in regions.items()}

    @property
    def mark(self) -> str:
        masks = b"".join(np.packbits(mask).tobytes() for mask in self._masks.values())
        return f"{list(self._masks)}, {hashlib.sha256(masks).hexdigest()[:8]}"

    def __call__(self, x: np.ndarray) -> np.ndarray:
        found = self._each(x.reshape(-1, x.shape[-1])).values()
        return np.hstack([own.reshape(len(own), -1) for own in found]).reshape(*x.shape[:-1], -1)

    def dataset(self, table: np.ndarray) -> xr.Dataset:
        """From one row for each statistic."""
        data, found = self._data, {}
        axes = [axis for axis in data.axes if axis != "part"]
        for name, like in self._each(np.zeros((1, math.prod(data.shape)))).items():
            own, table = np.split(table, [like.size], axis=1)
            spatial = [f"{axis}_{name}" for axis in axes[: data.spatial]]
            lead = {"magnitude": axes[: data.spatial], "regions": ["region"], "contrasts": ["pair"]}
            dims = ("statistic", *lead.get(name, spatial), *axes[data.spatial :])
            found[name] = dims, own.reshape(len(own), *like.shape[1:])
        return xr.Dataset(found, {"region": list(self._masks)} if self._masks else {})

    def _each(self, x: np.ndarray) -> dict[str, np.ndarray]:
        data, found = self._data, {}
        image = x.reshape(-1, *data.shape)[:, *data.inside]
        if "part" in data.axes:
            image = found["magnitude"] = np.hypot(image[..., 0], image[..., 1])
        sums, counts = image, np.ones((1, *self._grid, *[1] * (image.ndim - 1 - data.spatial)))
        for side in SIDES:
            for axis in range(1, 1 + data.spatial):
                sums, counts = _pairs(sums, axis), _pairs(counts, axis)
            found[f"blocks_{side}"] = sums / counts
        if means := [image[:, mask].mean(1) for mask in self._masks.values()]:
            found["regions"] = np.stack(means, 1)
        if gaps := [a - b for a, b in itertools.combinations(means, 2)]:
            found["contrasts"] = np.stack(gaps, 1)
        return found


def _pairs(array: np.ndarray, axis: int) -> np.ndarray:
    """The sums of neighbours, and an odd last one as it is."""
    moved = array.swapaxes(0, axis)
    sums = moved[::2].copy("K")
    sums[: len(moved) // 2] += moved[1::2]
    return sums.swapaxes(0, axis)
