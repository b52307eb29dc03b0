"""What each column of a table is: numbers, dates, a category, or only the names of its rows."""

import difflib
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from datetime import date
from functools import cached_property, partial
from numbers import Number

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cusps.data.dates import as_days, look_like_dates, read_dates
from cusps.errors import DataWarning

_NUMBER_LIKE = r"[-+\u2212(<>$€£ ]*[\d.,' \xa0\u202f]*\d[\d.,]*(e[-+]?\d+)?[)%$€£ ]*"
Table = pd.DataFrame | Mapping[str, ArrayLike]


def as_table(data: Table) -> pd.DataFrame:
    if isinstance(data, dict) and all(map(pd.api.types.is_scalar, data.values())):
        data = pd.DataFrame([data])
    try:
        table = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    except TypeError, ValueError:
        raise TypeError("data must be a DataFrame, or a dict of equally long columns") from None
    return table.rename(columns=str)


def plain_name(name: str) -> str:
    """One spelling for the names that look alike."""
    return unicodedata.normalize("NFKC", name).strip()


def name_finder(available: Iterable[str]) -> Callable[[str], str]:
    """Gives a name as the table spells it, which may be in another Unicode form."""
    spellings = defaultdict(list)
    for name in available:
        spellings[plain_name(name)].append(name)
    return partial(_spelled, spellings)


def _spelled(spellings: dict[str, list[str]], name: str) -> str:
    found = spellings.get(plain_name(name), [])
    return found[0] if len(found) == 1 else name


def require_column(name: str, available: Collection[str]) -> None:
    if name not in available:
        by_case = {column.lower(): column for column in available}
        close = difflib.get_close_matches(name.lower(), by_case, 1)
        hint = f"Did you mean {by_case[close[0]]!r}?" if close else f"It has {list(available)[:20]}"
        raise ValueError(f"the data has no column {name!r}. {hint}")


def column_of(table: pd.DataFrame, name: str) -> pd.Series:
    require_column(name, table.columns)
    if isinstance(column := table[name], pd.DataFrame):
        raise ValueError(f"the data has two columns named {name!r}")
    return column


def without_row_names(
    table: pd.DataFrame, names: list[str], mentioned: Collection[str]
) -> list[str]:
    """Those of `names` that are not the row names or numbers that R or pandas wrote."""
    labels, leading = set(), True
    for name in table.columns:
        unnamed = re.fullmatch(r"Unnamed: \d+(\.\d+)?|\.\.\.\d+", name)
        first = re.fullmatch(r"Unnamed: 0(\.\d+)?|\.\.\.1|__index_level_\d+__|\s*", name)
        if first or (unnamed and leading):
            labels.add(name)
        elif leading and re.fullmatch(r"X(\.\d+)?|index|level_0|row\.?names", name):
            # These are also names that people give, so the values decide.
            if name in names and name not in mentioned and len(names) - len(labels) > 1:
                labels |= _if_row_numbers(column_of(table, name))
        else:
            leading = False
    return [name for name in names if name not in labels]


def _if_row_numbers(column: pd.Series) -> set[str]:
    name = str(column.name)
    if column.dtype.kind not in "iu" or column.hasnans or len(column) < 3:
        return set()
    steps = np.diff(column.to_numpy(int))
    if column.iloc[0] in (0, 1) and (steps == 1).all():
        message = f"Left {name!r} out, since it numbers the rows. To use it, write . + {name}"
        warnings.warn(message, DataWarning, stacklevel=6)
        return {name}
    if (steps > 0).all():
        message = f"{name!r} may number the rows. Write . - {name} if so, and else . + {name}"
        warnings.warn(message, DataWarning, stacklevel=6)
    return set()


def is_missing(column: pd.Series) -> np.ndarray:
    missing = pd.isna(column.array)
    if column.dtype.kind in "biufmM":
        return missing
    return missing | (column.astype(str).str.strip() == "").to_numpy(bool)


def is_time(column: pd.Series) -> bool:
    """Whether a column holds dates or durations, be it as text."""
    if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    if column.dtype.kind in "biuf" or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    return look_like_dates(column.dropna().drop_duplicates().astype(str).str.strip())


def clean_column(column: pd.Series, *, category: bool = False) -> pd.Series:
    """Floats, dates, or text if it is a category. Numbers stored as text never become one unasked.

    A `category` of whole numbers is of integers.
    """
    kind = column.dtype.kind
    if kind in "biuf":
        if category and kind in "iu" and not column.hasnans:
            return column.astype(np.dtype(f"{kind}8"))  # Floats would merge long identifiers.
        numbers = column if column.dtype == np.float64 else column.astype(float)
        whole = category and (numbers.abs() < 2**63).all() and (numbers % 1 == 0).all()
        return numbers.astype(int) if whole else numbers
    if not category and is_time(column):
        try:
            return as_days(column) if kind == "m" else read_dates(column)
        except ValueError as error:
            raise ValueError(f"{error}. If it is a category, write C({column.name})") from None
    text = column.astype(str).str.strip().astype(object).where(~is_missing(column))
    spellings: dict[str, str] = {}
    levels = {t: spellings.setdefault(_composed(t), t) for t in text.dropna().unique()}
    if len(spellings) < len(levels):
        text = text.map(levels)
    if isinstance(column.dtype, pd.CategoricalDtype):
        order = map(_composed, pd.Series(column.cat.categories).astype(str))
        used = dict.fromkeys(spellings[level] for level in order if level in spellings)
        return text.astype(pd.CategoricalDtype(list(used)))
    return text if category else _interpret(text)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def _interpret(text: pd.Series) -> pd.Series:
    levels = text.value_counts()
    names = levels.index.to_series()
    numbers = pd.to_numeric(names, errors="coerce")
    if numbers.notna().all():
        return pd.to_numeric(text).astype(float)
    numeric = names.str.fullmatch(_NUMBER_LIKE)
    if levels[numeric].sum() >= levels.sum() / 2 or numeric.mean() > 0.5:
        raise ValueError(
            f"column {text.name!r} looks like numbers, but holds {names[numbers.isna()].iloc[0]!r}"
            f". Correct or blank such values, or write C({text.name}) if it is a category"
        )
    plain = names.map(lambda name: plain_name(name).lower().removesuffix("."))
    if (twice := plain.duplicated(keep=False)).any():
        raise ValueError(
            f"column {text.name!r} has categories that differ only in case, width or a full stop: "
            f"{sorted(names[twice])[:4]}. Unify them, or write C({text.name})"
        )
    return text


def conform(column: pd.Series, fitted: pd.Series, *, category: bool) -> pd.Series:
    """New values, none of them missing, as the kind of thing that the `fitted` column holds."""
    if category:
        levels, (codes, values) = Levels(fitted), pd.factorize(column)
        found = [levels.find(value) for value in values]
        if None in found:
            raise unseen(f"column {fitted.name!r}", values.tolist()[found.index(None)])
        return pd.Series(found, dtype=fitted.dtype).take(codes).set_axis(column.index)
    if column.dtype.kind == "O":
        column = column.astype(object).infer_objects()
    if fitted.dtype.kind == "M":
        if column.dtype.kind not in "biufm":
            return read_dates(column)
        raise ValueError(f"column {fitted.name!r} must hold dates, not {column.iloc[0]}")
    if column.dtype.kind in "biufm":
        return clean_column(column)
    numbers = pd.to_numeric(column.astype(str), errors="coerce")
    if numbers.hasnans:
        value = column[numbers.isna()].iloc[0]
        raise ValueError(f"column {fitted.name!r} must hold numbers, not {value!r}")
    return numbers.astype(float)


def unseen(what: str, value: object) -> ValueError:
    return ValueError(f"{what} has the category {value!r}, which the fit never saw")


class Levels:
    """The levels of a category. Text is matched as typed; a number or a date, by its value."""

    def __init__(self, column: pd.Series) -> None:
        self._levels = pd.Series(column).drop_duplicates().tolist()
        texts = [level for level in self._levels if isinstance(level, str)]
        self._by_text = {_composed(text): text for text in texts} | {text: text for text in texts}

    def find(self, value: Hashable) -> Hashable:
        """The level that `value` stands for, or None."""
        if self._by_text and not isinstance(value, Number | np.bool_ | date):
            text = str(value).strip()
            return self._by_text.get(text, self._by_text.get(_composed(text)))
        found = self._by_value.get(_value_of(value), [None])
        if len(found) > 1:
            raise ValueError(f"{value} could be any of the categories {found}; give it as text")
        return found[0]

    @cached_property
    def _by_value(self) -> dict[Hashable, list[Hashable]]:
        found = defaultdict(list)
        for level in self._levels:
            found[_value_of(level)].append(level)
        return found


def _value_of(level: Hashable) -> Hashable:
    if not isinstance(level, str):
        return pd.Timestamp(level) if isinstance(level, date) else level
    readers: list[Callable[[str], Hashable]] = [int, float, ["false", "true"].index, pd.Timestamp]
    for read in readers[: 4 if re.match(r"\d{4}-", level) else 3]:
        with suppress(ValueError):
            return read(level.lower())
    return level
