"""Cut each machine's steps into lives, and say how each of them ended."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from rul_jax.data.tables.flags import State, clear_states
from rul_jax.data.tables.roles import Roles
from rul_jax.data.tables.sheet import Sheet
from rul_jax.data.tables.threshold import Rule, find_crossings
from rul_jax.data.tables.timeline import Marks, Timeline, before, changes, ends_of, latest


class Lives(NamedTuple):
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
) -> Float[np.ndarray, " steps"]:
    """A column of numbers at each step, without its error codes."""
    return line.take(sheet.numbers(sheet.named(name), roles.missing.get(name, ())), statistic)


def split_lives(sheet: Sheet, line: Timeline, roles: Roles) -> Lives:
    """A life ends at a failure, at a repair, or where its counter or its RUL starts again."""
    state = _flagged_states(sheet, line, roles)
    starts = line.starts | _restarts(sheet, line, roles, state)
    glitches = np.zeros_like(starts)
    if roles.rul:
        rul = column_of(sheet, line, roles, roles.rul, "min")
        starts = starts | rul_resets(rul, starts)
        down = _down_by_rul(rul, state, starts, roles)
    else:
        down = _moments(state == State.FAILED, starts, of_unit=not roles.failed)
    if roles.fails_when:
        rule = Rule.parse(roles.fails_when)
        crossed, glitches = find_crossings(rule, column_of(sheet, line, roles, rule.column), starts)
        down = down | crossed
    renewed = _moments(state == State.RENEWED, starts)
    if not roles.tells_endings:
        down = ends_of(starts) & ~renewed
    if roles.running_at_end:
        down = down & ~at_cutoff(line.time, starts)
    return _without_strays(_cut(starts, down, renewed, glitches), line, roles.stray_rows)


def _flagged_states(sheet: Sheet, line: Timeline, roles: Roles) -> Int[np.ndarray, " steps"]:
    state = np.zeros(len(line.time), np.int8)
    if roles.failed:
        state = line.take(clear_states(sheet, roles.failed, State.FAILED))
    elif roles.running:
        state = line.take(clear_states(sheet, roles.running, State.RUNNING, State.FAILED))
    if roles.repaired:
        state = np.maximum(state, line.take(clear_states(sheet, roles.repaired, State.RENEWED)))
    return state[latest(line.starts | (state != State.IDLE))]


def _restarts(sheet: Sheet, line: Timeline, roles: Roles, state: np.ndarray) -> Marks:
    """Where a counter beside the clock falls. It may do so on the very row of the failure."""
    if roles.restarts in (None, roles.time[0]):
        return np.zeros_like(line.starts)
    counter = column_of(sheet, line, roles, str(roles.restarts), "min")
    falls = np.diff(counter[latest(line.starts | ~np.isnan(counter))], prepend=0) < 0
    ends_a_life = (state >= State.RENEWED) & changes(state) & ~np.roll(state >= State.RENEWED, -1)
    return falls & ~ends_a_life


def rul_resets(rul: Float[np.ndarray, " steps"], starts: Marks) -> Marks:
    """Where RUL rises, or is no longer known once it has run out."""
    so_far = np.roll(rul[latest(starts | ~np.isnan(rul))], 1)
    was_out = np.roll(rul <= 0, 1)
    rises = rul > so_far + 1e-6 * np.abs(so_far)
    return ~starts & (rises | (was_out & np.isnan(rul)))


def _throughout(marks: Marks, starts: Marks) -> Marks:
    """The steps of the stretches that are marked from start to end."""
    return np.logical_and.reduceat(marks, np.flatnonzero(starts))[np.cumsum(starts) - 1]


def _moments(marks: Marks, starts: Marks, *, of_unit: bool = False) -> Marks:
    """A flag that holds from a stretch's first step to its last describes how it ended.

    With ``of_unit`` any flag that holds from the first step does, as when only a last row says
    "censored".
    """
    from_the_start = marks & starts[latest(starts | ~marks)] & marks[latest(starts)]
    describes = from_the_start if of_unit else _throughout(marks, starts)
    return marks & (~describes | ends_of(starts))


def _down_by_rul(rul: np.ndarray, state: np.ndarray, starts: Marks, roles: Roles) -> Marks:
    """RUL says when a life ends. A flag can only say whether that was a failure."""
    first, stretch = np.flatnonzero(starts), np.cumsum(starts) - 1
    failed = np.logical_or.reduceat(~np.isnan(rul), first)
    if roles.failed or roles.running:
        failed &= state[ends_of(starts)] == State.FAILED
    return (_moments(rul <= 0, starts) | ends_of(starts)) & failed[stretch]


def usual_step(time: Float[np.ndarray, " steps"], starts: Marks) -> float:
    """The median time from one step to the next; infinite if there is none."""
    gaps = np.diff(time, prepend=0)[~starts]
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else np.inf


def at_cutoff(time: Float[np.ndarray, " steps"], starts: Marks) -> Marks:
    """The last steps that lie within one usual step of the table's last time."""
    return ends_of(starts) & (time > time.max() - 0.999 * usual_step(time, starts))


def _cut(starts: Marks, down: Marks, renewed: Marks, glitches: Marks) -> Lives:
    """The first step of an outage ends a life, and the first step after it begins one."""
    out = down | renewed
    after_end = before(out, starts)
    begins_out = starts & out & ~ends_of(starts)  # records that open in the middle of an outage
    steps = np.flatnonzero(~(out & after_end) & ~(begins_out & ~_throughout(out, starts)))
    life = np.cumsum(starts | after_end)[steps]
    is_last = ends_of(changes(life))
    return Lives(
        steps, np.diff(np.flatnonzero(is_last), prepend=-1), down[steps[is_last]], glitches
    )


def _without_strays(lives: Lives, line: Timeline, most: int) -> Lives:
    is_first = changes(line.machine[lives.first])
    earlier_failures = np.cumsum(lives.failed) - lives.failed
    follows_failure = earlier_failures > earlier_failures[latest(is_first)]
    kept = ~(follows_failure & (lives.lengths <= most))
    steps = lives.steps[np.repeat(kept, lives.lengths)]
    return lives._replace(steps=steps, lengths=lives.lengths[kept], failed=lives.failed[kept])
