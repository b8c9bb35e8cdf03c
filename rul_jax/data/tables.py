"""Turn a table of run-to-failure records into a `Fleet`."""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rul_jax.data.files import Table
from rul_jax.data.fleet import Dataset, Fleet
from rul_jax.data.labels import lived, threshold_rule, with_labels
from rul_jax.data.leaks import end_markers, label_copies
from rul_jax.data.roles import (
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
from rul_jax.data.sheets import Sheet, plain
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
    taken = {role: getattr(found, role) for role in ("unit", "time", "rul", "failed", "running")}
    others = [c for c in sheet.frame if c not in (*taken.values(), *found.ignore)]
    keep = [*found.keep]
    if found.fails_when:
        keep.append(threshold_rule(sheet, found.fails_when)[0])
    left_out = {
        "as asked": list(found.ignore),
        "as a label": [c for c in others if re.search(_LABEL_WORD, c) and c not in keep],
        "as another id or clock": [
            c for c in sheet.matching(f"{UNIT}|{COUNTER}|{CLOCK}") if c not in keep
        ],
        "as not numbers": [c for c in others if not sheet.is_numeric(c)],
    }
    sensors = tuple(c for c in others if not any(c in names for names in left_out.values()))
    layout = Layout(found, sensors, date_unit(sheet, found))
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

    return Dataset(
        name=sheet.name,
        train=train,
        test=None if test is None else _test_fleet(test, layout),
        time_unit=layout.dated or time_unit(taken["time"]),
        notes=tuple(_notes(taken, left_out, train, found)),
        origin={"layout": dataclasses.asdict(layout)},
    )


def _notes(taken: dict, left_out: dict, train: Fleet, found: Columns) -> Iterator[str]:
    roles = [f"{role} {column!r}" for role, column in taken.items() if column]
    yield f"Columns: {', '.join(roles)}; sensors {', '.join(map(repr, train.columns))}."
    told = set(taken.values())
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
    if not labelled:
        return fleet
    gaps = np.diff(age, prepend=0)
    if gaps[i := int(gaps.argmax())] > 20 * np.median(age[fleet.last]) > 0:
        problem = f"the time is {gaps[i]:.4g} after row {sheet.frame.index[rows[i - 1]]}"
        raise sheet.error(rows[i], columns.time, f"{problem}, over 20 usual lives; correct one")
    return with_labels(fleet, sheet, rows, columns)
