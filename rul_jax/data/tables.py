"""Turn a table of run-to-failure records into a `Fleet`."""

import dataclasses
import operator
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rul_jax.data.files import Table, read_sheet
from rul_jax.data.fleet import Dataset, Fleet
from rul_jax.data.leaks import label_copies
from rul_jax.data.sheets import Sheet, plain
from rul_jax.errors import InputError, require
from rul_jax.settings import Columns

# Usual names, as patterns over `plain` names.
UNIT = (
    r"id|esn|(unit|engine|machine|asset|device|equipment|serial|battery|cell|vehicle|pump|motor"
    r"|turbine|bearing|component)(id|no|nr|num|number|name)?"
)
COUNTER = (
    r"(time)?(in)?(op|operating|run|running|flight|engine)?(cycle|hour|hr|day)s?(no|nr|number)?"
)
CLOCK = r"t|age|step|runtime|time|timestep|timestamp|date|datetime"
RUL = r"(true|actual)?(rul|ttf|timetofailure|remaining(useful)?life)(cycles|hours|days)?"
_FAILED = r"(is|has|machine)?(fail|failed|failure|broken|event)(flag|observed)?|status|outcome"
_RUNNING = r"(is|still)?(censored|running|suspended|inservice|replaced(early)?)"
_LABEL_WORD = r"(?i)(?<![a-z])(rul|ttf|eol|fail(ed|ure)?s?|label|target|remaining)(?![a-z])"

_YES, _NO = r"1|1\.0|true|t|yes|y|x", r"|0|0\.0|false|f|no|n"
_FAILURE = r"fail|failed|failure|broken|dead"
_SURVIVAL = r"running|censored|suspended|replaced( early)?|in service|ok|active|healthy|normal"
_COMPARE = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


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
    left_out = {
        "as asked": list(found.ignore),
        "as a label": [c for c in others if re.search(_LABEL_WORD, c)],
        "as another id or clock": sheet.matching(f"{UNIT}|{COUNTER}|{CLOCK}"),
        "as not numbers": [c for c in others if not sheet.is_numeric(c)],
    }
    sensors = tuple(c for c in others if not any(c in names for names in left_out.values()))
    layout = Layout(found, sensors)
    if not sheet.is_numeric(taken["time"]):
        step = sheet.dates(taken["time"], found.date_format).groupby(sheet.text(taken["unit"]))
        daily = step.apply(lambda t: t.sort_values().diff().median()).median() >= pd.Timedelta("1D")
        layout = dataclasses.replace(layout, dated="days" if daily else "hours")

    train = _fleet(sheet, layout, labelled=True)
    failures = int((~train.censored & (train.life > 0)).sum())
    require(failures >= 2, f"{sheet.name} has {failures} failed units; a sweep needs at least 2")
    copies = left_out["as a copy of the label"] = label_copies(train)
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

    def role(name: str) -> str | None:
        earlier = getattr(before, name)
        present = earlier and plain(earlier) in map(plain, sheet.frame)
        return getattr(columns, name) or (earlier if present else None)

    unit, time = _unit_and_time(sheet, Columns(unit=role("unit"), time=role("time")))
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
    told = columns.failed or columns.running or columns.fails_when
    never = "(?!)"
    return dataclasses.replace(
        columns,
        unit=unit,
        time=time,
        rul=find_column(sheet, columns.rul, never if columns.fails_when else RUL, "rul"),
        failed=find_column(sheet, columns.failed, never if told else _FAILED, "failed"),
        running=find_column(sheet, columns.running, never if told else _RUNNING, "running"),
        ignore=ignore,
    )


def _time_unit(column: str) -> str:
    known = (f"{word}s" for word in ("cycle", "hour", "day") if word in column.lower())
    return next(known, "time units")


def _test_fleet(table: Table, layout: Layout) -> Fleet:
    sheet = open_with_units(table, layout.columns.unit)
    found = _roles(sheet, dataclasses.replace(layout.columns, failed=None, running=None, ignore=()))
    require(found.rul, f"{sheet.name} needs a RUL column, which says how much life was left")
    labels = dataclasses.replace(found, fails_when=None)
    test = _fleet(sheet, dataclasses.replace(layout, columns=labels), labelled=True)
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

    censored = np.full(len(units), not labelled)
    if columns.fails_when:
        crossed = pd.Series(_crossed(sheet, columns.fails_when)[rows])
        so_far = crossed.groupby(unit[rows]).cumsum()
        censored = ~crossed.groupby(unit[rows]).any().to_numpy()
        rows = rows[(so_far - crossed == 0).to_numpy()]  # life ends at the first crossing

    readings = np.empty((len(rows), len(layout.sensors)), np.float32)
    for i, sensor in enumerate(layout.sensors):
        readings[:, i] = sheet.numbers(sheet.named(sensor))[rows]
    lengths = np.bincount(unit[rows])
    age = time[rows] - np.repeat(time[rows[np.cumsum(lengths) - lengths]], lengths)
    left = np.zeros(len(units))
    fleet = Fleet(units[by_name], lengths, age, readings, layout.sensors, left, censored)
    return _with_labels(fleet, sheet, rows, columns) if labelled else fleet


def _crossed(sheet: Sheet, rule: str) -> np.ndarray:
    match = re.fullmatch(r"\s*(.+?)\s*([<>]=?)\s*([-+]?\d*\.?\d+(?:[eE][-+]?\d+)?)\s*", rule)
    if match is None:
        raise InputError(f"cannot read the rule {rule!r}; write it like 'capacity_ah<=1.4'")
    return _COMPARE[match[2]](sheet.numbers(sheet.named(match[1])), float(match[3]))


def _with_labels(fleet: Fleet, sheet: Sheet, rows: np.ndarray, columns: Columns) -> Fleet:
    """Apply the RUL and failure columns. ``rows`` says where each row of the fleet came from."""
    left, censored = fleet.left, fleet.censored
    if columns.rul:
        rul = sheet.numbers(columns.rul)[rows]
        for row in rows[rul < 0][:1]:
            raise sheet.error(row, columns.rul, "RUL is negative; drop the rows after failure")
        # The column may count in another unit than the clock, so measure how fast it falls.
        drops = -np.diff(rul)
        falling = (drops > 0) & (fleet.age[1:] > 0)
        rate = np.median(drops[falling] / np.diff(fleet.age)[falling]) if falling.any() else 1
        end = rul[fleet.last]
        capped = (fleet.lengths > 1) & (end > 0) & (end == rul[fleet.last - 1])
        left = np.nan_to_num(end / rate)
        censored = censored | np.isnan(end) | (capped & (end == np.nanmax(rul, initial=0)))
    if columns.running:
        censored = censored | _flags(sheet, columns.running, _SURVIVAL, _FAILURE)[rows[fleet.last]]
    if columns.failed:
        failed = _flags(sheet, columns.failed, _FAILURE, _SURVIVAL)[rows]
        for row in rows[1:][failed[:-1] & ~failed[1:] & (fleet.age[1:] > 0)][:1]:
            problem = "the unit goes on after its failure; give each life its own unit id"
            raise sheet.error(row, columns.failed, problem)
        # A unit that stops early but has a RUL on record did fail, later.
        censored = censored | (~failed[fleet.last] & (left == 0))
    return dataclasses.replace(fleet, left=left, censored=censored)


def _flags(sheet: Sheet, column: str, true_words: str, false_words: str) -> np.ndarray:
    text = sheet.text(column).str.lower()
    true = text.str.fullmatch(f"{_YES}|{true_words}").to_numpy(bool)
    false = text.str.fullmatch(f"{_NO}|{false_words}").to_numpy(bool)
    for row in np.flatnonzero(~true & ~false)[:1]:
        problem = "does not say if the unit failed; use 1 and 0, or --ignore the column"
        raise sheet.error(row, column, f"{text.iloc[row]!r} {problem}")
    return true
