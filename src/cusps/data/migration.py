"""Bring a saved fit up to the present format. No other file knows of earlier ones."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from cusps.data.design import Design
from cusps.data.packing import store_index, store_table
from cusps.types import Json


def migrate(trace: xr.DataTree) -> None:
    """Format 1 had a variable for each column, and kept neither the rows' labels nor a dot's
    columns. Its weights were counts, and its draws were not joint across tau."""
    if trace.attrs["format_version"] > 1:
        return
    added: dict[str, Json] = {
        "quantile regression": {"joint": 0, "remarks": ""},
        "lasso": {"wild_rows": 0},
    }
    trace.attrs |= {"problem": ""} | added.get(trace.attrs["model"], {}) | trace.attrs
    if trace.attrs["model"] == "restoration":
        return
    table = _table(trace["constant_data"].to_dataset()).rename(columns={"(weights)": "(counts)"})
    stored = store_table(table)
    if "formula" in trace.attrs:
        terms = trace["posterior"].coords["term"].values.tolist()
        stored.attrs["dot"] = json.dumps(_dot(trace.attrs["formula"], table, terms))
        trace["row_labels"] = store_index(table.index)
    trace["constant_data"] = stored


def _table(stored: xr.Dataset) -> pd.DataFrame:
    variables, columns = dict(stored.variables), {}
    for number in range(sum(str(key).startswith("column_") for key in variables)):
        variable = variables[f"column_{number}"]
        values = variable.values
        if (levels := variables.get(f"levels_{number}")) is None:
            columns[variable.attrs["name"]] = pd.Series(values)
            continue
        text = pd.Series(pd.Categorical.from_codes(values, levels.values.tolist()))
        columns[variable.attrs["name"]] = (
            text if "in_order" in variable.attrs else pd.Series(np.asarray(text))
        )
    return pd.DataFrame(columns)


def _dot(formula: str, table: pd.DataFrame, terms: list[str]) -> list[str]:
    """Mostly the stored columns in their order; but `log(b) + .` stored b first."""
    own = [name for name in table.columns if name not in ("(counts)", "(clusters)")]
    stored = Design.restore(formula, own, table, table.index)
    if stored.names == terms:
        return stored.formula.dot
    plain = (term if term in table else term.partition("[")[0] for term in terms)
    return [name for name in dict.fromkeys(plain) if name in table]
