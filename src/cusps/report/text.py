"""Tables as people read them: few rows, and no digit that the uncertainty does not support."""

import math

import numpy as np
import pandas as pd

_MOST_ROWS, _LEADING_ROWS = 60, 20
_ESTIMATES = "mean", "size", "mode", "sd", "lower", "upper"
_PLACES = "earliest", "latest"  # are shown in full, like the index
_FORMATS = {
    "ess": "{:.0f}",
    "r_hat": "{:.3f}",
    "matters": "{:.2f}",
    "probability": "{:.2f}",
    "p": "{:.2g}",
}


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """As text. Estimates end at the second digit of their row's sd."""
    sds = pd.Series(np.nan, table.index)
    if "upper" in table:
        sds = (table["upper"] - table["lower"]) / 4
    sds = table.get("sd", sds)
    columns = dict[object, list[str]]()
    for name, column in table.items():
        if name in _ESTIMATES:
            columns[name] = list(map(_beside, column, sds, strict=True))
        else:
            form = _FORMATS.get(str(name), "{:.4g}")
            if name in _PLACES or column.dtype.kind not in "fiu":
                form, column = "{}", column.astype(str)
            columns[name] = ["" if pd.isna(value) else form.format(value) for value in column]
    return pd.DataFrame(columns, table.index)


def _beside(value: float, sd: float) -> str:
    if not (math.isfinite(value) and 0 < sd < math.inf):
        return "" if math.isnan(value) else f"{value:.4g}"
    places = 1 - math.floor(math.log10(float(f"{sd:.2g}")))
    value = round(value, places) + 0.0
    if -7 < places < 9 or not value:
        return f"{value:.{max(places, 0) if value or places < 9 else 0}f}"
    return f"{value:.{max(places + math.floor(math.log10(abs(value))), 0)}e}"


def leading(table: pd.DataFrame, most: int, shown: int) -> tuple[pd.DataFrame, str]:
    """All of a short table. Of a long one the rows that say most, and a sentence on the rest."""
    if len(table) <= most:
        return table, ""
    if "term" not in table.index.names:
        return table.head(shown), f"The first {shown} of {len(table):,} rows."
    evidence = table.get("matters", table["mean"].abs() / table["sd"].replace(0, np.inf))
    order = np.argsort(-evidence.fillna(-1).to_numpy(), kind="stable")
    order = np.append(order[:shown], [i for i in order[shown:] if np.isnan(evidence.iloc[i])][:8])
    words = f"The {len(order)} terms with the clearest effects, of {len(table):,}."
    return table.iloc[order.astype(int)], words


def as_text(table: pd.DataFrame) -> str:
    table, words = leading(table, _MOST_ROWS, _LEADING_ROWS)
    return rounded(table).to_string() + (words and f"\n{words} The summary has all.")
