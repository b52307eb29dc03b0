"""Read tables as people save them, and write them so that text stays text."""

import csv
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO, cast

import pandas as pd

from cusps.data import layout
from cusps.data.columns import plain_name
from cusps.types import Json

_HEAD = 200  # lines that are looked at for the layout
# pandas would also take "None" for missing, which is a common category.
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
# The columns' names, and what reads the rows given the places of the columns to be kept as typed.
_Opened = tuple[list[str], Callable[[set[int]], pd.DataFrame]]


def read(
    path: Path,
    mentioned: Iterable[str] = (),
    codes: Callable[[list[str]], Collection[str]] = lambda _: (),
) -> pd.DataFrame:
    """The table, indexed by row from 1, without its title or its empty rows and columns.

    A column that is `mentioned` only in another letter case takes that spelling. `codes` says which
    of the columns stay as typed, so that 1.1 is not 1.10.
    """
    suffix = path.suffix.lower()
    if suffix == ".xls":
        raise ValueError(f"{path} is in the old Excel format; save it as xlsx or CSV")
    with _reading(path):
        names, read_rows = _OPENERS.get(suffix, _open_text)(path)
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"two columns are named {twice[0]!r}")
    names = _respelled(names, mentioned)
    typed = set(codes(names))
    with _reading(path):
        table = read_rows({place for place, name in enumerate(names) if name in typed})
        table = table.set_axis(names, axis=1).reset_index(drop=True).dropna(how="all")
    table = table.loc[
        :, ~(table.columns.str.startswith("Unnamed: ") & table.isna().all().to_numpy())
    ]
    if table.empty:
        raise ValueError(f"{path} has no rows of data")
    if layout.ends_in_total(table):
        raise ValueError(f"the last row of {path} looks like a total, not data; delete it")
    table.attrs["empty_rows"] = table.index[-1] - table.index[0] >= len(table)
    return table.set_axis(range(1, len(table) + 1))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except Exception as error:  # Each reader has its own kinds.
        raise ValueError(f"cannot read {path}: {error}".strip()) from None


def _names(cells: Iterable[object]) -> list[str]:
    """A column without a name is called as pandas calls it, so a design knows row names by it."""
    names = [str(cell).strip() for cell in cells]
    taken = set(names)
    for place, name in enumerate(names):
        if not name:
            spare = (f"Unnamed: {place}" + (f".{n}" if n else "") for n in range(len(names)))
            names[place] = next(name for name in spare if name not in taken)
    return names


def _respelled(names: list[str], mentioned: Iterable[str]) -> list[str]:
    spellings = defaultdict(set)
    for name in mentioned:
        spellings[plain_name(name).lower()].add(name)
    keys = [plain_name(name).lower() for name in names]
    cases = Counter(keys)
    return [
        spellings[key].pop() if len(spellings[key]) == 1 == cases[key] else name
        for name, key in zip(names, keys, strict=True)
    ]


def _in_order(column: pd.Series) -> pd.Series:
    """Codes that are all numbers are ordered as numbers: 2 before 10."""
    levels = sorted(column.dropna().astype(str).unique())
    numbers = pd.to_numeric(pd.Series(levels, dtype=str).str.replace(",", "."), errors="coerce")
    if column.dtype.kind != "O" or numbers.hasnans:
        return column
    order = [levels[place] for place in numbers.argsort(kind="stable")]
    return column.map(str, na_action="ignore").astype(pd.CategoricalDtype(order))


def _open_text(path: Path) -> _Opened:
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, _HEAD))
    separator = layout.find_separator(lines)
    rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    header = layout.find_header(rows)
    body = [row for row in rows[header + 1 :] if row]
    cells = rows[header]
    if body and all(len(row) == len(cells) + 1 for row in body) and any(row[-1] for row in body):
        layout.require_row_names(body, separator, quoted=lines[header + 1].startswith('"'))
        cells = ["", *cells]

    def read_rows(typed: set[int]) -> pd.DataFrame:
        values = [c.strip() for row in body for place, c in enumerate(row) if place not in typed]
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # It would drop extra cells.
            table = pd.read_csv(
                path,
                encoding="utf-8-sig",
                sep=separator,
                decimal=layout.find_decimal_mark(values, separator),
                skiprows=header + 1,
                names=range(len(cells)),
                index_col=False,
                dtype=dict.fromkeys(typed, str) or None,
                skip_blank_lines=False,  # In a file of one column they may be gaps.
                skipinitialspace=True,
                low_memory=False,
                na_values=_MISSING,
                keep_default_na=False,
            )
        return _with_codes(table, typed)

    return _names(cells), read_rows


def _with_codes(table: pd.DataFrame, typed: set[int]) -> pd.DataFrame:
    for place in typed:
        table[place] = _in_order(table[place].infer_objects())
    return table


def _open_excel(path: Path) -> _Opened:
    heads = pd.read_excel(
        path, None, header=None, nrows=_HEAD, dtype=object, engine="openpyxl", na_filter=False
    )
    sheets = [name for name, head in heads.items() if not head.empty]
    if len(sheets) != 1:
        raise ValueError(f"it must have one sheet with data, but has {sheets}")
    rows = heads[sheets[0]].to_numpy().tolist()
    header = layout.find_header(rows)

    def read_rows(typed: set[int]) -> pd.DataFrame:
        table = pd.read_excel(
            path,
            sheets[0],
            header=header,
            names=list(range(len(rows[header]))),
            dtype=cast(Json, dict.fromkeys(typed, object)),
            engine="openpyxl",
            na_values=_MISSING,
            keep_default_na=False,
        )
        return _with_codes(table, typed)

    return _names(rows[header]), read_rows


def _open_parquet(path: Path) -> _Opened:
    table = pd.read_parquet(path)
    named = [name for name in table.index.names if name is not None and name not in table]
    table = table.reset_index(named) if named else table
    return _names(table.columns), lambda _: table


_OPENERS = {".parquet": _open_parquet, ".pq": _open_parquet}
_OPENERS |= {".xlsx": _open_excel, ".xlsm": _open_excel}


def write(table: pd.DataFrame, path: Path | TextIO) -> None:
    """CSV in which a spreadsheet finds no formula."""

    def inert(value: Hashable) -> Hashable:
        return (
            f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
        )

    table.rename(index=inert, columns=inert).to_csv(path)
