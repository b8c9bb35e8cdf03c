"""Step three: a frame and its roles become a `Fleet`. Nothing here guesses."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from rul_jax.errors import require
from rul_jax.fleet.records import Fleet
from rul_jax.tables.files.parts import sheet_of
from rul_jax.tables.lives import LifeSteps, column_of, given_rul, split_lives
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet
from rul_jax.tables.stretches import Stretches
from rul_jax.tables.threshold import Threshold
from rul_jax.tables.timeline import Timeline, timeline_of, times_in


class Reading(NamedTuple):
    """A fleet, and where in the table it came from."""

    fleet: Fleet
    line: Timeline
    lives: LifeSteps

    @property
    def rows(self) -> np.ndarray:
        """The table's row for each of the fleet's."""
        return self.line.rows[self.lives.steps]

    @property
    def is_kept(self) -> np.ndarray:
        """Which steps of the timeline are in the fleet."""
        return np.bincount(self.lives.steps, minlength=len(self.line.time)) > 0

    @property
    def stretches(self) -> Stretches:
        """The fleet's rows, life by life."""
        return Stretches(self.fleet.age == 0)


def from_frame(frame: pd.DataFrame | Sheet, roles: Roles) -> Fleet:
    """The fleet in a frame whose columns you know. Each life becomes one of its units.

    >>> frame = pd.DataFrame({"pump": 7, "hours": [0, 5, 9], "heat": [60, 64, 75]})
    >>> from_frame(frame, Roles(unit="pump", time="hours", sensors="heat")).rul.tolist()
    [9.0, 4.0, 0.0]
    """
    require(isinstance(frame, pd.DataFrame | Sheet), "give a pandas frame; read_table reads files")
    sheet = frame if isinstance(frame, Sheet) else sheet_of(frame)
    require(len(sheet.frame), f"{sheet.name} has no rows of data")
    require(sheet.frame.columns.is_unique, f"{sheet.name} has two columns of one name")
    for column in (*roles.taken, *roles.sensors):
        require(sheet.named(column) == column, f"{sheet.name} spells {column!r} differently")
    return read_lives(sheet, timeline_of(sheet, roles), roles).fleet


def read_lives(sheet: Sheet, line: Timeline, roles: Roles) -> Reading:
    """`from_frame`, for rows that are already in order."""
    lives = split_lives(sheet, line, roles)
    require(len(lives.steps), f"{sheet.name} has no row from before a failure")
    machine, start = line.machine[lives.first], line.time[lives.first]
    has_several = not Stretches.of(machine).starts.all()
    names, readings = _readings(sheet, line, lives, roles)
    fleet = Fleet(
        units=_life_names(line.names, machine) if has_several else line.names[machine],
        lengths=lives.lengths,
        start=_ages_at_start(line, lives, roles),
        age=line.time[lives.steps] - np.repeat(start, lives.lengths),
        readings=readings,
        columns=names,
        left=np.zeros(len(machine)),
        censored=~lives.failed,
        machines=line.names[machine] if has_several else None,
    )
    rul = given_rul(sheet, line, roles)
    if rul is not None:
        fleet = _with_rul(fleet, rul[lives.steps], roles)
        problem = "RUL is negative throughout; empty the cells of a unit that has not failed"
        steps = lives.last[fleet.left < 0]
        sheet.refuse(line.rows[steps], str(roles.rul or roles.failed_at), problem)
    elif roles.stop:
        lasts = line.take(times_in(sheet, [roles.stop], roles)) - line.time
        sheet.refuse(line.rows[lasts < 0], roles.stop, "the row stops before it starts")
        fleet = dataclasses.replace(fleet, left=np.nan_to_num(lasts[lives.last]))
    return Reading(fleet, line, lives)


def _life_names(names: np.ndarray, machine: np.ndarray) -> np.ndarray:
    by_machine = Stretches.of(machine)
    number = np.arange(len(machine)) - by_machine.first[by_machine.index] + 1
    return np.array([f"{name}, life {n}" for name, n in zip(names[machine], number, strict=True)])


def _ages_at_start(line: Timeline, lives: LifeSteps, roles: Roles) -> np.ndarray:
    """A later life is new, whatever its machine's clock says. A calendar tells no age."""
    start = line.time[lives.first]
    if roles.dated or not roles.is_age:
        return np.full(len(start), np.nan)
    end_before = Stretches.of(line.machine[lives.first]).previous(line.time[lives.last], np.inf)
    return np.where(start > end_before, 0, start)


def _readings(
    sheet: Sheet, line: Timeline, lives: LifeSteps, roles: Roles
) -> tuple[tuple[str, ...], np.ndarray]:
    width = len(roles.sensors) * max(len(roles.summarise), 1)
    width += sum(map(len, roles.categories.values()))
    names, readings = [], np.empty((len(lives.steps), width), np.float32)
    for i, (name, values) in enumerate(_each_reading(sheet, line, lives, roles)):
        readings[:, i] = values if len(values) == len(lives.steps) else values[lives.steps]
        names.append(name)
    return tuple(names), readings


def _each_reading(
    sheet: Sheet, line: Timeline, lives: LifeSteps, roles: Roles
) -> Iterator[tuple[str, np.ndarray]]:
    watched = roles.fails_when and sheet.named(Threshold.parse(roles.fails_when).column)
    for sensor in roles.sensors:
        for statistic in roles.summarise or ("mean",):
            values = column_of(sheet, line, roles, sensor, statistic)
            if sheet.named(sensor) == watched:
                values = np.where(lives.glitches, np.nan, values)
            yield (f"{sensor} {statistic}" if len(roles.summarise) > 1 else sensor), values
    for column, levels in roles.categories.items():
        text = sheet.text(sheet.named(column))
        for level in levels:
            yield f"{column}={level}", np.asarray(text.cells == level, bool)[text.codes[line.rows]]


def _with_rul(fleet: Fleet, rul: np.ndarray, roles: Roles) -> Fleet:
    """The user's labels. Whatever is entered for a unit that has not failed is not known."""
    lives = Stretches(fleet.age == 0)
    last_known = lives.latest(~np.isnan(rul))[fleet.last]
    left = rul[last_known] - (fleet.age[fleet.last] - fleet.age[last_known])
    ran_out = (left < 0) & lives.any(rul > 0)[fleet.last]  # the failure came between two rows
    left = np.where(fleet.censored | ran_out, 0, left)
    fleet = dataclasses.replace(fleet, left=left)
    if roles.rul_at_end:
        return fleet

    # A life whose RUL never leaves the cap says only that at least so much was left.
    at_cap = (fleet.lengths > 1) & (left > 0) & (left == np.nanmax(rul, initial=0))
    at_cap &= rul[fleet.first] == left
    fleet = dataclasses.replace(fleet, censored=fleet.censored | at_cap)
    labels = np.where(fleet.per_row(fleet.censored) | np.isnan(rul), fleet.rul, rul.clip(min=0))
    is_time_to_failure = np.allclose(labels, fleet.rul, rtol=0, atol=1e-5 * labels.max())
    return fleet if is_time_to_failure else dataclasses.replace(fleet, labels=labels)
