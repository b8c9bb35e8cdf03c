"""Which column is the clock. A clock rises within a unit."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rul_jax.errors import InputError, require
from rul_jax.settings import Columns
from rul_jax.tables import dates, names
from rul_jax.tables.flags import quoted
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet, listed, plain
from rul_jax.tables.stretches import Stretches
from rul_jax.tables.timeline import clock_of, ids_of

_ONE_WAY = 0.8  # of a clock's steps in the file, since some rows may be misplaced
_ROWS_COMPARED = 50_000


class Clock(NamedTuple):
    """A way to tell the time."""

    columns: tuple[str, ...]
    rank: int
    """Of two that agree the lower is taken: a counter, then a time, then a date, and last ``t``."""
    stop: str | None = None


def clocks_to_try(sheet: Sheet, columns: Columns, unit: Sequence[str]) -> list[Clock]:
    """The clock that was named, or else all that names and dates propose, best first."""
    given = [sheet.named(name) for name in split_names(sheet, columns.time)]
    stop = sheet.named(columns.stop) if columns.stop else None
    if given:
        return [_completed(sheet, given, stop)]
    found = sorted(_proposed(sheet), key=lambda clock: clock.rank)
    found = [c._replace(stop=stop or c.stop) for c in found if not set(c.columns) & set(unit)]
    hint = "; RUL cannot serve, being unknown in service" if sheet.matching(names.RUL) else ""
    require(
        found,
        f"{sheet.name}: no column holds the time{hint}; give --time COLUMN; "
        f"it has {listed(sheet.columns)}",
    )
    return found


def split_names(sheet: Sheet, given: Sequence[str]) -> list[str]:
    """Names, which may also come as one with commas."""
    return [name for text in given for name in ([text] if sheet.find(text) else text.split(","))]


def _completed(sheet: Sheet, given: list[str], stop: str | None) -> Clock:
    """A time of day takes the date beside it, and a start its stop."""
    require(
        not re.fullmatch(names.RUL, plain(given[0])),
        f"{sheet.name}: {given[0]!r} counts down to failure and is unknown in service, so it "
        "cannot be the clock; add a column that counts up, and name it with --time",
    )
    if len(given) == 1:
        for clock in _proposed(sheet):
            is_part = given[0] in clock.columns and _is_date_and_time(sheet, clock)
            if is_part or clock.columns == tuple(given):
                return clock._replace(stop=stop or clock.stop)
    return Clock(tuple(given), 0, stop)


def _is_date_and_time(sheet: Sheet, clock: Clock) -> bool:
    return len(clock.columns) == 2 and dates.holds_durations(sheet, clock.columns[1])


def _proposed(sheet: Sheet) -> Iterator[Clock]:
    used: set[str] = set()
    for clock in (*_from_several_columns(sheet), *_from_one_column(sheet)):
        if not used & set(clock.columns):
            used.update(clock.columns, [str(clock.stop)])
            yield clock


def _date_columns(sheet: Sheet) -> list[str]:
    """Digits alone pass for dates only under a clock's name."""
    named = sheet.matching(f"{names.DATE}|{names.CLOCK}|{names.COUNTER}|{names.START}")
    possible = [c for c in sheet.columns if c in named or not sheet.is_numeric(c)]
    return [c for c in possible if not names.is_label(c) and dates.holds_dates(sheet, c)]


def _from_several_columns(sheet: Sheet) -> Iterator[Clock]:
    starts, stops = sheet.matching(names.START), sheet.matching(names.STOP)
    if len(starts) == len(stops) == 1:
        yield Clock((starts[0],), 2, stops[0])

    fields = []
    for name in names.CALENDAR:
        if not (column := sheet.find(name)):
            break
        fields.append(column)
    if len(fields) > 1 and sheet.share(fields[0], r"(19|20)\d\d") == 1:
        yield Clock(tuple(fields), 2)

    days = [c for c in _date_columns(sheet) if sheet.share(c, r"[^:]*([t ]00:00(:00)?)?") == 1]
    for day in days[:1]:
        for column in sheet.matching(r"time(ofday|stamp|utc)?|clock|hour(ofday)?"):
            if column != day and _holds_times_of_day(sheet, column):
                yield Clock((day, column), 2)


def _holds_times_of_day(sheet: Sheet, column: str) -> bool:
    if dates.holds_durations(sheet, column):
        return bool(np.fmax.reduce(dates.seconds(sheet, [column])) <= dates.SECONDS_IN["days"])
    return plain(column).startswith("hour") and sheet.share(column, r"1?\d|2[0-3]") == 1


def _from_one_column(sheet: Sheet) -> Iterator[Clock]:
    yield from (Clock((column,), 2) for column in _date_columns(sheet))
    ranks = {names.COUNTER: 0, names.CLOCK: 1, names.DATE: 2, names.CLOCK_OR_SENSOR: 3}
    for pattern, rank in ranks.items():
        yield from (Clock((column,), rank) for column in sheet.matching(pattern))


def with_clock(sheet: Sheet, unit: Sequence[str], clock: Clock, columns: Columns) -> Roles:
    """Roles with a unit and a time. Dates count in days if rows are that far apart."""
    roles = Roles(unit=unit, time=clock.columns, stop=clock.stop, summarise=columns.summarise)
    first = clock.columns[0]
    has_format = columns.date_format and (columns.time or sheet.share(first, r"\d{5,}") == 1)
    is_dated = len(clock.columns) > 1 or has_format or not sheet.is_numeric(first)
    if not (is_dated or dates.holds_dates(sheet, first) or dates.holds_durations(sheet, first)):
        _require_no_digits_of_dates(sheet, first)
        return roles
    roles = dataclasses.replace(roles, dated="days", date_format=columns.date_format)
    machine, days = ids_of(sheet, unit).codes, clock_of(sheet, roles)
    some = np.flatnonzero(machine <= np.quantile(machine, min(_ROWS_COMPARED / len(machine), 1)))
    order = some[np.lexsort((days[some], machine[some]))]
    is_daily = Stretches.of(machine[order]).usual_step(days[order]) >= 1
    return roles if is_daily else dataclasses.replace(roles, dated="hours")


def _require_no_digits_of_dates(sheet: Sheet, column: str) -> None:
    """As plain numbers, 241231 and 250101 would be 8,870 apart."""
    is_named = names.fits(f"{names.DATE}|week|month", column)
    if is_named and sheet.share(column, r"\d{6,8}") > 0.2 and sheet.share(column, r"\d{5,8}") == 1:
        steps = np.diff(np.unique(sheet.numbers(column)))
        require(
            not len(steps) or steps.max() < 40 * np.median(steps),
            f"{sheet.name}: {column!r} may hold dates, such as {sheet.text(column).at(0)}; "
            "give their --date-format, such as %y%m%d, or %G%V for weeks",
        )


def rising_clocks(sheet: Sheet, unit: Sequence[str], columns: Columns) -> list[tuple[Clock, Roles]]:
    """The clocks that rise: in the file's order or, if rows are shuffled, with the surest clock."""
    readable = _readable(sheet, unit, columns)
    machine = ids_of(sheet, unit).codes
    times = [clock_of(sheet, roles) for _, roles in readable]

    def rising_along(order: np.ndarray) -> list[tuple[Clock, Roles]]:
        units = Stretches.of(machine[order])
        steps = [units.change(time[order])[~units.starts] for time in times]
        return [found for found, own in zip(readable, steps, strict=True) if _runs_one_way(own)]

    in_file = np.argsort(machine, kind="stable")
    if found := rising_along(in_file):
        return found
    surest = max(range(len(times)), key=lambda i: (bool(readable[i][1].dated), _ties(times[i])))
    by_time = np.lexsort((times[surest], machine))
    column = readable[surest][0].columns[0]
    require(
        columns.time or not _is_smoother(sheet, in_file, than=by_time, without=column),
        f"{sheet.name}: {column!r} does not rise within a unit, though the readings are in order; "
        f"name the clock with --time COLUMN, or give --time {quoted(column)} if this is it",
    )
    return rising_along(by_time) or [readable[surest]]


def _readable(sheet: Sheet, unit: Sequence[str], columns: Columns) -> list[tuple[Clock, Roles]]:
    """The clocks that have a time in every row. A flaw counts if no clearer clock is at hand."""
    found, flaws = [], []
    for clock in clocks_to_try(sheet, columns, unit):
        try:
            roles = with_clock(sheet, unit, clock, columns)
            clock_of(sheet, roles)
            found.append((clock, roles))
        except InputError as error:
            flaws.append((clock, error))
    for clock, flaw in flaws:
        is_mostly_filled = sheet.frame[clock.columns[0]].notna().mean() > 0.9
        is_outranked = any(other.rank < clock.rank and other.rank < 3 for other, _ in found)
        if not found or (is_mostly_filled and not is_outranked):
            raise flaw
    return found


def _runs_one_way(steps: np.ndarray) -> bool:
    """Newest first will do as well. A table of one row per unit has no steps to doubt."""
    up, down = np.sum(steps > 0), np.sum(steps < 0)
    return not len(steps) or bool(max(up, down) > _ONE_WAY * (up + down))


def _ties(time: np.ndarray) -> int:
    """Units share a clock's values, and seldom a measurement's."""
    return len(time) - len(np.unique(time))


def _is_smoother(sheet: Sheet, order: np.ndarray, *, than: np.ndarray, without: str) -> bool:
    """Whether one order makes some reading clearly smoother, and none clearly rougher."""
    columns = [c for c in sheet.columns if c != without and sheet.frame[c].dtype.kind == "f"]

    def moves(rows: np.ndarray) -> pd.Series:
        return sheet.frame[columns].iloc[rows[:_ROWS_COMPARED]].diff().abs().mean()

    ratios = moves(order) / moves(than)
    return bool(ratios.min() < 0.8 and ratios.max() < 1.25)
