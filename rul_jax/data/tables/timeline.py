"""A table's rows in order: by machine, and then by time."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from rul_jax.data.tables import dates
from rul_jax.data.tables.roles import Roles
from rul_jax.data.tables.sheet import Sheet, Text
from rul_jax.errors import require

Marks = Bool[np.ndarray, " steps"]

_FIRST_LOOK = 1000  # repeated rows that are compared before all of them are


@dataclass(frozen=True, eq=False)
class Timeline:
    """Steps in order. A step is a row, or all of a machine's rows at one time."""

    names: Shaped[np.ndarray, " machines"]
    machine: Int[np.ndarray, " steps"]
    time: Float[np.ndarray, " steps"]
    starts: Marks
    """Where a machine's rows begin, or a life that is numbered or whose clock begins again."""
    rows: Int[np.ndarray, " steps"]
    """Each step's first row in the table."""
    step_of_row: Int[np.ndarray, " rows"] | None = None
    """Only where a step stands for several rows."""

    def take(self, values: Shaped[np.ndarray, " rows"], statistic: str = "max") -> np.ndarray:
        """A column's value at each step."""
        if self.step_of_row is None:
            return values[self.rows]
        return pd.Series(values).groupby(self.step_of_row).agg(statistic).to_numpy()

    def only(self, kept: Marks) -> "Timeline":
        """Some of the steps."""
        arrays = {name: getattr(self, name)[kept] for name in ("machine", "time", "starts", "rows")}
        return dataclasses.replace(self, **arrays)

    @property
    def repeats(self) -> Marks:
        """The steps that have the time of the one before."""
        return ~self.starts & (self.time == np.roll(self.time, 1))


def before(marks: Marks, starts: Marks) -> Marks:
    """Whether the step before is marked, within the stretches that ``starts`` begin."""
    return np.roll(marks, 1) & ~starts


def ends_of(starts: Marks) -> Marks:
    """The last step of each stretch."""
    return np.roll(starts, -1)


def latest(marks: Marks) -> Int[np.ndarray, " steps"]:
    """For each step, the last marked step up to it; or 0."""
    return np.maximum.accumulate(np.where(marks, np.arange(len(marks)), 0))


def changes(values: np.ndarray) -> Marks:
    """Where a value differs from the one before. The first always does."""
    return np.r_[True, values[1:] != values[:-1]]


def ids_of(sheet: Sheet, columns: Sequence[str]) -> Text:
    """The ids that some columns make together, in order, with 2 before 10."""
    texts = [sheet.text(column) for column in columns]
    for column, text in zip(columns, texts, strict=True):
        sheet.filled(column, text.matches(""))
    cells, codes = texts[0]
    for other in texts[1:]:
        codes, pairs = pd.factorize(codes * len(other.cells) + other.codes)
        first, second = np.divmod(pairs, len(other.cells))
        cells = cells[first] + " / " + other.cells[second]
    order = np.lexsort((cells.argsort().argsort(), cells.str.len().to_numpy(int)))
    return Text(cells[order], order.argsort()[codes])


def times_of(sheet: Sheet, columns: Sequence[str], roles: Roles) -> Float[np.ndarray, " rows"]:
    """Each row's time, in the unit of the fleet."""
    if roles.dated:
        time = dates.seconds(sheet, columns, roles.date_format)
        origin = dates.seconds(sheet, roles.time, roles.date_format).min()
        return (time - origin) / dates.SECONDS_IN[roles.dated] * roles.pace
    require(
        len(columns) == 1 and sheet.frame[columns[0]].dtype.kind not in "Mm",
        f"{sheet.name}: {columns[0]!r} holds dates, so the roles need dated='hours' or 'days'",
    )
    time = sheet.numbers(columns[0])
    sheet.filled(columns[0], np.isnan(time))
    return time * roles.pace


def sort_rows(sheet: Sheet, roles: Roles) -> Timeline:
    """Every row as a step of its own, even where times repeat."""
    machines, time = ids_of(sheet, roles.unit), times_of(sheet, roles.time, roles)
    stretch = machines.codes
    if roles.life:
        lives = ids_of(sheet, [roles.life])
        stretch = stretch * len(lives.cells) + lives.codes
    rows = np.argsort(stretch, kind="stable")
    starts = changes(stretch[rows])
    falls = ~starts & (np.diff(time[rows], prepend=0) < 0)
    if roles.restarts == roles.time[0]:
        starts |= falls
    elif falls.any():
        rows = np.lexsort((time, stretch))
    return Timeline(np.asarray(machines.cells, str), machines.codes[rows], time[rows], starts, rows)


def are_copies(sheet: Sheet, line: Timeline) -> bool:
    """Whether every row that repeats a time also repeats all else."""
    repeats = np.flatnonzero(line.repeats)

    def are_equal(steps: np.ndarray) -> bool:
        these, those = (sheet.frame.iloc[line.rows[at]][sheet.columns] for at in (steps, steps - 1))
        return these.reset_index(drop=True).equals(those.reset_index(drop=True))

    return are_equal(repeats[:_FIRST_LOOK]) and are_equal(repeats)


def first_repeat(sheet: Sheet, line: Timeline) -> tuple[int, str]:
    """A row that repeats its machine's time with other readings, and that fact in words."""
    steps = np.flatnonzero(line.repeats)
    these, those = (sheet.frame.iloc[line.rows[at]][sheet.columns] for at in (steps, steps - 1))
    hashes = [pd.util.hash_pandas_object(rows, index=False).to_numpy() for rows in (these, those)]
    step = steps[np.argmax(hashes[0] != hashes[1])]
    unit, other = str(line.names[line.machine[step]]), sheet.place(line.rows[step - 1])
    return int(line.rows[step]), f"unit {unit!r} has this time in {other} too"


def timeline_of(sheet: Sheet, roles: Roles) -> Timeline:
    """One step for each machine and time. Rows that are exact copies count once."""
    line = sort_rows(sheet, roles)
    is_new = ~line.repeats
    if is_new.all():
        return line
    if roles.summarise:
        step_of_row = np.empty_like(line.rows)
        step_of_row[line.rows] = np.cumsum(is_new) - 1
        return dataclasses.replace(line.only(is_new), step_of_row=step_of_row)
    if not are_copies(sheet, line):
        row, fact = first_repeat(sheet, line)
        raise sheet.error(row, roles.time[0], f"{fact}; keep one row, or give --summarise mean")
    return line.only(is_new)
