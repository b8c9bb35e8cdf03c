"""Refuse a table that says more about how its lives ended than its roles take in."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rul_jax.errors import require
from rul_jax.settings import Columns
from rul_jax.tables import names
from rul_jax.tables.flags import (
    NO,
    RENEWAL,
    SURVIVAL,
    YES,
    Flag,
    as_words,
    quoted,
    ways_to_read,
)
from rul_jax.tables.guess.cutoffs import signs_of_a_cutoff, signs_of_one_machine
from rul_jax.tables.guess.glance import Glance, counts_up_again
from rul_jax.tables.guess.marks import free_columns, glance_at, has_failure_words
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet, listed
from rul_jax.tables.stretches import Stretches
from rul_jax.tables.strict import Reading

_FAILURE_STEM = r"fail|broke|\bdead\b|\bdied\b|defect|scrap|worn out"
_LOG = rf"(?i){_FAILURE_STEM}|maint|repair|status|censor|event|(?<![a-z])(rul|tte)(?![a-z])"
_MOST_LEVELS = 20


def require_nothing_unread(sheet: Sheet, reading: Reading, roles: Roles, columns: Columns) -> None:
    """Raise the first piece of evidence against the roles."""
    table, free = _Table(sheet, reading, roles), free_columns(sheet, roles)
    evidence = [table.slips_of_the_clock(), table.ids_spelt_twice(), table.files_without_flags()]
    evidence += map(table.unread_renewals, free)
    if not roles.tells_endings:
        evidence += map(table.unread_countdown, free)
    is_told = roles.failed or roles.running or roles.failed_at or roles.fails_when
    if not columns.all_failed:
        evidence += map(table.other_failures if is_told else table.unread_endings, free)
    if not (is_told or columns.all_failed):
        evidence += [table.telling_files(), signs_of_one_machine(sheet, reading, roles)]
        evidence += (
            [] if columns.running_at_end else [signs_of_a_cutoff(sheet, reading, roles, free)]
        )
    complaint = next(itertools.chain(*evidence), None)
    require(complaint is None, f"{sheet.name}: {complaint}")


@dataclass(frozen=True, eq=False)
class _Table:
    """A table as its roles read it. Each method yields one kind of evidence against them."""

    sheet: Sheet
    reading: Reading
    roles: Roles

    @cached_property
    def lives(self) -> Stretches:
        return self.reading.stretches

    @cached_property
    def rows(self) -> np.ndarray:
        return self.reading.rows

    @cached_property
    def glance(self) -> Glance:
        line = self.reading.line.only(self.reading.is_kept)
        return glance_at(self.sheet, line, self.roles)

    @cached_property
    def first_lives(self) -> Stretches:
        """Those that the `glance` covers."""
        return Stretches(self.lives.starts[: len(self.glance)])

    def _has_few_levels(self, column: str) -> bool:
        values = self.sheet.frame[column]
        return values.iloc[:: len(values) // 999 + 1].nunique() <= _MOST_LEVELS

    def slips_of_the_clock(self) -> Iterator[str]:
        fleet = self.reading.fleet
        gaps = np.diff(fleet.age, prepend=0)
        i = int(gaps.argmax())
        if gaps[i] > 20 * np.quantile(fleet.age[fleet.last], 0.75, method="lower") > 0:
            here, before = (self.sheet.place(row) for row in self.rows[[i, i - 1]])
            yield (
                f"{self.roles.time[0]!r} in {here} is {gaps[i]:.4g} after {before}, which is over "
                "20 usual lives; correct one of them"
            )

    def ids_spelt_twice(self) -> Iterator[str]:
        """One unit under two spellings would be two short lives."""
        line = self.reading.line
        begin, end = (
            pd.Series(line.time[at]) for at in (line.stretches.first, line.stretches.last)
        )
        ids = pd.Series(line.names[line.machine[line.stretches.first]])
        alike = ids.str.casefold()
        follows_on = begin.groupby(alike).max() > end.groupby(alike).min()
        for name in follows_on.index[follows_on & (ids.groupby(alike).nunique() > 1)]:
            yield f"{listed(ids[alike == name].unique())} may be one unit; spell it one way"

    def files_without_flags(self) -> Iterator[str]:
        flags = [c for flag in self.roles.flags for c in Flag.parse(self.sheet, flag).columns]
        for column in filter(None, (*flags, self.roles.rul, self.roles.failed_at)):
            if column in self.sheet.lacking:
                part = self.sheet.lacking[column]
                yield f"{part!r} has no column {column!r}, which tells how lives ended; add it"

    def unread_endings(self, column: str) -> Iterator[str]:
        """A column that may tell the units that failed from the others."""
        is_label = names.is_label(column) or names.fits(names.FAILED_OR_ALARM, column)
        if not (is_label or self._has_few_levels(column)) or self.sheet.frame[column].isna().all():
            return
        text = self.sheet.text(column)
        codes, words = text.codes[self.rows], as_words(text.cells)
        at_ends = np.unique(codes[self.lives.last])
        changes = int(self.lives.differs(codes).sum())
        ways = ways_to_read(self.sheet, column)

        is_a_mode = changes > 4 * len(self.lives.last)  # which may be called "running" too
        says_survived = words.str.fullmatch(f"(?:{SURVIVAL}|{RENEWAL})").any() and not is_a_mode
        if says_survived or words.str.contains(_FAILURE_STEM).any():
            yield f"{column!r} says {listed(text.cells, 4)}, which may tell how lives ended; {ways}"
        if _marks_some_ends(codes, self.lives):
            yield f"{column!r} is set only at the last row of some units; {ways}"
        if self._is_an_outcome(column, codes, at_ends, changes):
            yield f"the values of {column!r} could mean failed or running; {ways}"
        if is_label and (self._is_a_flag(column) or not self.sheet.is_numeric(column)):
            is_set = ~text.matches(f"{NO}|ok|normal")[self.rows]
            ends_unset = ~is_set[self.lives.last] & (self.reading.fleet.left == 0)
            if is_set.any() and ends_unset.any():
                yield f"{column!r} may mark failures; {ends_unset.sum():,} units end unset; {ways}"
            if (self.lives.previous(is_set) & ~is_set).any():
                yield f"{column!r} may mark failures, and units go on after it; {ways}"

    def _is_a_flag(self, column: str) -> bool:
        return self.sheet.frame[column].hasnans or self.sheet.share(column, f"{YES}|{NO}") == 1

    def _is_an_outcome(
        self, column: str, codes: np.ndarray, at_ends: np.ndarray, changes: int
    ) -> bool:
        """Whether units end in a few states: under a telling name, or with unlike wear."""
        is_numeric, is_flag = self.sheet.is_numeric(column), self._is_a_flag(column)
        if names.fits(names.FAILED_OR_RUNNING, column):
            return 1 < len(at_ends) <= 5 or (is_numeric and is_flag)
        if changes or not 1 < len(at_ends) <= 3:
            return False
        if names.fits(names.OUTCOME, column) or names.is_label(column):
            return True
        groups = [codes[self.lives.last] == code for code in at_ends]
        may_tell = (is_flag or not is_numeric) and not self.roles.rul
        return may_tell and any(self.glance.shows_less_wear(g, self.lives, column) for g in groups)

    def other_failures(self, column: str) -> Iterator[str]:
        """A second column of failures, which marks the ends of lives that are taken not to have."""
        is_named = names.speaks_of_failure(column) and self._is_a_flag(column)
        if self.roles.failed and (is_named or has_failure_words(self.sheet, column)):
            is_set = self.sheet.text(column).matches(f"{YES}|fail.*|broke.*")[self.rows]
            censored = self.reading.fleet.censored
            if is_set[self.lives.last][censored].any() and not is_set[~self.lives.ends].any():
                both = quoted(f"{self.roles.failed},{column}")
                yield f"{column!r} marks other failures too; give --failed {both}, or --ignore it"

    def unread_renewals(self, column: str) -> Iterator[str]:
        """A column that changes in the middle of lives, just as if they were several."""
        name, lives = quoted(column), self.first_lives
        if names.fits(names.REPAIRED_OR_SERVICED, column) and self._is_a_flag(column):
            marked = self.sheet.text(column).matches(YES)[self.rows]
            if (marked & ~self.lives.starts & ~self.lives.ends & ~self.lives.all(marked)).any():
                yield (
                    f"{column!r} is set in the middle of lives; give --repaired {name} if a unit "
                    "is then as new, or --keep it as a sensor"
                )
        flag, starts = self._possible_renewals(column)
        if starts.any() and self.glance.shows_renewal(starts, lives, column):
            yield (
                f"the readings are as new wherever {column!r} changes; give {flag} {name} if a "
                "new life begins there, or else --keep or --ignore it"
            )

    def _possible_renewals(self, column: str) -> tuple[str, np.ndarray]:
        """Where a column would begin new lives, and the flag that would read it so."""
        lives = self.first_lives
        if column in self.glance.readings:
            values = self.glance.readings[column].to_numpy()
            falls = counts_up_again(values, lives)
            if falls.any():
                return "--restarts", falls
        codes = pd.factorize(self.sheet.frame[column].iloc[self.rows[: len(self.glance)]])[0]
        changes = lives.differs(codes)
        if changes.mean() > 0.2:
            return "", np.zeros_like(changes)
        is_usual = codes == np.bincount(codes + 1).argmax() - 1
        if np.all(lives.next(is_usual, True) | is_usual):  # it marks lone rows
            flag = "--repaired" if self.roles.tells_endings else "--failed"
            return flag, lives.previous(~is_usual)
        return "--life", changes

    def unread_countdown(self, column: str) -> Iterator[str]:
        """A column that falls in step with the clock, and not just to each unit's last row."""
        if column not in self.glance.readings:
            return
        lives, values = self.first_lives, self.glance.readings[column].to_numpy(float)
        paces = -lives.change(values) / lives.change(self.reading.fleet.age[: len(values)])
        known = paces[~np.isnan(paces)]
        falling = known[known > 0]
        if len(falling) < max(0.2 * len(values), _MOST_LEVELS):
            return
        is_steady = np.isclose(known, np.median(falling), rtol=1e-3) | (known == 0)
        ends = values[lives.last]
        ends_alike = np.allclose(ends, ends[0], atol=1e-3 * np.nanmax(np.abs(values)))
        if is_steady.mean() > 0.9 and ((known < 0).any() or not ends_alike):
            yield (
                f"{column!r} counts down with the clock, and not to each unit's last row; give "
                f"--rul {quoted(column)} if it is the life left, or else --ignore or --keep it"
            )

    def telling_files(self) -> Iterator[str]:
        """A log of failures beside the records, or files that are named after their outcome."""
        otherwise = "or give --all-failed if every last row is a failure"
        for part, why in {} if self.roles.rul else self.sheet.skipped.items():
            if re.search(_LOG, f"{part} {why}"):
                yield f"{part!r} may tell how lives ended; join it to the records, {otherwise}"
        for column in reversed(self.sheet.added):
            cells = self.sheet.text(column).cells
            survived = as_words(cells).str.fullmatch(rf"(?:.*\b(?:{SURVIVAL}|healthy)\b.*)")
            failed = as_words(cells).str.contains(_FAILURE_STEM)
            if len(cells) > 1 and (survived.any() or 0 < failed.sum() < len(cells)):
                flag = f"--failed {quoted(f'{column}=NAME,...')}"
                yield f"{listed(cells, 4)} may tell how lives ended; give {flag}, {otherwise}"


def _marks_some_ends(codes: np.ndarray, lives: Stretches) -> bool:
    before_ends = codes[~lives.ends]
    if not len(before_ends) or (before_ends != before_ends[0]).any():
        return False
    return 0 < np.sum(codes[lives.last] != before_ends[0]) < len(lives.last)
