"""Tables that come after the training records, and must be read in the same way."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rul_jax.errors import InputError, require
from rul_jax.fleet.records import Fleet
from rul_jax.settings import Columns
from rul_jax.tables import names
from rul_jax.tables.files import Table
from rul_jax.tables.flags import Flag
from rul_jax.tables.guess import open_table, with_choices
from rul_jax.tables.guess.codes import with_codes
from rul_jax.tables.guess.countdown import Countdown
from rul_jax.tables.guess.endings import ALL_ROWS, with_restarts
from rul_jax.tables.guess.marks import find_flags
from rul_jax.tables.guess.order import find_order
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet, listed
from rul_jax.tables.stretches import Stretches
from rul_jax.tables.strict import read_lives
from rul_jax.tables.timeline import Timeline, timeline_of


def read_test(table: Table, trained: Roles) -> tuple[Fleet, bool]:
    """Test units, whose RUL column says what was left; and whether sorting reordered them."""
    sheet, roles = _open_like(table, trained, Columns())
    rul = sheet.find(trained.rul or "") or sheet.only(names.RUL, sheet.columns, "rul")
    require(rul, f"{sheet.name} needs a RUL column, which says how much life was left")
    roles = dataclasses.replace(roles, rul=rul)
    line = timeline_of(sheet, roles)
    countdown = Countdown.of(sheet, line, roles)
    countdown.require_valid()
    require(
        0.8 < countdown.pace() < 1.25,
        f"{sheet.name}: {rul!r} falls {countdown.pace():g} times as fast as the training table's "
        "RUL; give both in one unit",
    )
    test = read_lives(sheet, line, dataclasses.replace(roles, rul_at_end=countdown.is_level)).fleet
    unknown = test.units[test.censored & (test.left == 0)]
    require(not len(unknown), f"{sheet.name}: the RUL of test unit {listed(unknown, 1)} is unknown")
    reordered = bool((np.diff(line.rows[line.stretches.last]) < 0).any())
    if not test.censored.any():
        return test, reordered
    # These units' labels never leave the cap, and are used as given.
    labels = np.where(test.per_row(test.censored), test.per_row(test.left), test.rul)
    known = dataclasses.replace(test, labels=labels, censored=np.zeros_like(test.censored))
    return known, reordered


def read_in_service(
    table: Table, trained: Roles | Sequence[str], columns: Columns, *, renewed: bool = False
) -> Fleet:
    """Each machine's current life. ``trained`` is a run's roles or, if it has none, its sensors.

    ``renewed`` says that the run's machines had several lives.
    """
    if isinstance(trained, Roles):
        sheet, roles = _open_like(table, trained, columns)
        roles = _with_endings_of(sheet, roles, trained)
    else:
        sheet, roles = _open_in_cycles(table, trained, columns)
    line = timeline_of(sheet, roles)
    roles = _with_own_endings(sheet, line, roles, columns)
    fleet = _current_lives(read_lives(sheet, line, roles).fleet)
    if not roles.tells_endings:
        fleet = dataclasses.replace(fleet, censored=np.ones_like(fleet.censored))
    is_split = roles.tells_endings or roles.repaired or roles.life or roles.restarts
    if renewed and not (is_split or columns.one_life):
        _require_one_life(sheet, fleet)
    return _up_to_stop(fleet) if roles.stop and not roles.rul else fleet


def _open(table: Table, columns: Columns) -> Sheet:
    """A column that training ignored need not be there now."""
    sheet = open_table(table, columns)
    return sheet.without([name for name in columns.ignore if sheet.find(name)])


def _open_in_cycles(table: Table, sensors: Sequence[str], columns: Columns) -> tuple[Sheet, Roles]:
    """For a run on C-MAPSS or the simulator."""
    sheet = _open(table, columns)
    roles = with_choices(sheet, find_order(sheet, columns), columns)
    clock = roles.time[0]
    require(
        not roles.dated and (columns.time or names.counted_in(clock) in ("cycles", None)),
        f"{sheet.name}: the run counts cycles; if {clock!r} does too, say so with --time",
    )
    return sheet, with_codes(sheet, dataclasses.replace(roles, sensors=sensors), sensors)


def _open_like(table: Table, trained: Roles, columns: Columns) -> tuple[Sheet, Roles]:
    """The table, with the order and the sensors of the training table. What is said now wins."""
    sheet = _open(table, dataclasses.replace(columns, unit=columns.unit or trained.unit))
    require(
        columns.time or all(map(sheet.find, trained.time)),
        f"{sheet.name} has no column {trained.time[0]!r}; name one in the same unit with --time",
    )
    names_its_units = sheet.matching(names.UNIT) and set(trained.unit) <= set(sheet.added)
    has_same_unit = all(map(sheet.find, trained.unit)) and not names_its_units
    others: dict = {
        role: getattr(columns, role) or sheet.find(getattr(trained, role) or "")
        for role in ("stop", "life", "restarts")
    }
    hints = dataclasses.replace(
        columns,
        unit=columns.unit or (trained.unit if has_same_unit else ()),
        time=columns.time or trained.time,
        date_format=columns.date_format or trained.date_format,
        summarise=trained.summarise or columns.summarise[:1],
        **others,
    )
    roles = with_choices(sheet, find_order(sheet, hints), columns)
    require(
        bool(roles.dated) == bool(trained.dated),
        f"{sheet.name}: {roles.time[0]!r} must hold {'dates' if trained.dated else 'numbers'}, "
        "as the run's clock did",
    )
    missing = {name: (*trained.missing.get(name, ()), *columns.missing) for name in trained.sensors}
    roles = dataclasses.replace(
        roles,
        dated=trained.dated,
        is_age=trained.is_age,
        categories=trained.categories,
        pace=trained.pace,
        sensors=trained.sensors,
        missing=dict(trained.missing) | dict(roles.missing) | missing,
        kept=(*trained.kept, *roles.kept),
    )
    return sheet, with_codes(sheet, roles, roles.sensors)


def _with_endings_of(sheet: Sheet, roles: Roles, trained: Roles) -> Roles:
    """The run's columns that end lives, where today's table has them."""
    found: dict = {kind: sheet.find(getattr(trained, kind) or "") for kind in ("rul", "failed_at")}
    for kind in ("failed", "running", "repaired"):
        flag = getattr(trained, kind)
        found[kind] = flag if flag and _is_there(sheet, flag) else None
    strays = ALL_ROWS if trained.stray_rows == ALL_ROWS else 0
    return dataclasses.replace(roles, **found, fails_when=trained.fails_when, stray_rows=strays)


def _is_there(sheet: Sheet, flag: str) -> bool:
    try:
        return bool(Flag.parse(sheet, flag))
    except InputError:
        return False


def _with_own_endings(sheet: Sheet, line: Timeline, roles: Roles, columns: Columns) -> Roles:
    """What is said now about the ends of lives, and any clear flags that training did not have."""
    kinds = ("rul", "failed_at", "failed", "running", "repaired", "fails_when")
    said = {kind: getattr(columns, kind) for kind in kinds if getattr(columns, kind)}
    roles = dataclasses.replace(roles, **said, rul_at_end=True)
    roles = dataclasses.replace(roles, kept=(*roles.kept, *map(sheet.named, roles.sensors)))
    roles = find_flags(sheet, line, roles, Columns())
    if roles.tells_endings and not roles.rul:  # beside a RUL, a flag says only how a life will end
        roles = dataclasses.replace(roles, rul=sheet.only(names.RUL, sheet.columns, "rul"))
    if roles.rul:
        Countdown.of(sheet, line, roles).require_valid()
    if roles.tells_endings:
        roles = with_restarts(sheet, line, roles)
    return dataclasses.replace(roles, stray_rows=ALL_ROWS) if columns.one_life else roles


def _current_lives(fleet: Fleet) -> Fleet:
    if fleet.machines is None:
        return fleet
    by_machine = dataclasses.replace(fleet, units=fleet.machines, machines=None)
    return by_machine.take(Stretches.of(fleet.machines).ends)


def _require_one_life(sheet: Sheet, fleet: Fleet) -> None:
    """Refuse records in which a reading leaps back to where it began, with nothing to say why."""
    units = Stretches(fleet.age == 0)
    for values in fleet.readings.T.astype(float):
        neighbours = [units.previous(values, np.nan), values, units.next(values, np.nan)]
        smooth = np.median(neighbours, axis=0)  # so that one odd reading is no leap
        away = np.abs(smooth - np.repeat(values[units.first], units.lengths))
        steps = np.abs(units.change(values))
        usual = np.quantile(steps[steps > 0], 0.75) if (steps > 0).any() else np.inf
        is_back = (units.change(away) < -4 * usual) & (away < units.previous(away, 0) / 2)
        renewed = fleet.units[np.unique(units.index[is_back])]
        require(
            not len(renewed),
            f"{sheet.name}: the readings of unit {listed(renewed, 1)} leap back as if it were "
            "renewed; add the column that marks the ends of lives, or give --one-life",
        )


def _up_to_stop(fleet: Fleet) -> Fleet:
    """A unit's last readings hold until its last interval stops, which is the present."""
    has_more = fleet.left > 0
    last = fleet.last[has_more]
    return dataclasses.replace(
        fleet,
        lengths=fleet.lengths + has_more,
        age=np.insert(fleet.age, last + 1, fleet.life[has_more]),
        readings=np.insert(fleet.readings, last + 1, fleet.readings[last], axis=0),
        left=np.zeros_like(fleet.left),
    )
