"""Read tables as people save them, and write them so that text stays text."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

_HEAD = 200  # lines that are looked at for the layout
_SEPARATORS = "\t;|,"  # On a tie the comma loses, since it may be a decimal mark.


def read(path: Path, mentioned: str = "") -> pd.DataFrame:
    """The table, indexed by row from 1, without its title or its empty rows and columns.

    A column that is `mentioned` only in another letter case takes that spelling.
    """
    suffix = path.suffix.lower()
    if suffix == ".xls":
        raise ValueError(f"{path} is in the old Excel format; save it as xlsx or CSV")
    try:
        if suffix in (".parquet", ".pq"):
            table = pd.read_parquet(path)
            table = table.reset_index(drop=table.index.names == [None])
        else:
            table = _read_excel(path) if suffix in (".xlsx", ".xlsm") else _read_text(path)
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except Exception as error:  # Each reader has its own kinds.
        raise ValueError(f"cannot read {path}: {error}".strip()) from None
    table = table.rename(columns=lambda name: str(name).strip()).reset_index(drop=True)
    table = table.dropna(how="all")
    table = table.loc[
        :, ~(table.columns.str.startswith("Unnamed: ") & table.isna().all().to_numpy())
    ]
    if table.empty:
        raise ValueError(f"{path} has no rows of data")
    if re.match(
        r"\s*(grand |sub)?(totals?|sum|average)\b", str(table.iloc[-1].dropna().iloc[0]), re.I
    ):
        raise ValueError(f"the last row of {path} looks like a total, not data; delete it")
    table.attrs["empty_rows"] = table.index[-1] - table.index[0] >= len(table)
    cases = Counter(table.columns.str.lower())
    respelled = {}
    for name in table.columns:
        spellings = set(re.findall(rf"(?<![\w.]){re.escape(name)}(?![\w.(])", mentioned, re.I))
        if len(spellings) == 1 and cases[name.lower()] == 1:
            respelled[name] = spellings.pop()
    return table.rename(columns=respelled).set_axis(range(1, len(table) + 1))


def _header(rows: Sequence[Sequence[Any]]) -> int:
    """The first row about as full as any. A title has fewer cells; an index column has no name."""
    filled = [sum(bool(str(cell).strip()) for cell in row) for row in rows]
    if not any(filled):
        raise ValueError("it is empty")
    widest = Counter(
        len(row) for row, count in zip(rows, filled, strict=True) if count
    ).most_common(1)
    most = min(max(filled), widest[0][0])
    number = next(n for n, count in enumerate(filled) if count >= max(most - 1, min(most, 2)))
    if (
        filled[number] < most
        and str(rows[number][0]).strip()
        and most in filled[number + 1 : number + 4]
    ):
        # One cell short, and not in the corner: a header only if numbers follow at once.
        following = next(n for n in range(number + 1, len(rows)) if filled[n])
        if not any(re.fullmatch(r"[-+\d.,eE ]*\d", str(cell)) for cell in rows[following]):
            number = following
    names = [str(cell).strip() for cell in rows[number] if str(cell).strip()]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"two columns are named {twice[0]!r}")
    return number


def _read_text(path: Path) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, _HEAD))

    def fit(separator: str) -> int:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
        return max(widths.values(), default=0)

    separator = max(_SEPARATORS, key=fit)
    rows = list(csv.reader(lines, delimiter=separator))
    header = _header(rows)
    cells = [cell.strip() for row in rows[header + 1 :] for cell in row]
    commas = [cell for cell in cells if re.fullmatch(r"[-+]?[\d.]*\d,\d+([eE][-+]?\d+)?", cell)]
    # "1,234" alone could be a thousand, so it stays text and is named later.
    decimal = "," if any(not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", c) for c in commas) else "."
    points = [cell for cell in cells if re.fullmatch(r"[-+]?\d*\.\d+", cell)]
    thousands = all(re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", cell) for cell in points)
    if points and (decimal == "," or (separator == ";" and thousands)):
        raise ValueError(
            f"the point in {points[0]!r} may mark thousands or decimals. Save numbers with one "
            "decimal mark and no thousands separator"
        )
    options: Any = {"sep": separator, "decimal": decimal, "skiprows": header, "index_col": False}
    options["skip_blank_lines"] = False  # In a file of one column they may be gaps.
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # It would drop the extra cells.
        return pd.read_csv(
            path,
            encoding="utf-8-sig",
            skipinitialspace=True,
            low_memory=False,
            **options,
            **_MISSING,
        )


# pandas would also take "None" for missing, which is a common category.
_MISSING: Any = {
    "keep_default_na": False,
    "na_values": ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"],
}


def _read_excel(path: Path) -> pd.DataFrame:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        heads = pd.read_excel(book, None, header=None, nrows=_HEAD, dtype=object)
        sheets = [name for name, head in heads.items() if not head.empty]
        if len(sheets) != 1:
            raise ValueError(f"it must have one sheet with data, but has {sheets}")
        header = _header(heads[sheets[0]].fillna("").to_numpy().tolist())
        return pd.read_excel(book, sheets[0], header=header, **_MISSING)


def dates(column: pd.Series) -> pd.Series:
    """A column of text as dates, unless day and month could be either way round."""
    if column.dtype.kind in "iufM":
        return column
    text, readings = column.astype(str).str.strip().where(column.notna()), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        for options in {"format": "ISO8601"}, {"dayfirst": False}, {"dayfirst": True}:
            read = pd.to_datetime(text, errors="coerce", utc=True, **options)
            if read.notna().equals(text.notna()):
                if "format" in options:
                    return read
                readings.append(read)
    if not readings:
        raise ValueError(f"column {column.name!r} must hold numbers, or dates all spelled one way")
    if not readings[0].equals(readings[-1]):
        value = text[readings[0] != readings[-1]].iloc[0]
        raise ValueError(
            f"the date {value!r} could be day first or month first; write dates as 2024-01-31"
        )
    return readings[0]


def write(table: pd.DataFrame, path: Any) -> None:
    """CSV in which a spreadsheet finds no formula."""

    def inert(value: Any) -> Any:
        return (
            f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
        )

    table.rename(index=inert, columns=inert).to_csv(path)
