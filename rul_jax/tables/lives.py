"""Cut each machine's steps into lives, and say how each of them ended."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from rul_jax.tables.flags import State, clear_states
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet
from rul_jax.tables.stretches import Marks, Stretches
from rul_jax.tables.threshold import Threshold, find_crossings
from rul_jax.tables.timeline import Timeline, times_in

Values = Float[np.ndarray, " steps"]
States = Int[np.ndarray, " steps"]


class LifeSteps(NamedTuple):
    """The steps that belong to a life, life by life."""

    steps: Int[np.ndarray, " kept"]
    lengths: Int[np.ndarray, " lives"]
    failed: Bool[np.ndarray, " lives"]
    glitches: Marks
    """Where the column of ``fails_when`` crossed its threshold and recovered."""

    @property
    def first(self) -> Int[np.ndarray, " lives"]:
        """Each life's first step."""
        return self.steps[np.cumsum(self.lengths) - self.lengths]

    @property
    def last(self) -> Int[np.ndarray, " lives"]:
        """Each life's last step."""
        return self.steps[np.cumsum(self.lengths) - 1]


def column_of(
    sheet: Sheet, line: Timeline, roles: Roles, name: str, statistic: str = "mean"
) -> Values:
    """A column of numbers at each step, without its error codes."""
    column = sheet.named(name)
    codes = roles.missing.get(name) or roles.missing.get(column, ())
    return line.take(sheet.numbers(column, codes), statistic)


def given_rul(sheet: Sheet, line: Timeline, roles: Roles) -> Values | None:
    """The life left at each step, if the table has it or has the time of failure."""
    if roles.rul:
        return column_of(sheet, line, roles, roles.rul, "min")
    if roles.failed_at:
        return line.take(times_in(sheet, [roles.failed_at], roles), "min") - line.time
    return None


def split_lives(sheet: Sheet, line: Timeline, roles: Roles) -> LifeSteps:
    """A life ends at a failure, at a repair, or where its counter or its RUL starts again."""
    state, rul = _flagged_states(sheet, line, roles), given_rul(sheet, line, roles)
    stretches = line.stretches.split_at(_restarts(sheet, line, roles, state))
    if rul is not None:
        stretches = stretches.split_at(rul_rises(rul, stretches) | _ran_out(rul, line, stretches))
    renewed = _as_moments(state == State.RENEWED, stretches)

    if rul is not None:
        down = _down_by_rul(rul, state, stretches, roles)
    elif roles.failed:
        down = _as_moments(state == State.FAILED, stretches)
    elif roles.running:
        down = _down_unless_running(state == State.FAILED, stretches)
    else:
        down = stretches.ends & ~renewed & (not roles.fails_when)
    glitches = np.zeros_like(down)
    if roles.fails_when:
        rule = Threshold.parse(roles.fails_when)
        watched = column_of(sheet, line, roles, rule.column)
        crossed, glitches = find_crossings(rule, watched, stretches)
        down = down | crossed
    for cutoff in roles.cutoffs:
        down = down & ~ends_at(cutoff, line.time, stretches)
    return _without_strays(_cut(stretches, down, renewed, glitches), line, roles.stray_rows)


def ends_at(cutoff: float, time: Values, stretches: Stretches) -> Marks:
    """The last steps after which the next would have come too late for a cutoff."""
    earliest = cutoff - 0.999 * stretches.usual_step(time)
    return stretches.ends & (time > earliest) & (time <= cutoff)


def _flagged_states(sheet: Sheet, line: Timeline, roles: Roles) -> States:
    state = np.zeros(len(line.time), np.int8)
    if roles.failed:
        state = line.take(clear_states(sheet, roles.failed, State.FAILED))
    elif roles.running:
        state = line.take(clear_states(sheet, roles.running, State.RUNNING, State.FAILED), "last")
    if roles.repaired:
        state = np.maximum(state, line.take(clear_states(sheet, roles.repaired, State.RENEWED)))
    return state[line.stretches.latest(state != State.IDLE)]


def _restarts(sheet: Sheet, line: Timeline, roles: Roles, state: States) -> Marks:
    """Where a counter beside the clock falls, unless that very row is the old life's last."""
    if not roles.restarts or roles.restarts == roles.time[0]:
        return np.zeros(len(line.time), bool)
    stretches = line.stretches
    counter = column_of(sheet, line, roles, roles.restarts, "min")
    falls = stretches.change(counter[stretches.latest(~np.isnan(counter))]) < 0
    is_out = state >= State.RENEWED
    return falls & ~(is_out & ~stretches.previous(is_out) & ~stretches.next(is_out))


def rul_rises(rul: Values, stretches: Stretches) -> Marks:
    """Where RUL is higher than when it was last known."""
    before = stretches.previous(rul[stretches.latest(~np.isnan(rul))], np.nan)
    return rul > before + 1e-6 * np.abs(before)


def _ran_out(rul: Values, line: Timeline, stretches: Stretches) -> Marks:
    """Where steps with no RUL go on past the failure that the last RUL foretold."""
    failure = (line.time + rul)[stretches.latest(~np.isnan(rul))]
    is_past = np.isnan(rul) & (line.time >= failure)
    return is_past & ~stretches.previous(is_past)


def _as_moments(marks: Marks, stretches: Stretches) -> Marks:
    """A flag that holds from a stretch's first step to its last says how it ended."""
    return marks & (~stretches.all(marks) | stretches.ends)


def _down_unless_running(stopped: Marks, stretches: Stretches) -> Marks:
    """No unit is down from its first step on. It may be just its last row that says "censored"."""
    return stopped & (~stretches.so_far(stopped) | stretches.ends)


def _down_by_rul(rul: Values, state: States, stretches: Stretches, roles: Roles) -> Marks:
    """RUL says when a life ends. A flag can only say whether that was a failure."""
    is_over = _as_moments(rul <= 0, stretches) | stretches.ends
    failed = stretches.any(~np.isnan(rul))
    if roles.failed or roles.running:
        failed &= stretches.any(is_over & (state == State.FAILED))
    return is_over & failed


def _cut(stretches: Stretches, down: Marks, renewed: Marks, glitches: Marks) -> LifeSteps:
    """The first step of an outage ends a life, and the first step after the outage begins one."""
    is_out = down | renewed
    follows_outage = stretches.previous(is_out)
    opens_in_outage = stretches.starts & is_out & ~stretches.all(is_out)
    kept = ~(is_out & follows_outage) & ~opens_in_outage
    steps, lives = np.flatnonzero(kept), stretches.split_at(follows_outage).only(kept)
    return LifeSteps(steps, lives.lengths, down[steps[lives.last]], glitches)


def _without_strays(lives: LifeSteps, line: Timeline, most: int) -> LifeSteps:
    by_machine = Stretches.of(line.machine[lives.first])
    follows_failure = ~by_machine.previous(by_machine.so_far(~lives.failed), True)
    kept = ~(follows_failure & (lives.lengths <= most))
    steps = lives.steps[np.repeat(kept, lives.lengths)]
    return lives._replace(steps=steps, lengths=lives.lengths[kept], failed=lives.failed[kept])
