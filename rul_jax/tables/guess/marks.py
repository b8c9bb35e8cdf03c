"""Which columns of flags or words mark failures and repairs."""

import dataclasses

import numpy as np

from rul_jax.errors import require
from rul_jax.settings import Columns
from rul_jax.tables import names
from rul_jax.tables.flags import (
    FAILURE,
    Flag,
    State,
    as_words,
    clear_states,
    quoted,
    states_of,
)
from rul_jax.tables.guess.glance import FEWEST_RENEWALS, Glance
from rul_jax.tables.lives import split_lives
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet
from rul_jax.tables.stretches import Marks
from rul_jax.tables.timeline import Timeline

_STRAY = 2  # rows after a mark, up to which a unit is not said to go on
_MOST_WORDS = 1000


def taken_columns(sheet: Sheet, roles: Roles) -> list[str]:
    """The columns with any role but that of a sensor."""
    flags = [Flag.parse(sheet, flag) for flag in roles.flags]
    return [*roles.taken, *(column for flag in flags for column in flag.columns)]


def free_columns(sheet: Sheet, roles: Roles) -> list[str]:
    """The columns about which nothing is settled yet."""
    settled = {*taken_columns(sheet, roles), *roles.kept}
    return [column for column in sheet.columns if column not in settled]


def glance_at(sheet: Sheet, line: Timeline, roles: Roles) -> Glance:
    """A `Glance` at the columns that may be sensors."""
    taken = taken_columns(sheet, roles)
    return Glance.of(sheet, line, [column for column in sheet.columns if column not in taken])


def find_flags(sheet: Sheet, line: Timeline, roles: Roles, columns: Columns) -> Roles:
    """The roles with the flags that were given, and with those that names and words propose."""
    given = {kind: getattr(columns, kind) for kind in ("failed", "running", "repaired")}
    roles = dataclasses.replace(roles, **{kind: flag for kind, flag in given.items() if flag})
    for flag in filter(None, given.values()):
        Flag.parse(sheet, flag).require_met(sheet)
    flags = [column for column in free_columns(sheet, roles) if _may_be_a_flag(sheet, column)]
    if not (roles.failed or roles.running):
        roles = _with_failures(sheet, line, roles, flags)
    if not roles.repaired and (repaired := sheet.only(names.REPAIRED, flags, "repaired")):
        if not roles.tells_endings:
            _require_final(sheet, line, repaired)
        _require_renewal(sheet, line, roles, repaired)
        roles = dataclasses.replace(roles, repaired=repaired)
    return roles


def _may_be_a_flag(sheet: Sheet, column: str) -> bool:
    values = sheet.frame[column]
    if values.dtype.kind in "iuf":
        return not (values.min() < 0 or values.max() > 1) and values.nunique() <= 2
    return values.dtype.kind not in "Mm"


def _with_failures(sheet: Sheet, line: Timeline, roles: Roles, flags: list[str]) -> Roles:
    failed = sheet.only(names.FAILED, flags, "failed")
    if not failed:
        worded = [column for column in flags if has_failure_words(sheet, column)]
        alarms = [c for c in sheet.matching(names.FAILED_OR_ALARM, flags) if c not in worded]
        ending = [column for column in worded + alarms if _ends_lives(sheet, line, roles, column)]
        failed = sheet.only(".*", ending, "failed")
    running = sheet.only(names.RUNNING, [c for c in flags if c != failed], "running")
    if failed and not (roles.rul or roles.failed_at or has_failure_words(sheet, failed)):
        _require_moments(sheet, line, failed)
    if failed and running:
        _require_agreement(sheet, line, failed, running)
    elif running:
        _require_no_return(sheet, line, running)
    return dataclasses.replace(roles, failed=failed, running=running)


def has_failure_words(sheet: Sheet, column: str) -> bool:
    """Whether any cell of a column of few words says "failed" or the like."""
    if sheet.is_numeric(column) or sheet.frame[column].dtype.kind == "M":
        return False
    cells = sheet.text(column).cells
    return len(cells) < _MOST_WORDS and bool(as_words(cells).str.fullmatch(f"(?:{FAILURE})").any())


def _ends_lives(sheet: Sheet, line: Timeline, roles: Roles, column: str) -> bool:
    """An "event" or a "FAIL" may be a mere alarm. After a failure, a unit stops or is as new."""
    stretches = line.stretches
    marked = line.take(states_of(sheet, column, State.FAILED)) == State.FAILED
    last = stretches.runs(marked).last
    goes_on = stretches.last[stretches.index[last]] - last > _STRAY
    if not len(last) or goes_on.mean() < 0.1 or names.fits(names.STATUS, column):
        return bool(len(last))
    glance = glance_at(sheet, line, roles)
    return glance.shows_renewal(stretches.previous(marked) & ~marked, stretches, column)


def _says(sheet: Sheet, line: Timeline, column: str, state: State) -> Marks:
    return line.take(clear_states(sheet, column, state)) == state


def _says_stopped(sheet: Sheet, line: Timeline, running: str) -> Marks:
    states = clear_states(sheet, running, State.RUNNING, State.FAILED)
    return line.take(states, "last") == State.FAILED


def _require_moments(sheet: Sheet, line: Timeline, column: str) -> None:
    """A run of ones may mean "has failed" or "fails soon", unless it covers the whole unit."""
    marked = _says(sheet, line, column, State.FAILED)
    runs = line.stretches.runs(marked & ~line.stretches.all(marked))
    if len(runs.first) and np.median(runs.lengths) > 1:
        problem = (
            f"the flag stays on for {runs.lengths.max()} rows, so it does not mark one moment; "
            f"give --failed {quoted(column)} if the first is the failure, or else --ignore it"
        )
        raise sheet.error(line.rows[runs.first[runs.lengths.argmax()]], column, problem)


def _require_agreement(sheet: Sheet, line: Timeline, failed: str, running: str) -> None:
    both = _says(sheet, line, failed, State.FAILED) & ~_says_stopped(sheet, line, running)
    problem = f"the unit has not failed, but {failed!r} says it has; --ignore one"
    sheet.refuse(line.rows[both & line.stretches.ends], running, problem)


def _require_no_return(sheet: Sheet, line: Timeline, column: str) -> None:
    """A "running" that goes off and on again may be a duty cycle."""
    stopped = _says_stopped(sheet, line, column)
    returns = line.stretches.previous(stopped) & ~stopped & ~line.stretches.ends
    problem = (
        f"the unit runs again, so this does not mark one moment; give --running {quoted(column)} "
        "if every stop is a failure, or --keep the column as a sensor"
    )
    sheet.refuse(line.rows[returns], column, problem)


def _require_renewal(sheet: Sheet, line: Timeline, roles: Roles, column: str) -> None:
    """A repair in the middle of a life may be a small one, which leaves the wear as it was."""
    marked = _says(sheet, line, column, State.RENEWED)
    starts = line.stretches.previous(marked) & ~marked
    known = split_lives(sheet, line, roles).first
    is_new = ~np.isin(np.flatnonzero(starts), [known - 1, known, known + 1])
    glance = glance_at(sheet, line, roles)
    lives = line.stretches.split_at(np.isin(np.arange(len(starts)), known))
    require(
        is_new.sum() < FEWEST_RENEWALS or glance.shows_renewal(starts, lives, column),
        f"{sheet.name}: the readings are not as new after {column!r}; give --repaired "
        f"{quoted(column)} if a new life begins there all the same, or --keep it as a sensor",
    )


def _require_final(sheet: Sheet, line: Timeline, column: str) -> None:
    """With no word of failures, a repair may have followed one or forestalled one."""
    renewed = _says(sheet, line, column, State.RENEWED)
    goes_on = renewed & ~line.stretches.next(renewed, True)
    is_of_replacement = "replace" in column.lower()  # which the unit did not outlive
    require(
        not goes_on.any() and (is_of_replacement or not renewed.any()),
        f"{sheet.name}: {column!r} ends lives, but no column tells of failures; give --failed "
        f"{quoted(column)} if it marks them, or --repaired {quoted(column)} if it does not",
    )
