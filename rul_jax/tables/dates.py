"""Dates and durations, however they are spelt. Day-first or month-first is never guessed."""

import re
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from rul_jax.errors import InputError, require
from rul_jax.tables.sheet import MISSING, Sheet, Text, any_of

Seconds = Float[np.ndarray, " rows"]

SECONDS_IN = {"hours": 3600.0, "days": 86400.0}

_MONTH, _DAY = r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_COMPACT = rf"(19|20)\d\d{_MONTH}({_DAY}(([01]\d|2[0-3])([0-5]\d){{0,2}})?)?"  # 202401, 2024010107
_ISO = r"\d{4}-\d\d(-\d\d([t ][\d:.+z-]+)?)?"
_TIME_OF_DAY = r"\d?\d:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)?"
_DURATION = r"(\d+ days?,? )?\d+:\d\d(:\d\d(\.\d+)?)?"
_DATE = (
    r"(\d+[-/.] ?\d\d?[-/.] ?\d+|\d{4}[-/]\d\d?|\d\d?[-/]\d{4}"
    r"|\d{4}([._-]\d\d){3,5}|\d{8}t\d+z?|\d{4}年.*"
    r"|.*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/., ]*\d+(,? \d{4})?)([t ,].*)?"
)
_BLOCK = 2**15


def holds_dates(sheet: Sheet, column: str) -> bool:
    """Whether a column holds dates, which may be written as digits alone."""
    values = sheet.frame[column]
    if values.dtype.kind == "M":
        return True
    if values.dtype.kind in "iuf" and not (values >= 190001).any():
        return False
    return sheet.share(column, _COMPACT) == 1 or sheet.share(column, _DATE) > 0.5


def holds_durations(sheet: Sheet, column: str) -> bool:
    """Whether a column holds lengths of time, or times of day."""
    kind = sheet.frame[column].dtype.kind
    if kind in "biufmM":
        return kind == "m"
    return sheet.share(column, f"{_DURATION}|{_TIME_OF_DAY}") > 0.5


def seconds(sheet: Sheet, columns: Sequence[str], date_format: str | None = None) -> Seconds:
    """Each row's time, from a date or a duration, from a date and a time of day, or from a year,
    a month and so on. An empty cell gives NaN."""
    key = ("seconds", *columns, date_format)
    if key not in sheet.cache:
        sheet.cache[key] = _seconds(sheet, columns, date_format)
    return sheet.cache[key]


def _seconds(sheet: Sheet, columns: Sequence[str], date_format: str | None) -> Seconds:
    first, *others = columns
    if others and not (date_format or holds_dates(sheet, first)):
        return _from_calendar_fields(sheet, columns)
    is_duration = holds_durations(sheet, first) and not date_format
    found = _durations(sheet, first) if is_duration else _dates(sheet, first, date_format)
    return found + sum(_durations(sheet, column) for column in others)


def _since_1970(dates: pd.Series | pd.Index) -> Seconds:
    stamps = pd.DatetimeIndex(dates)
    since = (stamps.tz_convert(None) if stamps.tz else stamps) - pd.Timestamp("1970")
    return np.asarray(since / pd.Timedelta(seconds=1), float)


def _checked(sheet: Sheet, column: str, found: Seconds, problem: str) -> Seconds:
    if np.isnan(found).any():
        is_empty = sheet.text(column).matches(any_of((*MISSING, "NaT")))
        sheet.refuse_cell(np.isnan(found) & ~is_empty, column, problem)
    return found


def _from_calendar_fields(sheet: Sheet, columns: Sequence[str]) -> Seconds:
    names = ("year", "month", "day", "hour", "minute", "second")
    fields = {"day": 1} | dict(zip(names, map(sheet.numbers, columns), strict=False))
    dates = pd.to_datetime(pd.DataFrame(fields), errors="coerce")
    return _checked(sheet, columns[0], _since_1970(dates), "and the cells beside it are no date")


def _durations(sheet: Sheet, column: str) -> Seconds:
    """Plain numbers are hours."""
    if sheet.is_numeric(column):
        return np.round(3600 * sheet.numbers(column), 6)
    text = sheet.text(column)
    found = _times_of_day(text.cells)
    spelt_out = text.cells[np.isnan(found)].str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
    found[np.isnan(found)] = pd.to_timedelta(spelt_out, errors="coerce").total_seconds()
    found[text.cells == ""] = np.nan
    return _checked(sheet, column, found[text.codes], "cannot be read as a time; correct it")


def _times_of_day(cells: pd.Index) -> Seconds:
    """Seconds since midnight in UTC; 0 for an empty cell."""
    day = ("1970-01-01 " + cells).str.strip()
    found = _parse(day, "ISO8601")
    found[np.isnan(found)] = _parse(day[np.isnan(found)], "mixed")
    return found


def _parse(cells: pd.Index, spelling: str, *, day_first: bool = False) -> Seconds:
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on the order that it took
        dates = pd.to_datetime(cells, "coerce", day_first, format=spelling, utc=True, cache=False)
    return _since_1970(dates).copy()


def _dates(sheet: Sheet, column: str, date_format: str | None) -> Seconds:
    values = sheet.frame[column]
    if values.dtype.kind == "M":
        return _since_1970(values)
    if date_format:
        found = _by_block(values, lambda cells: _in_format(cells, date_format))
    elif sheet.share(column, _COMPACT) == 1:
        found = _by_block(values, _from_digits)
    elif sheet.share(column, _ISO) == 1:
        found = _by_block(values, lambda cells: _parse(cells, "ISO8601"))
    else:
        found = _in_any_spelling(sheet, column)
    problem = "cannot be read as a date; correct it, or give its --date-format"
    return _checked(sheet, column, found, problem)


def _by_block(values: pd.Series, read: Callable[[pd.Index], Seconds]) -> Seconds:
    """Timestamps may all differ, and pandas makes a Python object of each that it reads."""
    blocks = (Text.of(values.iloc[i : i + _BLOCK]) for i in range(0, len(values), _BLOCK))
    return np.concatenate([read(block.cells)[block.codes] for block in blocks])


def _from_digits(cells: pd.Index) -> Seconds:
    whole = cells.where(cells.str.len() != 6, cells + "01").str.ljust(14, "0")
    return _parse(whole.str[:8] + "T" + whole.str[8:], "ISO8601")


def _in_format(cells: pd.Index, date_format: str) -> Seconds:
    if date_format.endswith("%V"):  # a week alone is no date, so take its Monday
        cells, date_format = cells + " 1", date_format + " %u"
    if re.fullmatch(r"(%[a-zA-Z])+", date_format):  # as a number, it has lost any leading zero
        cells = cells.str.zfill(len(pd.Timestamp(0).strftime(date_format)))
    try:
        return _parse(cells, date_format)
    except (ValueError, re.error) as error:
        raise InputError(f"cannot use the date format {date_format!r}: {error}") from error


def _in_any_spelling(sheet: Sheet, column: str) -> Seconds:
    """Days and times of day are read apart, since each has few distinct values."""
    cells = sheet.frame[column].astype("string[pyarrow]")
    day_part = cells.str.replace(r"(?:,? |T)\d?\d:\d\d.*", "", regex=True)
    time_part = cells.str.replace(r"^(?:[^:]*$|[^:]*[ T])", "", regex=True)
    days, times = Text.of(day_part), Text.of(time_part)
    return _days(sheet, column, days.cells)[days.codes] + _times_of_day(times.cells)[times.codes]


def _days(sheet: Sheet, column: str, cells: pd.Index) -> Seconds:
    """One order of day and month must hold for the whole column."""
    cells = cells.str.replace(r"^(\d+)年(\d+)月(\d+)日", r"\1-\2-\3", regex=True)
    month_first = _parse(cells, "mixed")
    year_leads = np.asarray(cells.str.match(r"\d{4}"), bool)
    day_first = np.where(year_leads, month_first, _parse(cells, "mixed", day_first=True))
    differ = np.abs(day_first - month_first) > 0
    if not differ.any():
        return month_first
    highest = cells[~year_leads].str.extract(r"^(\d+)\D+(\d+)").astype(float).max()
    require(
        (highest > 12).sum() == 1,
        f"{sheet.name}, column {column!r}: {cells[differ.argmax()]!r} could be day-first or "
        "month-first; give --date-format, such as %d/%m/%Y",
    )
    return day_first if highest[0] > 12 else month_first
