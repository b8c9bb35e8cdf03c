"""Turn a table of run-to-failure records into a `Fleet`."""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rul_jax.data.fleet import Dataset, Fleet
from rul_jax.data.tables.files import Table
from rul_jax.data.tables.labels import lived, threshold_rule, with_labels
from rul_jax.data.tables.leaks import end_markers, label_copies
from rul_jax.data.tables.roles import (
    CLOCK,
    COUNTER,
    RUL,
    UNIT,
    date_unit,
    find_column,
    find_roles,
    open_with_units,
    time_unit,
    unit_and_time,
)
from rul_jax.data.tables.sheets import Sheet, plain
from rul_jax.errors import InputError, require
from rul_jax.settings import Columns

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
    found = find_roles(sheet, columns)
    keep = list(found.keep)
    if found.fails_when:
        keep.append(threshold_rule(sheet, found.fails_when)[0])
    candidates, left_out = _sort_columns(sheet, found, keep)
    layout = Layout(found, candidates, date_unit(sheet, found))
    train = _fleet(sheet, layout, labelled=True)
    _require_usable(sheet, train, keep)

    copies = [column for column in label_copies(train) if column not in keep]
    left_out["as a copy of the label"] = copies
    sensors = tuple(column for column in candidates if column not in copies)
    require(sensors, f"{sheet.name} has no sensor columns besides ids, times and labels")
    readings = np.delete(train.readings, [candidates.index(column) for column in copies], axis=1)
    train = dataclasses.replace(train, readings=readings, columns=sensors)
    layout = dataclasses.replace(layout, sensors=sensors)
    return Dataset(
        name=sheet.name,
        train=train,
        test=None if test is None else _test_fleet(test, layout),
        time_unit=layout.dated or time_unit(str(found.time)),
        notes=tuple(_notes(left_out, train, found)),
        origin={"layout": dataclasses.asdict(layout)},
    )


def _roles(found: Columns) -> dict[str, str]:
    """The column of each role that has one."""
    named = {role: getattr(found, role) for role in ("unit", "time", "rul", "failed", "running")}
    return {role: column for role, column in named.items() if column}


def _sort_columns(
    sheet: Sheet, found: Columns, keep: list[str]
) -> tuple[tuple[str, ...], dict[str, list[str]]]:
    """The columns that may be sensors; and the others, by why they are left out."""
    others = [c for c in sheet.frame if c not in (*_roles(found).values(), *found.ignore)]
    ids_and_clocks = sheet.matching(f"{UNIT}|{COUNTER}|{CLOCK}")
    left_out = {
        "as asked": list(found.ignore),
        "as a label": [c for c in others if re.search(_LABEL_WORD, c) and c not in keep],
        "as another id or clock": [c for c in ids_and_clocks if c not in keep],
        "as not numbers": [c for c in others if not sheet.is_numeric(c)],
    }
    unwanted = {column for columns in left_out.values() for column in columns}
    return tuple(c for c in others if c not in unwanted), left_out


def _require_usable(sheet: Sheet, train: Fleet, keep: list[str]) -> None:
    failures = int((~train.censored & (train.life > 0)).sum())
    require(failures >= 2, f"{sheet.name} has {failures} failed units; a sweep needs at least 2")
    usual_length = np.median(train.lengths[~train.censored])
    require(usual_length > 2, f"{sheet.name}: most units have a row or two; check --unit")
    markers = [column for column in end_markers(train) if column not in keep]
    if markers:
        raise InputError(
            f"{sheet.name}: {markers[0]!r} is set only at the last row of some units; give "
            f"--failed {markers[0]} if it marks their failure, else --ignore or --keep it"
        )


def _notes(left_out: dict[str, list[str]], train: Fleet, found: Columns) -> Iterator[str]:
    roles = [f"{role} {column!r}" for role, column in _roles(found).items()]
    yield f"Columns: {', '.join(roles)}; sensors {', '.join(map(repr, train.columns))}."
    told = set(_roles(found).values())
    for why, names in left_out.items():
        if names := [c for c in names if c not in told]:
            yield f"Left out {why}: {', '.join(map(repr, names))}."
            told.update(names)
    lives = np.quantile(train.life[~train.censored], [0, 0.5, 1])
    yield "Lives: shortest {:.4g}, median {:.4g}, longest {:.4g}.".format(*lives)
    if train.censored.any():
        yield f"Units that did not fail, used as lower bounds: {train.censored.sum()}."
    elif not (found.failed or found.running or found.fails_when or found.rul):
        yield "No column marks units still running, so each last row is taken as a failure."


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
    unit, time = unit_and_time(sheet, Columns(unit=unit, time=columns.time or before.time))
    require(
        layout or columns.time or time_unit(time) in ("cycles", "time units"),
        f"{sheet.name}: the run counts cycles; if {time!r} does too, say so with --time",
    )
    found = Columns(unit=unit, time=time, date_format=columns.date_format or before.date_format)
    dated = layout["dated"] if layout else None
    return _fleet(sheet, Layout(found, sensors, dated), labelled=False)


def _test_fleet(table: Table, layout: Layout) -> Fleet:
    sheet = open_with_units(table, layout.columns.unit)
    wanted = {
        role: getattr(layout.columns, role) for role in ("unit", "time", "rul", "date_format")
    }
    unit, time = unit_and_time(sheet, Columns(**wanted))
    rul = find_column(sheet, wanted["rul"], RUL, "rul")
    found = Columns(unit=unit, time=time, rul=rul, date_format=wanted["date_format"])
    require(found.rul, f"{sheet.name} needs a RUL column, which says how much life was left")
    test = _fleet(sheet, dataclasses.replace(layout, columns=found), labelled=True)
    if test.censored.any():
        unit = test.units[test.censored.argmax()]
        raise InputError(f"{sheet.name}: the RUL of test unit {str(unit)!r} is capped or unknown")
    return test


def _fleet(sheet: Sheet, layout: Layout, *, labelled: bool) -> Fleet:
    columns = layout.columns
    assert columns.unit and columns.time
    units, unit = _units(sheet, columns.unit)
    time = _times(sheet, columns.time, layout)
    rows = np.lexsort((time, unit))
    _refuse_repeats(sheet, columns.time, rows, units, unit[rows], time[rows])
    rows = lived(sheet, rows, unit[rows], columns)

    readings = np.empty((len(rows), len(layout.sensors)), np.float32)
    for i, sensor in enumerate(layout.sensors):
        readings[:, i] = sheet.numbers(sheet.named(sensor))[rows]
    lengths = np.bincount(unit[rows])
    start = time[rows[np.cumsum(lengths) - lengths]]
    age = time[rows] - np.repeat(start, lengths)
    start = start * np.nan if layout.dated else start
    left, censored = np.zeros(len(units)), np.ones(len(units), bool)
    fleet = Fleet(units, lengths, start, age, readings, layout.sensors, left, censored)
    if not labelled:
        return fleet
    _refuse_leaps(sheet, columns.time, rows, fleet)
    return with_labels(fleet, sheet, rows, columns)


def _units(sheet: Sheet, column: str) -> tuple[np.ndarray, np.ndarray]:
    """The ids in order, with 2 before 10; and each row's place among them."""
    ids = sheet.text(column)
    sheet.filled(column, (ids == "").to_numpy(bool))
    codes, distinct = pd.factorize(ids)
    units = np.asarray(distinct, str)
    by_name = np.lexsort((units, np.strings.str_len(units)))
    return units[by_name], np.argsort(by_name)[codes]


def _times(sheet: Sheet, column: str, layout: Layout) -> np.ndarray:
    if layout.dated:
        dates = sheet.dates(column, layout.columns.date_format)
        return ((dates - dates.min()) / pd.Timedelta(1, layout.dated)).to_numpy(float)
    time = sheet.numbers(column)
    sheet.filled(column, np.isnan(time))
    return time


def _refuse_repeats(
    sheet: Sheet,
    column: str,
    rows: np.ndarray,
    units: np.ndarray,
    unit: np.ndarray,
    time: np.ndarray,
) -> None:
    repeated = (np.diff(unit) == 0) & (np.diff(time) == 0)
    if repeated.any():
        i = int(repeated.argmax())
        problem = (
            f"unit {str(units[unit[i]])!r} has this time in row {sheet.frame.index[rows[i]]} too; "
            "keep one row per unit and time, or name other columns with --unit and --time"
        )
        raise sheet.error(rows[i + 1], column, problem)


def _refuse_leaps(sheet: Sheet, column: str, rows: np.ndarray, fleet: Fleet) -> None:
    """A time that is far from its unit's others is a slip of the pen."""
    gaps = np.diff(fleet.age, prepend=0)
    i = int(gaps.argmax())
    if gaps[i] > 20 * np.median(fleet.age[fleet.last]) > 0:
        problem = f"the time is {gaps[i]:.4g} after row {sheet.frame.index[rows[i - 1]]}"
        raise sheet.error(rows[i], column, f"{problem}, over 20 usual lives; correct one")
