"""Which columns say when lives ended, and whether a machine has had several."""

import dataclasses

import numpy as np

from rul_jax.errors import require
from rul_jax.settings import Columns
from rul_jax.tables import dates, names
from rul_jax.tables.flags import quoted
from rul_jax.tables.guess.codes import with_codes
from rul_jax.tables.guess.countdown import Countdown
from rul_jax.tables.guess.cutoffs import cutoffs_of
from rul_jax.tables.guess.glance import counts_up_again
from rul_jax.tables.guess.marks import find_flags, free_columns, glance_at
from rul_jax.tables.lives import column_of, split_lives
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet
from rul_jax.tables.stretches import Marks, Stretches
from rul_jax.tables.threshold import Threshold
from rul_jax.tables.timeline import Timeline, timeline_of

ALL_ROWS = 2**31
"""As `Roles.stray_rows`, it leaves each machine one life."""

_SHORT = 0.1  # of a usual life's rows


def find_endings(
    sheet: Sheet, line: Timeline, roles: Roles, columns: Columns
) -> tuple[Timeline, Roles]:
    """The roles with all that ends lives, and the timeline in the unit of any RUL column."""
    if columns.fails_when:
        roles = dataclasses.replace(roles, fails_when=columns.fails_when)
        roles = with_codes(sheet, roles, [sheet.named(Threshold.parse(columns.fails_when).column)])
    roles = _with_rul(sheet, line, roles, columns)
    line = line if roles.pace == 1 else timeline_of(sheet, roles)
    roles = with_restarts(sheet, line, find_flags(sheet, line, roles, columns))
    if columns.running_at_end:
        roles = dataclasses.replace(roles, cutoffs=cutoffs_of(line.time, line.stretches))
    strays = ALL_ROWS if columns.one_life else _stray_rows(sheet, line, roles)
    return line, dataclasses.replace(roles, stray_rows=strays)


def _with_rul(sheet: Sheet, line: Timeline, roles: Roles, columns: Columns) -> Roles:
    """The column of the life left, or else that of the time of failure."""
    if columns.failed_at:
        return dataclasses.replace(roles, failed_at=sheet.named(columns.failed_at))
    free = [] if columns.fails_when else free_columns(sheet, roles)
    rul = sheet.named(columns.rul) if columns.rul else sheet.only(names.RUL, free, "rul")
    if not rul:
        failed_at = None if columns.failed else sheet.only(names.FAILED_AT, free, "failed-at")
        is_on_the_clock = failed_at and dates.holds_dates(sheet, failed_at) == bool(roles.dated)
        return dataclasses.replace(roles, failed_at=failed_at if is_on_the_clock else None)

    roles = with_codes(sheet, dataclasses.replace(roles, rul=rul), [rul])
    countdown = Countdown.of(sheet, line, roles)
    countdown.require_valid()
    if not columns.rul:
        countdown.require_falling()
    return dataclasses.replace(roles, pace=countdown.pace(), rul_at_end=countdown.is_level)


def with_restarts(sheet: Sheet, line: Timeline, roles: Roles) -> Roles:
    """A counter beside the clock that falls back now and then may show where lives begin."""
    if roles.restarts or roles.life:
        return roles
    counters = f"{names.COUNTER}|{names.CLOCK}|{names.SINCE_RENEWAL}"
    for column in sheet.matching(counters, free_columns(sheet, roles)):
        if not sheet.is_numeric(column):
            continue
        falls = counts_up_again(column_of(sheet, line, roles, column, "min"), line.stretches)
        if falls.any():
            require(
                roles.tells_endings and _are_renewals(sheet, line, roles, falls, column),
                f"{sheet.name}: {column!r} starts again within a unit; give --restarts "
                f"{quoted(column)} if each run of it is a life, or else --keep it as a sensor",
            )
            return dataclasses.replace(roles, restarts=column)
    return roles


def _are_renewals(sheet: Sheet, line: Timeline, roles: Roles, falls: Marks, column: str) -> bool:
    """Whether a counter's falls come with the known ends of lives, or with readings as new."""
    first = split_lives(sheet, line, roles).first
    if np.isin(np.flatnonzero(falls), [first - 1, first, first + 1]).mean() >= 0.5:
        return True
    glance = glance_at(sheet, line, roles)
    return glance.shows_renewal(falls, line.stretches, column)


def _stray_rows(sheet: Sheet, line: Timeline, roles: Roles) -> int:
    """A short tail after a failure is stray, unless machines often go on to another life."""
    lives = split_lives(sheet, line, roles)
    follows_failure = Stretches.of(line.machine[lives.first]).previous(lives.failed)
    if not follows_failure.any():
        return 0
    short = max(int(_SHORT * np.median(lives.lengths[lives.failed])), 2)
    going_on = np.sum(follows_failure & (lives.lengths > short))
    return 0 if going_on >= 0.1 * lives.failed.sum() else short
