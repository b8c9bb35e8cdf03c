"""Which columns tell units apart. With the clock, they must name every row once."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd

from rul_jax.errors import InputError, require
from rul_jax.settings import Columns
from rul_jax.tables import names
from rul_jax.tables.flags import FAILURE, quoted
from rul_jax.tables.guess.clocks import rising_clocks, split_names
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet, listed
from rul_jax.tables.stretches import Stretches
from rul_jax.tables.timeline import Timeline, are_copies, first_repeat, ids_of, sort_rows

_MOST_TRIED = 8  # other columns that are tried as a part of the unit's name


def find_order(sheet: Sheet, columns: Columns) -> Roles:
    """The roles that put a table's rows in order."""
    refusals = []
    for units in _units_to_try(sheet, columns):
        found = {}
        for unit in units:
            try:
                found[unit] = _with_unit(sheet, unit, columns)
            except InputError as refusal:
                refusals.append(refusal)
        if found:
            return _only_one(sheet, found)
    raise refusals[0]


def _units_to_try(sheet: Sheet, columns: Columns) -> list[list[tuple[str, ...]]]:
    """Rivals stand in one list, and a later list is tried only if all before it fail."""
    if columns.unit:
        return [[tuple(map(sheet.named, split_names(sheet, columns.unit)))]]
    named = sheet.matching(names.UNIT)
    maybe = sheet.matching(names.UNIT_OR_SENSOR)
    named += [column for column in maybe if not sheet.is_numeric(column)]
    whole = [column for column in maybe if sheet.share(column, r"\d+") == 1]
    grouping = [column for column in named if 1 < len(sheet.text(column).cells) < len(sheet.frame)]
    files = sheet.added[:1] if len(sheet.parts) > 1 and not named else ()
    lists: list = [[(c,) for c in found] for found in (grouping or named or whole, files)]
    if not any(lists):
        lone = ", or --unit file for a single machine" if sheet.added else ""
        raise InputError(
            f"{sheet.name}: no column tells units apart; give --unit COLUMN{lone}; "
            f"it has {listed(sheet.columns)}"
        )
    return lists


def _only_one(sheet: Sheet, found: dict[tuple[str, ...], Roles]) -> Roles:
    """Two columns that group the rows alike are one reading."""
    first, *others = found
    count = len(ids_of(sheet, first).cells)
    for other in others:
        require(
            len(ids_of(sheet, other).cells) == count == len(ids_of(sheet, first + other).cells),
            f"{sheet.name}: {first[0]!r} or {other[0]!r} could be the unit column; "
            "choose with --unit COLUMN",
        )
    return found[first]


def _with_unit(sheet: Sheet, unit: tuple[str, ...], columns: Columns) -> Roles:
    life = sheet.named(columns.life) if columns.life else None
    if len(unit) > 1 and names.fits(names.LIFE_OR_RUN, unit[-1]):
        unit, life = unit[:-1], unit[-1]
    restarts = sheet.named(columns.restarts) if columns.restarts else None
    life = life or _numbered_lives(sheet, unit)
    rising = [
        (clock.rank, dataclasses.replace(roles, life=life, restarts=restarts))
        for clock, roles in rising_clocks(sheet, unit, columns)
    ]
    fitting = [(rank, roles) for rank, roles in rising if _orders_rows(sheet, roles)]
    if not fitting:
        return _mended(sheet, rising[0][1], columns)
    best = [roles for rank, roles in fitting if rank == fitting[0][0]]
    require(
        len(best) == 1 or all(roles.dated for roles in best),
        f"{sheet.name}: {' or '.join(repr(roles.time[0]) for roles in best)} could be the time "
        "column; choose with --time COLUMN",
    )
    return best[0]


def _numbered_lives(sheet: Sheet, unit: tuple[str, ...]) -> str | None:
    """A column that is named as a life's number, and that has few values for each machine."""
    machines = len(ids_of(sheet, unit).cells)
    for column in sheet.matching(names.LIFE):
        is_filled = not sheet.frame[column].hasnans
        if (
            is_filled
            and machines < len(ids_of(sheet, (*unit, column)).cells) < len(sheet.frame) / 3
        ):
            return column
    return None


def _orders_rows(sheet: Sheet, roles: Roles) -> bool:
    line = sort_rows(sheet, roles)
    if line.repeats.any() and not roles.summarise:
        return are_copies(sheet, line) and not _starts_again(sheet, roles, line)
    return roles.restarts == roles.time[0] or not _starts_again(sheet, roles, line)


def _starts_again(sheet: Sheet, roles: Roles, line: Timeline) -> bool:
    """Whether, down the file, a unit's clock runs from about its beginning more than once."""
    if roles.life:
        return False
    in_file = sort_rows(sheet, dataclasses.replace(roles, restarts=roles.time[0]))
    units, runs = line.stretches, in_file.stretches
    if len(runs.first) == len(units.first) or runs.starts.mean() > 0.25:
        return False
    gaps = units.change(line.time)
    is_usual = np.isclose(gaps[gaps > 0], units.usual_step(line.time))
    if is_usual.mean() > 0.9 and are_copies(sheet, line):
        return False  # the pieces dovetail, so the file is merely sorted by something else

    begin, end = line.time[units.first], line.time[units.last]
    unit = units.index[runs.first]
    is_early = in_file.time[runs.first] <= (begin + 0.1 * (end - begin))[unit]
    return bool(np.bincount(unit[is_early]).max() > 1)


def _mended(sheet: Sheet, roles: Roles, columns: Columns) -> Roles:
    """Times repeat within a unit. Find the one way to read that, or refuse with the likely ways."""
    line = sort_rows(sheet, roles)
    completing = list(_completing_columns(sheet, roles))
    places = [column for column in completing if column in sheet.matching(names.PLACE)]
    if places and not columns.unit:
        return dataclasses.replace(roles, unit=(places[0], *roles.unit))

    clock, restarts = roles.time[0], _starts_again(sheet, roles, line)
    spans_files = _spans_files(sheet, line)
    require(
        not restarts or spans_files or not _runs_end_together(sheet, roles),
        f"{sheet.name}: each unit has the same times several times over, as when every sensor has "
        "rows of its own; give each sensor a column, with one row for each unit and time",
    )
    if restarts and not spans_files and _may_tell_endings(sheet, columns):
        return dataclasses.replace(roles, restarts=clock)

    units = " ".join(f"--unit {quoted(column)}" for column in roles.unit)
    ways = [f"--unit {quoted(c)} {units} if it tells units apart" for c in completing[:1]]
    if spans_files:
        ways = [f"--unit {quoted(sheet.added[0])} {units} if each file has its own units"]
    elif restarts:
        ways.append(f"--restarts {quoted(clock)} if it starts again with each life")
    else:
        ways.append("--summarise mean if several rows of the same sensors make up one time")
    if not line.repeats.any():
        raise InputError(f"{sheet.name}: {clock!r} starts again within a unit; give {ways[-1]}")
    row, fact = first_repeat(sheet, line)
    raise sheet.error(row, clock, f"{fact}; keep one of the rows, or give {', or '.join(ways)}")


def _runs_end_together(sheet: Sheet, roles: Roles) -> bool:
    """Lives differ in length, where the sensors of one life do not."""
    line = sort_rows(sheet, dataclasses.replace(roles, restarts=roles.time[0]))
    last = line.stretches.last
    ends = pd.Series(line.time[last]).groupby(line.machine[last])
    return bool((ends.nunique() == 1).all())


def _completing_columns(sheet: Sheet, roles: Roles) -> Iterator[str]:
    """The columns of few values with which the unit and the time would name every row once."""
    others = [c for c in sheet.columns if c not in roles.taken and not sheet.share(c, r".*\.\d+")]
    no_ids = "|".join([*names.CALENDAR, names.CLOCK, names.CLOCK_OR_SENSOR, names.RUL])
    others = [column for column in others if not names.fits(no_ids, column)]
    others.sort(key=lambda column: not names.is_usual_id(column))
    for column in others[:_MOST_TRIED]:
        if not sheet.frame[column].hasnans and len(sheet.text(column).cells) < len(sheet.frame) / 5:
            line = sort_rows(sheet, dataclasses.replace(roles, unit=(column, *roles.unit)))
            ends = pd.Series(line.time[line.stretches.last])
            # A tag, a phase or a shift would cut each unit into pieces that all end with it.
            machine = ids_of(sheet, roles.unit).codes[line.rows[line.stretches.last]]
            spread = ends.groupby(machine).agg(np.ptp).median()
            are_apart = spread > line.stretches.usual_step(line.time) or names.is_usual_id(column)
            if are_apart and not line.repeats.any():
                yield column


def _spans_files(sheet: Sheet, line: Timeline) -> bool:
    """Whether the rows that share a unit and a time are in different files."""
    if len(sheet.parts) < 2:
        return False
    file = sheet.text(sheet.added[0]).codes[line.rows]
    return bool((Stretches.of(file).starts & line.repeats).any())


def _may_tell_endings(sheet: Sheet, columns: Columns) -> bool:
    """Without such a column, a second run of the clock could as well be a test unit's."""
    told = columns.rul or columns.failed or columns.running or columns.fails_when
    named = sheet.matching(f"{names.RUL}|{names.FAILED}|{names.RUNNING}")
    texts = [column for column in sheet.columns if not sheet.is_numeric(column)]
    return bool(told or named or any(sheet.share(column, FAILURE) for column in texts))
