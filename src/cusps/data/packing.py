"""A table as a few netCDF variables, however many columns it has.

netCDF restricts names, and takes time quadratic in the number of variables. So the values go in two
blocks, and the names, kinds and levels in one JSON text.
"""

import json

import numpy as np
import pandas as pd
import xarray as xr

from cusps.types import Json


def store_table(table: pd.DataFrame) -> xr.Dataset:
    blocks: dict[str, list[np.ndarray]] = {"floats": [], "integers": []}
    columns = []
    for name, column in table.items():
        values, kind = _packed(column)
        blocks["floats" if kind["type"] == "float" else "integers"].append(values)
        columns.append({"name": name, **kind})
    variables = {
        name: ((f"{name}_column", "row"), np.array(block))
        for name, block in blocks.items()
        if block
    }
    return xr.Dataset(variables, attrs={"columns": json.dumps(columns)})


def read_table(stored: xr.DataTree) -> pd.DataFrame:
    blocks = {name: iter(block.values) for name, block in stored.data_vars.items()}
    kinds = json.loads(stored.attrs["columns"])
    columns = [
        _unpacked(next(blocks["floats" if kind["type"] == "float" else "integers"]), kind)
        for kind in kinds
    ]
    return pd.DataFrame(dict(enumerate(columns))).set_axis([k["name"] for k in kinds], axis=1)


def store_index(index: pd.Index) -> xr.Dataset:
    names = [name if name is None or isinstance(name, int) else str(name) for name in index.names]
    levels = index.to_frame(index=False, name=range(len(names)) if len(names) > 1 else 0)
    return store_table(levels).assign_attrs(names=json.dumps(names))


def read_index(stored: xr.DataTree) -> pd.Index:
    levels = read_table(stored)
    index = pd.MultiIndex.from_frame(levels) if levels.shape[1] > 1 else pd.Index(levels[0])
    return index.set_names(json.loads(stored.attrs["names"]))


def _packed(column: pd.Series) -> tuple[np.ndarray, dict[str, Json]]:
    dtype = column.dtype
    if isinstance(dtype, pd.PeriodDtype):
        return column.array.asi8, {"type": "period", "frequency": column.array.freqstr}
    if isinstance(dtype, pd.DatetimeTZDtype):
        values, kind = _packed(column.dt.tz_convert(None))
        return values, kind | {"zone": getattr(dtype.tz, "key", getattr(dtype.tz, "zone", "UTC"))}
    if dtype.kind == "f":
        return column.to_numpy(float), {"type": "float"}
    if isinstance(dtype, np.dtype) and dtype.kind in "biumM":
        return column.to_numpy().astype(np.int64), {"type": "whole", "dtype": str(dtype)}
    category = column.astype("category").cat
    levels = [v if isinstance(v, int | float) else str(v) for v in category.categories.tolist()]
    form = "category" if isinstance(dtype, pd.CategoricalDtype) else "text"
    return category.codes.to_numpy(np.int64), {"type": form, "levels": levels}


def _unpacked(values: np.ndarray, kind: dict[str, Json]) -> np.ndarray | pd.Index | pd.Categorical:
    if kind["type"] == "float":
        return values
    if kind["type"] == "period":
        return pd.PeriodIndex.from_ordinals(values, freq=kind["frequency"])
    if kind["type"] == "whole":
        values = values.astype(kind["dtype"])
        return (
            pd.DatetimeIndex(values, tz="UTC").tz_convert(kind["zone"])
            if "zone" in kind
            else values
        )
    category = pd.Categorical.from_codes(values, kind["levels"])
    return category if kind["type"] == "category" else np.asarray(category)
