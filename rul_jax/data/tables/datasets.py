"""Tables for a sweep, and later tables that must be read in the same way."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

from rul_jax.data.fleet import Dataset, Fleet
from rul_jax.data.tables import names
from rul_jax.data.tables.files import Table
from rul_jax.data.tables.guess import open_table, without_ignored
from rul_jax.data.tables.guess.countdown import pace_of
from rul_jax.data.tables.guess.endings import ALL_ROWS, find_flags, only_one, with_restarts
from rul_jax.data.tables.guess.order import find_order
from rul_jax.data.tables.guess.sensors import find_codes
from rul_jax.data.tables.inspection import Inspection
from rul_jax.data.tables.roles import Roles
from rul_jax.data.tables.sheet import Sheet, listed
from rul_jax.data.tables.strict import read_lives
from rul_jax.data.tables.timeline import changes, ends_of, timeline_of
from rul_jax.errors import InputError, require
from rul_jax.settings import Columns


def dataset_of(found: Inspection, test: Table | None = None) -> Dataset:
    """Training records and, if given, test records whose RUL column says what was left."""
    train = found.fleet
    failures = int((~train.censored & (train.life > 0)).sum())
    require(failures >= 2, f"{found.name} has {failures} failed units; a sweep needs at least 2")
    usual_length = np.median(train.lengths[~train.censored]) + bool(found.roles.stop)
    require(usual_length > 2, f"{found.name}: most lives have a row or two; see 'rul-jax inspect'")

    cap = _cap_of_labels(train)
    tested = None if test is None else _test_fleet(test, found.roles)
    if tested is not None and (test_cap := _cap_of_labels(tested)):
        cap = min(cap or train.default_cap(), test_cap)
    return Dataset(
        name=found.name,
        train=train,
        test=tested,
        cap=cap,
        time_unit=found.time_unit,
        notes=found.notes,
        origin={"roles": dataclasses.asdict(found.roles), "renewed": train.machines is not None},
    )


def _cap_of_labels(fleet: Fleet) -> float | None:
    """The highest label, where the user's labels start level."""
    if fleet.labels is None:
        return None
    failed = fleet.first[~fleet.censored & (fleet.lengths > 1)]
    starts_level = fleet.labels[failed] == fleet.labels[failed + 1]
    is_cut = fleet.labels[failed] < 0.95 * fleet.per_row(fleet.life)[failed]
    return float(fleet.labels[failed].max()) if (starts_level & is_cut).any() else None


def _open_alike(table: Table, trained: Roles | None, columns: Columns) -> tuple[Sheet, Roles]:
    """A later table, and the roles that order it. What the user says now comes first."""
    unit = columns.unit or (trained.unit if trained else ())
    sheet = without_ignored(open_table(table, dataclasses.replace(columns, unit=unit)), columns)
    if trained is None:
        roles = find_order(sheet, columns)
        clock = roles.time[0]
        require(
            not roles.dated and (columns.time or names.counted_in(clock) in ("cycles", None)),
            f"{sheet.name}: the run counts cycles; if {clock!r} does too, say so with --time",
        )
        return sheet, roles

    def if_there(*given: str | None) -> list[str]:
        found = [sheet.find(name) for name in given if name]
        return [column for column in found if column] if all(found) else []

    require(
        columns.time or if_there(*trained.time),
        f"{sheet.name} has no column {trained.time[0]!r}; name one in the same unit with --time",
    )
    is_by_file = trained.unit == ("file",)  # and today's table may name its units
    unit = [] if is_by_file and sheet.matching(names.UNIT) else if_there(*trained.unit)
    hints = dataclasses.replace(
        columns,
        unit=columns.unit or (unit and unit + if_there(trained.life)),
        time=columns.time or trained.time,
        stop=columns.stop or next(iter(if_there(trained.stop)), None),
        restarts=columns.restarts or next(iter(if_there(trained.restarts)), None),
        date_format=columns.date_format or trained.date_format,
        summarise=trained.summarise or columns.summarise[:1],
    )
    roles = find_order(sheet, hints)
    require(
        bool(roles.dated) == bool(trained.dated),
        f"{sheet.name}: {roles.time[0]!r} must hold {'dates' if trained.dated else 'numbers'}, "
        "as the run's clock did",
    )
    return sheet, dataclasses.replace(roles, dated=trained.dated, pace=trained.pace)


def _with_sensors(
    sheet: Sheet, roles: Roles, trained: Roles | None, sensors: Sequence[str], columns: Columns
) -> Roles:
    """The run's sensors, with its error codes and any new ones."""
    missing: dict[str, tuple] = {}
    for sensor in sensors:
        known = (*columns.missing, *(trained.missing.get(sensor, ()) if trained else ()))
        missing |= find_codes(sheet, [sensor], dataclasses.replace(columns, missing=known))
    return dataclasses.replace(roles, sensors=sensors, missing=missing)


def _test_fleet(table: Table, trained: Roles) -> Fleet:
    sheet, roles = _open_alike(table, trained, Columns())
    rul = (trained.rul and sheet.find(trained.rul)) or only_one(
        sheet, sheet.matching(names.RUL), "rul"
    )
    require(rul, f"{sheet.name} needs a RUL column, which says how much life was left")
    roles = _with_sensors(
        sheet, dataclasses.replace(roles, rul=rul), trained, trained.sensors, Columns()
    )
    line = timeline_of(sheet, roles)
    pace = pace_of(sheet, line, roles, may_be_level=True)
    require(
        pace is None or 0.8 < pace < 1.25,
        f"{sheet.name}: {rul!r} falls {pace or 0:g} times as fast as the training table's RUL; "
        "give both in one unit",
    )
    test = read_lives(sheet, line, dataclasses.replace(roles, rul_at_end=pace is None)).fleet
    unknown = test.units[test.censored & (test.left == 0)]
    require(not len(unknown), f"{sheet.name}: the RUL of test unit {listed(unknown, 1)} is unknown")
    if not test.censored.any():
        return test
    # These units' labels never leave the cap, and are used as given.
    labels = np.where(test.per_row(test.censored), test.per_row(test.left), test.rul)
    return dataclasses.replace(test, labels=labels, censored=np.zeros_like(test.censored))


def read_in_service(
    table: Table,
    trained: Roles | None,
    sensors: Sequence[str],
    columns: Columns,
    longest: float = np.inf,
) -> Fleet:
    """Each machine's current life, read with a finished run's roles if it has any.

    Records over ``longest`` are refused unless a column says where their lives end.
    """
    sheet, roles = _open_alike(table, trained, columns)
    roles = _with_sensors(sheet, roles, trained, trained.sensors if trained else sensors, columns)
    line = timeline_of(sheet, roles)
    roles = _with_endings(sheet, roles, trained or roles, columns)
    if roles.rul:
        pace_of(sheet, line, roles, may_be_level=True)
    if roles.tells_endings:
        roles = with_restarts(sheet, line, roles)
    strays = ALL_ROWS if columns.one_life else (trained or roles).stray_rows
    roles = dataclasses.replace(roles, rul_at_end=True, stray_rows=strays)
    fleet = read_lives(sheet, line, roles).fleet
    if not roles.tells_endings:
        fleet = dataclasses.replace(fleet, censored=np.ones_like(fleet.censored))
    if fleet.machines is not None:
        by_machine = dataclasses.replace(fleet, units=fleet.machines, machines=None)
        return by_machine.take(ends_of(changes(fleet.machines)))
    too_long = fleet.units[fleet.age[fleet.last] > longest]
    require(
        roles.tells_endings or roles.repaired or columns.one_life or not len(too_long),
        f"{sheet.name}: unit {listed(too_long, 1)} spans more than any life in training, where "
        "machines had several; add the column that marks failures, or give --one-life",
    )
    return fleet


def _with_endings(sheet: Sheet, roles: Roles, trained: Roles, columns: Columns) -> Roles:
    """The run's columns that end lives, where today's table has them; or else its own."""
    kinds = ("failed", "running", "repaired", "rul")
    known = {kind: flag for kind in kinds if (flag := getattr(trained, kind))}
    there = {kind: flag for kind, flag in known.items() if sheet.find(flag.partition("=")[0])}
    given = {kind: flag for kind in kinds if (flag := getattr(columns, kind))}
    roles = dataclasses.replace(roles, fails_when=columns.fails_when or trained.fails_when)
    if there or given:
        return dataclasses.replace(roles, **(there | given))
    with contextlib.suppress(InputError):  # a column that cannot be read as flags has no role here
        found = find_flags(sheet, timeline_of(sheet, roles), roles, columns)
        return dataclasses.replace(found, fails_when=roles.fails_when)
    return roles
