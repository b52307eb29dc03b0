"""The file of a saved fit: netCDF, which holds its whole trace."""

from collections.abc import Collection
from pathlib import Path

import xarray as xr

from cusps.data.migration import migrate
from cusps.files import replacing

FORMAT_VERSION = 2


def write_fit(trace: xr.DataTree, path: Path) -> None:
    with replacing(path) as partial:
        trace.to_netcdf(partial, engine="h5netcdf")


def read_fit(path: Path, models: Collection[str]) -> xr.DataTree:
    """In the present format. It must be of one of these models."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        # Under its own lock, xarray would reuse an open handle of an earlier file at this path.
        with xr.open_datatree(path, engine="h5netcdf", lock=False) as stored:
            trace = stored.load()
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} is cut off, or is not a saved fit: {error}") from None
    found = trace.attrs.get("format_version")
    if found is None or "posterior" not in trace or "constant_data" not in trace:
        raise ValueError(f"{path} is netCDF, but not a fit saved by cusps")
    if found > FORMAT_VERSION or trace.attrs["model"] not in models:
        raise ValueError(f"{path} was saved by a later cusps (format {found}); upgrade to open it")
    migrate(trace)
    return trace
