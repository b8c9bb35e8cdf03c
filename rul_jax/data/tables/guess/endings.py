"""Which columns say how lives ended, and whether a machine has had several."""

import dataclasses

import numpy as np

from rul_jax.data.tables import names
from rul_jax.data.tables.flags import FAILURE, State, as_words, clear_states, quoted, states_of
from rul_jax.data.tables.guess.countdown import pace_of
from rul_jax.data.tables.lives import split_lives
from rul_jax.data.tables.roles import Roles
from rul_jax.data.tables.sheet import Sheet
from rul_jax.data.tables.timeline import Timeline, before, changes, ends_of, timeline_of
from rul_jax.errors import InputError, require
from rul_jax.settings import Columns

ALL_ROWS = 2**31
"""As `Roles.stray_rows`, it leaves each machine one life."""

_SHORT = 0.1  # of a usual life's rows


def find_endings(
    sheet: Sheet, line: Timeline, roles: Roles, columns: Columns
) -> tuple[Timeline, Roles]:
    """The roles with all that ends lives, and the timeline in the unit of any RUL column."""
    roles = find_flags(sheet, line, roles, columns)
    roles = dataclasses.replace(roles, running_at_end=columns.running_at_end)
    if rul := _rul_column(sheet, columns):
        roles = dataclasses.replace(roles, rul=rul)
        pace = pace_of(sheet, line, roles, may_be_level=bool(columns.rul))
        roles = dataclasses.replace(roles, pace=pace or 1.0, rul_at_end=pace is None)
        line = line if roles.pace == 1 else timeline_of(sheet, roles)
    roles = with_restarts(sheet, line, roles)
    return line, dataclasses.replace(roles, stray_rows=_stray_rows(sheet, line, roles, columns))


def only_one(sheet: Sheet, found: list[str], flag: str) -> str | None:
    """The one column that was found for a flag, if any."""
    require(
        len(found) < 2,
        f"{sheet.name}: {' or '.join(map(repr, found))} could be the {flag} column; "
        f"choose with --{flag} COLUMN",
    )
    return found[0] if found else None


def _rul_column(sheet: Sheet, columns: Columns) -> str | None:
    if columns.rul:
        return sheet.named(columns.rul)
    kept = list(map(sheet.named, columns.keep))
    found = [] if columns.fails_when else [c for c in sheet.matching(names.RUL) if c not in kept]
    return only_one(sheet, found, "rul")


def _spelt_out(sheet: Sheet, flag: str | None) -> str | None:
    """A flag that the user gave, with its column as the table spells it."""
    if flag is None:
        return None
    name, equals, values = flag.partition("=")
    found = sheet.named(name.strip()) + equals + values
    is_met = not equals or (states_of(sheet, found, State.FAILED) == State.FAILED).any()
    require(is_met, f"{sheet.name}: no cell of {name!r} holds {values!r}")
    return found


def find_flags(sheet: Sheet, line: Timeline, roles: Roles, columns: Columns) -> Roles:
    """The roles with the columns of flags or words that mark failures and repairs."""
    flags = (
        _spelt_out(sheet, flag) for flag in (columns.failed, columns.running, columns.repaired)
    )
    failed, running, repaired = flags
    roles = dataclasses.replace(
        roles, failed=failed, running=running, repaired=repaired, fails_when=columns.fails_when
    )
    spoken_for = [*roles.taken, *map(sheet.named, columns.keep)]
    free = [column for column in sheet.columns if column not in spoken_for]
    has_rul = bool(columns.rul or sheet.matching(names.RUL))

    def named(pattern: str) -> list[str]:
        return [c for c in sheet.matching(pattern) if c in free and _has_few_values(sheet, c)]

    repaired = repaired or only_one(sheet, named(names.REPAIRED), "repaired")
    if not (failed or running):
        worded = [column for column in free if _has_failure_words(sheet, column)]
        failed = only_one(sheet, named(names.FAILED) or worded, "failed")
        failed = failed or _final_event(sheet, line, named(names.FAILED_OR_ALARM))
        running = only_one(sheet, [c for c in named(names.RUNNING) if c != failed], "running")
        if failed and not has_rul:
            _require_moments(sheet, line, failed)
        if failed and running:
            _require_agreement(sheet, line, failed, running)
        elif running:
            _require_no_return(sheet, line, running)
    if repaired and not (failed or running or has_rul or columns.fails_when or columns.repaired):
        _require_final(sheet, line, repaired)
    return dataclasses.replace(roles, failed=failed, running=running, repaired=repaired)


def _has_few_values(sheet: Sheet, column: str) -> bool:
    return not sheet.is_numeric(column) or sheet.frame[column].nunique() <= 2


def _has_failure_words(sheet: Sheet, column: str) -> bool:
    if sheet.is_numeric(column) or sheet.frame[column].dtype.kind == "M":
        return False
    cells = sheet.text(column).cells
    return len(cells) < 1000 and bool(as_words(cells).str.fullmatch(FAILURE).any())


def _final_event(sheet: Sheet, line: Timeline, columns: list[str]) -> str | None:
    """An "event" or a "fault" may be a mere alarm, unless no unit's records go on without it."""
    for column in columns:
        state = line.take(states_of(sheet, column, State.FAILED))
        marked = state == State.FAILED
        is_clear = marked.any() and (state != State.UNCLEAR).all()
        if is_clear and not (before(marked, line.starts) & ~marked).any():
            return column
    return None


def _require_moments(sheet: Sheet, line: Timeline, column: str) -> None:
    """A run of ones may mean "has failed" or "fails soon". Words mean the former."""
    if _has_failure_words(sheet, column):
        return
    marked = line.take(clear_states(sheet, column, State.FAILED)) == State.FAILED
    first = np.flatnonzero(marked & ~before(marked, line.starts))
    last = np.flatnonzero(marked & (ends_of(line.starts) | ~np.roll(marked, -1)))
    is_partial = ~(line.starts[first] & ends_of(line.starts)[last])
    rows = (last - first + 1)[is_partial]
    if len(rows) and np.median(rows) > 1:
        problem = (
            f"the flag stays on for {rows.max()} rows, so it does not mark one moment; give "
            f"--failed {quoted(column)} if the first is the failure, or else --ignore it"
        )
        raise sheet.error(line.rows[first[is_partial][rows.argmax()]], column, problem)


def _require_agreement(sheet: Sheet, line: Timeline, failed: str, running: str) -> None:
    says_failed = line.take(clear_states(sheet, failed, State.FAILED)) == State.FAILED
    says_not = line.take(clear_states(sheet, running, State.RUNNING, State.FAILED)) != State.FAILED
    problem = f"the unit has not failed, but {failed!r} says it has; --ignore one"
    sheet.refuse(line.rows[says_failed & says_not & ends_of(line.starts)], running, problem)


def _require_no_return(sheet: Sheet, line: Timeline, column: str) -> None:
    """A "running" that goes off and on again may be a duty cycle."""
    stopped = line.take(clear_states(sheet, column, State.RUNNING, State.FAILED)) == State.FAILED
    returns = before(stopped, line.starts) & ~stopped & ~ends_of(line.starts)
    problem = (
        f"the unit runs again, so this does not mark one moment; give --running {quoted(column)} "
        "if every stop is a failure, or --keep the column as a sensor"
    )
    sheet.refuse(line.rows[returns], column, problem)


def _require_final(sheet: Sheet, line: Timeline, column: str) -> None:
    """With no word of failures, a repair may have followed one or forestalled one."""
    renewed = line.take(clear_states(sheet, column, State.RENEWED)) == State.RENEWED
    goes_on = np.flatnonzero(before(renewed, line.starts) & ~renewed)
    if len(goes_on):
        raise sheet.error(
            line.rows[goes_on[0] - 1],
            column,
            f"the unit goes on after this, and no column tells of failures; give --failed "
            f"{quoted(column)} if it marks them, or --repaired {quoted(column)} if it does not",
        )


def with_restarts(sheet: Sheet, line: Timeline, roles: Roles) -> Roles:
    """A counter beside the clock that falls back now and then shows where lives begin."""
    counters = sheet.matching(f"{names.COUNTER}|{names.CLOCK}|{names.SINCE_RENEWAL}")
    free = [c for c in counters if c not in roles.taken and sheet.is_numeric(c)]
    for column in [] if roles.restarts or roles.life else free:
        if not _restarts_with_lives(line.take(sheet.numbers(column), "min"), line):
            continue
        if not roles.tells_endings:
            raise InputError(
                f"{sheet.name}: {column!r} starts again within a unit; give --restarts "
                f"{quoted(column)} if each run of it is a life that failed, or else --ignore it"
            )
        return dataclasses.replace(roles, restarts=column)
    return roles


def _restarts_with_lives(counter: np.ndarray, line: Timeline) -> bool:
    """The hour of the day falls too, but always from about the same height."""
    steps = np.diff(counter, prepend=0)
    falls = np.flatnonzero((steps < 0) & ~line.starts)
    if not 0 < len(falls) < np.sum(steps > 0) / 8:
        return False
    heights = counter[falls - 1]
    is_periodic = len(falls) > 2 and np.quantile(heights, 0.1) > 0.85 * np.nanmax(counter)
    return not is_periodic and bool(np.all(counter[falls] <= 0.25 * heights))


def _stray_rows(sheet: Sheet, line: Timeline, roles: Roles, columns: Columns) -> int:
    """`Roles.stray_rows`: a short tail is stray, unless machines often go on to another life."""
    if columns.one_life:
        return ALL_ROWS
    lives = split_lives(sheet, line, dataclasses.replace(roles, stray_rows=0))
    is_first = changes(line.machine[lives.first])
    follows_failure = before(lives.failed, is_first)
    if not follows_failure.any():
        return 0
    short = max(int(_SHORT * np.median(lives.lengths[lives.failed])), 2)
    goes_on = np.sum(follows_failure & (lives.lengths > short))
    return 0 if goes_on >= 0.1 * lives.failed.sum() else short
