"""`cusps.load`."""

import os
from pathlib import Path
from typing import Any

import xarray as xr

from cusps.models.fit import FORMAT_VERSION
from cusps.models.image_fit import ImageFit
from cusps.models.lasso import LassoFit
from cusps.models.migration import migrate
from cusps.models.quantile import QuantileFit
from cusps.models.trend import TrendFit

_KINDS: dict[str, Any] = {kind.model: kind for kind in (ImageFit, LassoFit, QuantileFit, TrendFit)}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a fit that `save` wrote. No code in the file is run, not even in its formula."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        # Under its own lock, xarray would reuse an open handle of an earlier file at this path.
        with xr.open_datatree(Path(path), engine="h5netcdf", lock=False) as stored:
            trace = stored.load()
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} is cut off, or is not a saved fit: {error}") from None
    found = trace.attrs.get("format_version")
    if found is None or "posterior" not in trace or "constant_data" not in trace:
        raise ValueError(f"{path} is netCDF, but not a fit saved by cusps")
    if found > FORMAT_VERSION or trace.attrs["model"] not in _KINDS:
        raise ValueError(f"{path} was saved by a later cusps (format {found}); upgrade to open it")
    migrate(trace)
    return _KINDS[trace.attrs["model"]](trace)
