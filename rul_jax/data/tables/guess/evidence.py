"""Refuse a table that says more about how its lives ended than its roles take in."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from rul_jax.data.tables import names
from rul_jax.data.tables.flags import NO, RENEWAL, SURVIVAL, YES, as_words, ask_for_values, quoted
from rul_jax.data.tables.guess.cutoffs import signs_of_a_cutoff
from rul_jax.data.tables.roles import Roles
from rul_jax.data.tables.sheet import Sheet, listed, plain
from rul_jax.data.tables.strict import Reading
from rul_jax.data.tables.timeline import changes
from rul_jax.errors import require
from rul_jax.settings import Columns

_FAILURE_STEM = r"fail|broke|\bdead\b|\bdied\b|defect|scrap|worn out"
_LOG = rf"{_FAILURE_STEM}|maint|repair|status|censor|event|rul"
_MOST_LEVELS = 20
_ROWS_EXAMINED = 100_000


def require_nothing_unread(sheet: Sheet, reading: Reading, roles: Roles, columns: Columns) -> None:
    """Raise the first piece of evidence against the roles."""
    spoken_for = [*roles.taken, *map(sheet.named, columns.keep)]
    free = [column for column in sheet.columns if column not in spoken_for]
    is_told = roles.failed or roles.running or roles.fails_when or columns.all_failed
    evidence = [_of_repairs(sheet, reading, free)]
    if not roles.tells_endings:
        evidence += [_of_a_countdown(sheet, reading, column) for column in free]
    if not is_told:
        evidence += [_of_endings(sheet, reading, column) for column in free]
    if not (is_told or roles.running_at_end):
        evidence += [_of_a_log(sheet, roles), signs_of_a_cutoff(sheet, reading, roles, free)]
    _require_no_leap(sheet, reading, roles)
    complaint = next(itertools.chain(*evidence), None)
    require(complaint is None, f"{sheet.name}: {complaint}")


def _require_no_leap(sheet: Sheet, reading: Reading, roles: Roles) -> None:
    """A time that is far from its unit's others is a slip of the pen."""
    fleet = reading.fleet
    gaps = np.diff(fleet.age, prepend=0)
    i = int(gaps.argmax())
    if gaps[i] > 20 * np.quantile(fleet.age[fleet.last], 0.75, method="lower") > 0:
        problem = f"the time is {gaps[i]:.4g} after {sheet.place(reading.rows[i - 1])}"
        raise sheet.error(
            reading.rows[i], roles.time[0], f"{problem}, over 20 usual lives; correct one"
        )


def _of_endings(sheet: Sheet, reading: Reading, column: str) -> Iterator[str]:
    """Whether a column may tell the units that failed from the others."""
    values, is_numeric = sheet.frame[column], sheet.is_numeric(column)
    is_status = column in sheet.matching(names.FAILED_OR_RUNNING)
    is_label = names.speaks_of_failure(column) or column in sheet.matching(names.FAILED_OR_ALARM)
    if not is_label and values.iloc[:: len(values) // 999 + 1].nunique() > _MOST_LEVELS:
        return
    text, last = sheet.text(column), reading.fleet.last
    codes, words = text.codes[reading.rows], as_words(text.cells)
    at_ends = text.cells[np.unique(codes[last])]
    ways = _ways_to_read(column, at_ends)

    if words.str.contains(_FAILURE_STEM).any() or _says_survived(words, codes, len(last)):
        yield f"{column!r} says {listed(text.cells, 4)}, which may tell how lives ended; {ways}"
    if _marks_some_ends(codes, last):
        yield f"{column!r} is set only at the last row of some units; {ways}"
    if is_status and len(words) <= 5 and (is_numeric or len(at_ends) > 1):
        yield f"{listed(at_ends)} in {column!r} could mean failed or running; {ways}"
    ends_unset = text.matches(f"{NO}|ok|normal")[reading.rows[last]] & (reading.fleet.left == 0)
    is_count = is_numeric and len(words) > 2 and not values.hasnans
    if is_label and ends_unset.any() and not is_count:
        yield f"{column!r} may tell of failures, and {ends_unset.sum():,} units end unset; {ways}"


def _ways_to_read(column: str, values: pd.Index) -> str:
    if not values.str.lower().str.fullmatch(f"(?:{YES}|{NO})").all():
        return ask_for_values(column)
    name = quoted(column)
    return f"give --failed {name} if 1 means failed, --running {name} if 0 does, or --ignore it"


def _says_survived(words: pd.Index, codes: np.ndarray, lives: int) -> bool:
    """An operating mode may be called "running" too, but changes all the time."""
    is_a_mode = changes(codes).sum() > 4 * lives
    return bool(words.str.fullmatch(f"(?:{SURVIVAL}|{RENEWAL})").any()) and not is_a_mode


def _marks_some_ends(codes: np.ndarray, last: np.ndarray) -> bool:
    before_ends = np.delete(codes, last)
    if not len(before_ends) or (before_ends != before_ends[0]).any():
        return False
    return 0 < np.sum(codes[last] != before_ends[0]) < len(last)


def _of_repairs(sheet: Sheet, reading: Reading, free: list[str]) -> Iterator[str]:
    """Maintenance may renew a unit, or merely tend it."""
    for column in sheet.matching(names.REPAIRED_OR_SERVICED):
        if column in free and sheet.share(column, f"{YES}|{NO}") == 1:
            marked = sheet.text(column).matches(YES)[reading.rows]
            if np.delete(marked, [*reading.fleet.first, *reading.fleet.last]).any():
                yield (
                    f"{column!r} is set in the middle of lives; give --repaired {quoted(column)} "
                    "if a unit is then as new, or --keep it as a sensor"
                )


def _of_a_countdown(sheet: Sheet, reading: Reading, column: str) -> Iterator[str]:
    """Whether a column falls in step with the clock, and not just to each unit's last row."""
    fleet = reading.fleet
    last = fleet.last[: np.searchsorted(fleet.last, _ROWS_EXAMINED) + 2]
    elapsed = np.diff(fleet.age[: last[-1] + 1])
    within = elapsed > 0
    if sheet.frame[column].dtype.kind not in "iuf" or within.sum() < _MOST_LEVELS:
        return
    values = sheet.frame[column].iloc[reading.rows[: last[-1] + 1]].to_numpy(float, na_value=np.nan)
    values = np.where(np.isfinite(values), values, np.nan)
    paces = -np.diff(values)[within] / elapsed[within]
    known = paces[~np.isnan(paces)]
    falling = known[known > 0]
    if len(falling) < 0.2 * len(paces):
        return
    is_steady = np.isclose(known, np.median(falling), rtol=1e-3) | (known == 0)
    ends_alike = np.allclose(values[last], values[last[0]], atol=1e-3 * np.nanmax(np.abs(values)))
    if is_steady.mean() > 0.9 and ((known < 0).any() or not ends_alike):
        yield (
            f"{column!r} counts down with the clock, and not to each unit's last row; give "
            f"--rul {quoted(column)} if it is the life left, or else --ignore or --keep it"
        )


def _of_a_log(sheet: Sheet, roles: Roles) -> Iterator[str]:
    """A table of failures beside the records."""
    for part, why in sheet.skipped.items():
        if why != "no table" and re.search(_LOG, plain(part + why)) and not roles.rul:
            yield (
                f"{part!r} may tell how lives ended, but has {why}; "
                "join it to the records, or give --all-failed if every last row is a failure"
            )
