"""Work out what each column of a table is for."""

import dataclasses
import re

import pandas as pd

from rul_jax.data.tables.files import Table, read_sheet
from rul_jax.data.tables.sheets import Sheet, plain
from rul_jax.errors import InputError, require
from rul_jax.settings import Columns

# Usual names, as patterns over `plain` names.
UNIT = (
    r"id|esn|(unit|engine|machine|asset|device|equipment|serial|battery|cell|vehicle|pump|motor"
    r"|turbine|bearing|component|truck|aircraft|compressor|generator|robot|tool|drive|fan)"
    r"(id|no|nr|num|number|name)?"
)
COUNTER = (
    r"(time)?(in)?(op|operating|run|running|flight|engine)?(cycle|hour|hr|day)s?(no|nr|number)?"
)
CLOCK = r"t|age|step|runtime|time|timestep|timestamp|date|datetime"
RUL = r"(true|actual)?(rul|ttf|timetofailure|remaining(useful)?life)(cycles|hours|days)?"
_STATUS = r"(machine|unit)?status|outcome"
FAILED = rf"(is|has|machine)?(fail|failed|failure|broken|breakdown|event)(flag|observed)?|{_STATUS}"
RUNNING = r"(is|still)?(censored|running|suspended|inservice|replaced(early)?)"


def open_with_units(table: Table, unit: str | None) -> Sheet:
    """Open a table, keeping whichever column may hold unit ids as text."""
    pattern = f"{UNIT}|{re.escape(plain(unit))}" if unit else UNIT
    return read_sheet(table, lambda name: re.fullmatch(pattern, plain(name)))


def find_column(sheet: Sheet, given: str | None, pattern: str, flag: str) -> str | None:
    """The column that was named, else the only one with a usual name, else ``None``."""
    if given:
        return sheet.named(given)
    found = sheet.matching(pattern)
    require(
        len(found) < 2,
        f"{sheet.name}: {' or '.join(map(repr, found))} could be the {flag} column; "
        f"choose with --{flag} COLUMN",
    )
    return found[0] if found else None


def unit_and_time(sheet: Sheet, columns: Columns) -> tuple[str, str]:
    """The two columns that every fleet needs."""
    unit = find_column(sheet, columns.unit, UNIT, "unit")
    time = find_column(sheet, columns.time, COUNTER, "time")
    time = time or find_column(sheet, None, CLOCK, "time")
    has = f"it has {', '.join(map(repr, sheet.frame))}"
    if unit is None:
        raise InputError(f"{sheet.name}: no column tells units apart; give --unit COLUMN; {has}")
    if time is None:
        raise InputError(f"{sheet.name}: no column holds the time; give --time COLUMN; {has}")
    return unit, time


def find_roles(sheet: Sheet, columns: Columns) -> Columns:
    """``columns`` with every role that the table has filled in."""
    ignore = tuple(map(sheet.named, columns.ignore))
    sheet = dataclasses.replace(sheet, frame=sheet.frame.drop(columns=list(ignore)))
    unit, time = unit_and_time(sheet, columns)
    never, told = "(?!)", columns.failed or columns.running
    failed = find_column(sheet, columns.failed, never if told else FAILED, "failed")
    require(
        told or failed not in sheet.matching(_STATUS) or not sheet.is_numeric(str(failed)),
        f"{sheet.name}: 1 in {failed!r} could mean failed or running; "
        f"say which with --failed {failed} or --running {failed}",
    )
    return dataclasses.replace(
        columns,
        unit=unit,
        time=time,
        rul=find_column(sheet, columns.rul, never if columns.fails_when else RUL, "rul"),
        failed=failed,
        running=find_column(sheet, columns.running, never if told else RUNNING, "running"),
        ignore=ignore,
        keep=tuple(map(sheet.named, columns.keep)),
    )


def date_unit(sheet: Sheet, columns: Columns) -> str | None:
    """The unit in which to count, if the time column holds timestamps."""
    assert columns.unit and columns.time
    if sheet.is_numeric(columns.time) and not columns.date_format:
        times = sheet.numbers(columns.time)
        compact = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"  # 20230131
        if not (times[0] > 1e7 and sheet.text(columns.time).str.fullmatch(compact).all()):
            return None
    dates = sheet.dates(columns.time, columns.date_format).sort_values()
    step = dates.groupby(sheet.text(columns.unit)).diff().median()
    return "days" if step >= pd.Timedelta(days=1) else "hours"


def time_unit(column: str) -> str:
    """What a numeric time column counts, if its name says."""
    known = (f"{word}s" for word in ("cycle", "hour", "day") if word in column.lower())
    return next(known, "time units")
