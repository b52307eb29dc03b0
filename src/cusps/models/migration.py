"""Bring a saved fit up to the present format. No other file knows of earlier ones."""

import json
from typing import Any

import pandas as pd
import xarray as xr

from cusps.models.design import Design
from cusps.models.packing import store_index, store_table


def migrate(trace: xr.DataTree) -> None:
    if trace.attrs["format_version"] == 1 and trace.attrs["model"] != "restoration":
        _from_format_1(trace)


def _from_format_1(trace: xr.DataTree) -> None:
    """It had a variable for each column, and kept neither the rows' labels nor a dot's columns.

    Its weights were counts.
    """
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
        values: Any = variable.values
        if f"levels_{number}" in variables:
            values = pd.Categorical.from_codes(
                values, variables[f"levels_{number}"].values.tolist()
            )
            values = values if "in_order" in variable.attrs else values.astype(object)
        columns[variable.attrs["name"]] = values
    return pd.DataFrame(columns)


def _dot(formula: str, table: pd.DataFrame, terms: list[str]) -> list[str]:
    """Mostly the stored columns in their order; but `log(b) + .` stored b first."""
    own = [name for name in table.columns if name not in ("(counts)", "(clusters)")]
    stored = Design.restore(formula, own, table, table.index)
    if stored.names == terms:
        return stored.formula.dot
    plain = (term if term in table else term.partition("[")[0] for term in terms)
    return [name for name in dict.fromkeys(plain) if name in table]
