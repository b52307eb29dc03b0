"""The one reader of dates. Every model counts them in days from 1970-01-01, in UTC."""

import re
import warnings

import numpy as np
import pandas as pd

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"(?:\d{4}|\d\d)"
_TIME = r"(?:[T, ]+\d\d?:\d\d.*)?"
_EITHER_WAY = rf"(\d\d?)[-/.] ?(\d\d?)[-/.] ?({_YEAR})({_TIME})"
_IN_WORDS = rf"(?i:(?:[a-z]+,? )?(?:{_DAY}[-/. ]*{_MONTH}[-/, ]*|{_MONTH}[-/ ]*{_DAY}[-/, ]+))"
_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}|\d{{8}}T\d+Z?|{_EITHER_WAY}|{_IN_WORDS}{_YEAR}{_TIME}"
    rf"|\d{{4}}[-/](?:0[1-9]|1[0-2])|\d{{4}}-?Q[1-4]|(?i:{_MONTH})[-/, ]*\d{{4}}"
    rf"|\d{{4}}[-/ ](?i:{_MONTH})(?:[-/ ]\d\d?{_TIME})?|(?i:[a-z]+ {_MONTH}) +\d\d?{_TIME} \d{{4}}"
)


def look_like_dates(spellings: pd.Series) -> bool:
    """Whether most of these texts are dates. Seasons, such as 2009-10 and 2010-11, are not."""

    def is_season(text: str) -> bool:
        years = re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", text)
        return years is not None and (int(years[1]) + 1) % 100 == int(years[2])

    seasons = len(spellings) > 1 and all(map(is_season, spellings))
    return not seasons and spellings.str.fullmatch(rf"{_DATE}|(?i:{_MONTH})-\d\d").mean() > 0.5


def read_dates(column: pd.Series) -> pd.Series:
    """Dates without a time zone, from dates, periods, or text that has only one reading."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "M":
        own = pd.DatetimeIndex(column)
        return pd.Series(own.tz_convert(None) if own.tz else own, column.index, name=column.name)
    text = column.astype(str).str.strip()
    text = text.where(column.notna() & (text != ""))
    # pandas would read "now" and "today" from the clock.
    dates = _dates(text.where(text.str.contains(r"\d", na=False)), "ISO8601")
    if dates.count() < text.count():
        codes, spellings = pd.factorize(text)
        dates = _read_spellings(pd.Series(spellings), column.name).reindex(codes)
    return dates.dt.tz_localize(None).set_axis(column.index).rename(column.name)


def as_days(column: pd.Series) -> pd.Series:
    """Dates and durations in days. Anything else is left as it is."""
    if column.dtype.kind not in "mM":
        return column
    values = column.to_numpy()
    since: np.ndarray = values - np.zeros((), values.dtype)
    return pd.Series(since / np.timedelta64(1, "D"), column.index, name=column.name)


def _dates(text: pd.Series, form: str) -> pd.Series:
    return pd.to_datetime(text, format=form, errors="coerce", utc=True)


def _read_spellings(text: pd.Series, name: object) -> pd.Series:
    # Without a whole date, the parser would take what is missing from the calendar or the clock.
    whole = text.str.replace(r"^(\d\d?:\d\d)", r"1970-01-01 \1", regex=True)
    whole = whole.where(whole.str.fullmatch(rf"{_DATE}|\d\d?[-/]\d{{4}}"))
    whole = whole.str.replace(
        rf"^(\d\d?[-/.] ?\d\d?[-/.] ?|{_IN_WORDS})(\d\d)({_TIME})$", _with_century, regex=True
    )
    # The parser would swap day and month in just those rows where its first choice fails.
    orders = [
        whole.str.replace(f"^{_EITHER_WAY}$", order, regex=True)
        for order in (r"\3-\1-\2\4", r"\3-\2-\1\4")
    ]
    readings = [_parse(order) for order in orders]
    best = max(readings, key=pd.Series.count)
    if best.hasnans:
        raise ValueError(
            f"{name} must hold numbers or dates such as 2024-01-31, all spelled one way, not "
            f"{text[best.isna()].iloc[0]!r}"
        )
    if not any(reading.hasnans for reading in readings) and not readings[0].equals(readings[1]):
        raise ValueError(
            f"the date {text[readings[0] != readings[1]].iloc[0]!r} could be day first or month "
            "first; write dates as 2024-01-31"
        )
    return best


def _parse(text: pd.Series) -> pd.Series:
    swapped = text.str.match(r"\d{4}[-/.](?:1[3-9]|[2-9]\d)", na=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of time zones that it does not know
        return _dates(text.mask(swapped), "mixed")


def _with_century(date: re.Match[str]) -> str:
    """Spreadsheets turn the century at 30 and POSIX at 69, so between them it is unknown."""
    start, year, time = date.groups()
    if 30 <= int(year) < 69:
        raise ValueError(
            f"the date {date[0]!r} has a two-digit year, which could be 19{year} or 20{year}; "
            "write dates as 2024-01-31"
        )
    return f"{start}{20 if int(year) < 30 else 19}{year}{time}"
