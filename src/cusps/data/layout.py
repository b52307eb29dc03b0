"""Tell from a file's cells how its table is laid out."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

_SEPARATORS = "\t;|,"  # On a tie the comma loses, since it may be a decimal mark.


def find_separator(lines: list[str]) -> str:
    # R's write.table puts spaces between quoted names, and quotes the name of each row.
    if re.match(r'"[^"]*"( "[^"]*")+\n|"[^"]*"\n"[^"]*" [^,;|\t]', "".join(lines[:2])):
        return " "

    def fit(separator: str) -> int:
        try:
            widths = Counter(n for n in map(len, csv.reader(lines, delimiter=separator)) if n > 1)
        except csv.Error:  # A wide line, left in one piece, is too long for a field.
            return 0
        return max(widths.values(), default=0)

    return max(_SEPARATORS, key=fit)


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The first row about as full as any. A title has fewer cells; an index column has no name."""
    filled = [sum(bool(str(cell).strip()) for cell in row) for row in rows]
    if not any(filled):
        raise ValueError("it is empty")
    if _is_above_row_names(rows):
        return 0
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
    return number


def _is_above_row_names(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row is as short as a title only because the rows' names have no heading."""
    if [len(row) for row in rows[:2]] == [1, 2] and rows[0][0]:
        return bool(re.fullmatch(r"\d+", rows[1][0]) or re.fullmatch(r"-?\d*\.\d+", rows[1][1]))
    return bool(re.fullmatch("0+11+", "".join("1" if str(cell) else "0" for cell in rows[0])))


def require_row_names(body: list[list[str]], separator: str, *, quoted: bool) -> None:
    """R leaves the names of the rows out of the header. Decimal commas would look the same."""
    firsts = [row[0] for row in body]
    counting = any(firsts == [str(n + start) for n in range(len(body))] for start in (0, 1))
    whole = all(re.fullmatch(r"-?\d+", first) for first in firsts)
    split = separator == "," and whole and not any("." in cell for row in body for cell in row)
    measured = any(re.fullmatch(r"-?\d*[.,]\d+", first) for first in firsts)
    doubtful = measured or (split and not (counting and len(body[0]) > 2))
    if len(set(firsts)) < len(firsts) or (doubtful and not quoted):
        raise ValueError(
            "its rows have one field more than its header, and the first is no name of the row. "
            "Name every column, and quote numbers that hold the separator"
        )


def find_decimal_mark(cells: list[str], separator: str) -> str:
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
    return decimal


def ends_in_total(table: pd.DataFrame) -> bool:
    """A last row with such a label is data, unless the other rows bear out that it sums them up."""
    last = table.iloc[-1].dropna()
    last = last[[isinstance(cell, str) for cell in last]]
    word = r"\s*(?:(?:grand |sub-?)?totals?|sum|(average|mean))\b"
    found = [
        (str(name), match) for name, cell in last.items() if (match := re.match(word, cell, re.I))
    ]
    if not found or len(table) == 1:
        return False
    name, label = found[0]
    others = table[name].iloc[:-1].dropna().astype(str)
    if (others == last[name]).any():
        return False
    if others.empty or others.str.fullmatch(r"[-+\d.,/: ]+").all():  # numbers or dates
        return True
    numbers = table.select_dtypes("number").dropna(axis=1, subset=table.index[-1:])
    numbers = numbers.loc[:, ~numbers.columns.str.startswith("Unnamed: ")].astype(float)
    above, own = numbers.iloc[:-1], numbers.iloc[-1]
    if label[1]:
        shown = [len(f"{value:.15g}".partition(".")[2]) for value in own]
        rounding = np.minimum(0.51 * 0.1 ** np.array(shown), 0.01 * own.abs()) + 1e-9 * own.abs()
        return bool(len(own) and ((above.mean() - own).abs() <= rounding).all())
    larger = (own > 2 * above.max() - above.min()).all() if len(above) > 2 else False
    return bool(np.isclose(above.sum(), own, rtol=0.01).any() or (len(own) and larger))
