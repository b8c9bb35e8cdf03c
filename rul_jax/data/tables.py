"""Turn a table of run-to-failure records into a `Fleet`."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rul_jax.data.files import Table, read_sheet
from rul_jax.data.fleet import Dataset, Fleet
from rul_jax.data.labels import lived, threshold_rule, with_labels
from rul_jax.data.leaks import end_markers, label_copies
from rul_jax.data.sheets import Sheet, plain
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
_LABEL_WORD = r"(?i)(?<![a-z])(rul|ttf|eol|fail(ed|ure)?s?|label|target|remaining)(?![a-z])"


@dataclass(frozen=True)
class Layout:
    """How a training table was read, so that later tables are read alike."""

    columns: Columns
    """With every role that was found filled in."""
    sensors: tuple[str, ...]
    dated: str | None = None
    """``hours`` or ``days`` if the time column holds timestamps."""


def load_table(table: Table, columns: Columns, test: Table | None = None) -> Dataset:
    """Read training records and, if given, test records whose RUL column says what was left."""
    sheet = open_with_units(table, columns.unit)
    found = _roles(sheet, columns)
    taken = {role: getattr(found, role) for role in ("unit", "time", "rul", "failed", "running")}
    others = [c for c in sheet.frame if c not in (*taken.values(), *found.ignore)]
    keep = [
        *found.keep,
        *([threshold_rule(sheet, found.fails_when)[0]] if found.fails_when else []),
    ]
    left_out = {
        "as asked": list(found.ignore),
        "as a label": [c for c in others if re.search(_LABEL_WORD, c) and c not in keep],
        "as another id or clock": [
            c for c in sheet.matching(f"{UNIT}|{COUNTER}|{CLOCK}") if c not in keep
        ],
        "as not numbers": [c for c in others if not sheet.is_numeric(c)],
    }
    sensors = tuple(c for c in others if not any(c in names for names in left_out.values()))
    layout = Layout(found, sensors, _dated(sheet, found))
    train = _fleet(sheet, layout, labelled=True)
    failures = int((~train.censored & (train.life > 0)).sum())
    require(failures >= 2, f"{sheet.name} has {failures} failed units; a sweep needs at least 2")
    require(
        np.median(train.lengths[~train.censored]) > 2,
        f"{sheet.name}: most units have a row or two; check --unit",
    )
    copies = left_out["as a copy of the label"] = [c for c in label_copies(train) if c not in keep]
    for column in [c for c in end_markers(train) if c not in keep][:1]:
        raise InputError(
            f"{sheet.name}: {column!r} is set only at the last row of some units; give "
            f"--failed {column} if it marks their failure, else --ignore or --keep it"
        )
    layout = dataclasses.replace(layout, sensors=tuple(c for c in sensors if c not in copies))
    require(layout.sensors, f"{sheet.name} has no sensor columns besides ids, times and labels")
    readings = np.delete(train.readings, [sensors.index(c) for c in copies], axis=1)
    train = dataclasses.replace(train, readings=readings, columns=layout.sensors)

    roles = [f"{role} {column!r}" for role, column in taken.items() if column]
    notes = [f"Columns: {', '.join(roles)}; sensors {', '.join(map(repr, layout.sensors))}."]
    told = set(taken.values())
    for why, names in left_out.items():
        if names := [c for c in names if c not in told]:
            notes.append(f"Left out {why}: {', '.join(map(repr, names))}.")
            told.update(names)
    lives = np.quantile(train.life[~train.censored], [0, 0.5, 1])
    notes.append("Lives: shortest {:.4g}, median {:.4g}, longest {:.4g}.".format(*lives))
    if train.censored.any():
        notes.append(f"Units that did not fail, used as lower bounds: {train.censored.sum()}.")
    elif not (found.failed or found.running or found.fails_when or found.rul):
        notes.append("No column marks units still running, so each last row is taken as a failure.")

    return Dataset(
        name=sheet.name,
        train=train,
        test=None if test is None else _test_fleet(test, layout),
        time_unit=layout.dated or _time_unit(taken["time"]),
        notes=tuple(notes),
        origin={"layout": dataclasses.asdict(layout)},
    )


def read_fleet(
    table: Table, layout: dict[str, Any] | None, sensors: tuple[str, ...], columns: Columns
) -> Fleet:
    """Read unlabelled records of units in service, with a finished run's ``layout`` if any."""
    before = Columns(**layout["columns"]) if layout else Columns()
    sheet = open_with_units(table, columns.unit or before.unit)

    unit = columns.unit or (before.unit if plain(before.unit) in map(plain, sheet.frame) else None)
    require(
        columns.time or not before.time or plain(before.time) in map(plain, sheet.frame),
        f"{sheet.name} has no column {before.time!r}; name one in the same unit with --time",
    )
    unit, time = _unit_and_time(sheet, Columns(unit=unit, time=columns.time or before.time))
    require(
        layout or columns.time or _time_unit(time) in ("cycles", "time units"),
        f"{sheet.name}: the run counts cycles; if {time!r} does too, say so with --time",
    )
    found = Columns(unit=unit, time=time, date_format=columns.date_format or before.date_format)
    dated = layout["dated"] if layout else None
    return _fleet(sheet, Layout(found, sensors, dated), labelled=False)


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


def _unit_and_time(sheet: Sheet, columns: Columns) -> tuple[str, str]:
    unit = find_column(sheet, columns.unit, UNIT, "unit")
    time = find_column(sheet, columns.time, COUNTER, "time")
    time = time or find_column(sheet, None, CLOCK, "time")
    has = f"it has {', '.join(map(repr, sheet.frame))}"
    if unit is None:
        raise InputError(f"{sheet.name}: no column tells units apart; give --unit COLUMN; {has}")
    if time is None:
        raise InputError(f"{sheet.name}: no column holds the time; give --time COLUMN; {has}")
    return unit, time


def _roles(sheet: Sheet, columns: Columns) -> Columns:
    ignore = tuple(map(sheet.named, columns.ignore))
    sheet = dataclasses.replace(sheet, frame=sheet.frame.drop(columns=list(ignore)))
    unit, time = _unit_and_time(sheet, columns)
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


def _dated(sheet: Sheet, columns: Columns) -> str | None:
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


def _time_unit(column: str) -> str:
    known = (f"{word}s" for word in ("cycle", "hour", "day") if word in column.lower())
    return next(known, "time units")


def _test_fleet(table: Table, layout: Layout) -> Fleet:
    sheet = open_with_units(table, layout.columns.unit)
    wanted = {
        role: getattr(layout.columns, role) for role in ("unit", "time", "rul", "date_format")
    }
    unit, time = _unit_and_time(sheet, Columns(**wanted))
    rul = find_column(sheet, wanted["rul"], RUL, "rul")
    found = Columns(unit=unit, time=time, rul=rul, date_format=wanted["date_format"])
    require(found.rul, f"{sheet.name} needs a RUL column, which says how much life was left")
    test = _fleet(sheet, dataclasses.replace(layout, columns=found), labelled=True)
    for unit in test.units[test.censored][:1]:
        raise InputError(f"{sheet.name}: the RUL of test unit {str(unit)!r} is capped or unknown")
    return test


def _fleet(sheet: Sheet, layout: Layout, *, labelled: bool) -> Fleet:
    columns = layout.columns
    assert columns.unit and columns.time
    ids = sheet.text(columns.unit)
    sheet.filled(columns.unit, (ids == "").to_numpy(bool))
    codes, units = pd.factorize(ids)
    units = np.asarray(units, str)
    by_name = np.lexsort((units, np.strings.str_len(units)))  # 2 comes before 10
    unit = np.argsort(by_name)[codes]

    if layout.dated:
        dates = sheet.dates(columns.time, columns.date_format)
        time = ((dates - dates.min()) / pd.Timedelta(1, layout.dated)).to_numpy(float)
    else:
        time = sheet.numbers(columns.time)
        sheet.filled(columns.time, np.isnan(time))
    rows = np.lexsort((time, unit))
    for i in np.flatnonzero((np.diff(unit[rows]) == 0) & (np.diff(time[rows]) == 0))[:1]:
        raise sheet.error(
            rows[i + 1],
            columns.time,
            f"unit {ids.iloc[rows[i]]!r} has this time in row {sheet.frame.index[rows[i]]} too; "
            "keep one row per unit and time, or name other columns with --unit and --time",
        )

    rows = lived(sheet, rows, unit[rows], columns)

    readings = np.empty((len(rows), len(layout.sensors)), np.float32)
    for i, sensor in enumerate(layout.sensors):
        readings[:, i] = sheet.numbers(sheet.named(sensor))[rows]
    lengths = np.bincount(unit[rows])
    start = time[rows[np.cumsum(lengths) - lengths]]
    age = time[rows] - np.repeat(start, lengths)
    start = start * np.nan if layout.dated else start
    left, censored = np.zeros(len(units)), np.ones(len(units), bool)
    fleet = Fleet(units[by_name], lengths, start, age, readings, layout.sensors, left, censored)
    gaps = np.diff(age, prepend=0)
    for i in (
        np.flatnonzero(gaps > 20 * (np.median(age[fleet.last]) or np.inf))[:1] if labelled else ()
    ):
        problem = f"the time is {gaps[i]:.4g} after row {sheet.frame.index[rows[i - 1]]}"
        raise sheet.error(rows[i], columns.time, f"{problem}, over 20 usual lives; correct one")
    return with_labels(fleet, sheet, rows, columns) if labelled else fleet
