"""A table's rows in order: by machine, and then by time."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from rul_jax.errors import require
from rul_jax.tables import dates
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet, Text
from rul_jax.tables.stretches import Marks, Stretches

_FIRST_LOOK = 1000  # repeated rows that are compared before all of them are


@dataclass(frozen=True, eq=False)
class Timeline:
    """Steps in order. A step is a row, or all of a machine's rows at one time."""

    names: Shaped[np.ndarray, " machines"]
    machine: Int[np.ndarray, " steps"]
    time: Float[np.ndarray, " steps"]
    stretches: Stretches
    """One for each machine; or for each life, where lives are named or their clock restarts."""
    rows: Int[np.ndarray, " steps"]
    """Each step's first row in the table."""
    step_of_row: Int[np.ndarray, " rows"] | None = None
    """Only where rows are summarised."""

    def take(self, values: Shaped[np.ndarray, " rows"], statistic: str = "max") -> np.ndarray:
        """A column's value at each step."""
        if self.step_of_row is None:
            return values[self.rows]
        return pd.Series(values).groupby(self.step_of_row).agg(statistic).to_numpy()

    def only(self, kept: Marks) -> "Timeline":
        """Some of the steps."""
        machine, time, rows = self.machine[kept], self.time[kept], self.rows[kept]
        return Timeline(self.names, machine, time, self.stretches.only(kept), rows)

    @cached_property
    def repeats(self) -> Marks:
        """The steps that have the time of the one before."""
        return self.stretches.change(self.time) == 0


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


def times_in(sheet: Sheet, columns: Sequence[str], roles: Roles) -> Float[np.ndarray, " rows"]:
    """The times in some columns, on the fleet's clock. An empty cell gives NaN."""
    if roles.dated:
        time = dates.seconds(sheet, columns, roles.date_format)
        origin = np.fmin.reduce(dates.seconds(sheet, roles.time, roles.date_format))
        return (time - origin) / dates.SECONDS_IN[roles.dated] * roles.pace
    require(
        len(columns) == 1 and sheet.frame[columns[0]].dtype.kind not in "Mm",
        f"{sheet.name}: {columns[0]!r} holds dates, so the roles need dated='hours' or 'days'",
    )
    return sheet.numbers(columns[0]) * roles.pace


def clock_of(sheet: Sheet, roles: Roles) -> Float[np.ndarray, " rows"]:
    """Each row's time."""
    time = times_in(sheet, roles.time, roles)
    sheet.filled(" + ".join(roles.time), np.isnan(time))
    return time


def sort_rows(sheet: Sheet, roles: Roles) -> Timeline:
    """Every row as a step of its own, even where times repeat."""
    machines, time = ids_of(sheet, roles.unit), clock_of(sheet, roles)
    if roles.life:
        rows, stretches = _by_life(machines.codes, ids_of(sheet, [roles.life]).codes, time)
    elif roles.restarts == roles.time[0]:
        rows, stretches = _as_they_stand(machines.codes, time)
    else:
        rows, stretches = _by_time(machines.codes, time)
    names = np.asarray(machines.cells, str)
    return Timeline(names, machines.codes[rows], time[rows], stretches, rows)


def _by_time(ids: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, Stretches]:
    rows = np.argsort(ids, kind="stable")
    stretches = Stretches.of(ids[rows])
    is_sorted = not (stretches.change(time[rows]) < 0).any()
    return rows if is_sorted else np.lexsort((time, ids)), stretches


def _by_life(
    machine: np.ndarray, life: np.ndarray, time: np.ndarray
) -> tuple[np.ndarray, Stretches]:
    """Lives stand in the order of time where one clock runs through them, else of their names."""
    both = machine * (life.max() + 1) + life
    rows, _ = _by_time(machine, time)
    in_time = Stretches.of(both[rows])
    return (rows, in_time) if len(in_time.first) == len(pd.unique(both)) else _by_time(both, time)


def _as_they_stand(machine: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, Stretches]:
    """In the file's order, which may be newest first. A stretch begins wherever time falls."""
    rows = np.argsort(machine, kind="stable")
    by_machine = Stretches.of(machine[rows])
    steps = by_machine.change(time[rows])
    if np.sum(steps < 0) > np.sum(steps > 0):
        rows = len(rows) - 1 - np.argsort(machine[::-1], kind="stable")
    return rows, by_machine.split_at(by_machine.change(time[rows]) < 0)


def _repeated_rows(sheet: Sheet, line: Timeline, steps: np.ndarray) -> list[pd.DataFrame]:
    """The rows at some steps, and those at the steps before."""
    both = (sheet.frame.iloc[line.rows[at]] for at in (steps, steps - 1))
    return [rows[sheet.columns].reset_index(drop=True) for rows in both]


def are_copies(sheet: Sheet, line: Timeline) -> bool:
    """Whether every row that repeats a time also repeats all else."""
    repeats = np.flatnonzero(line.repeats)
    looks = (repeats[:_FIRST_LOOK], repeats)
    return all(pd.DataFrame.equals(*_repeated_rows(sheet, line, steps)) for steps in looks)


def first_repeat(sheet: Sheet, line: Timeline) -> tuple[int, str]:
    """A row that repeats its machine's time with other readings, and that fact in words."""
    steps = np.flatnonzero(line.repeats)[: 100 * _FIRST_LOOK]
    these, those = map(pd.util.hash_pandas_object, _repeated_rows(sheet, line, steps))
    step = steps[np.argmax(these != those)]
    unit, other = str(line.names[line.machine[step]]), sheet.place(line.rows[step - 1])
    return int(line.rows[step]), f"unit {unit!r} has this time in {other} too"


def timeline_of(sheet: Sheet, roles: Roles) -> Timeline:
    """One step for each machine and time. Rows that are exact copies count once."""
    line = sort_rows(sheet, roles)
    is_new = ~line.repeats
    if roles.summarise:
        step_of_row = np.empty_like(line.rows)
        step_of_row[line.rows] = np.cumsum(is_new) - 1
        return dataclasses.replace(line.only(is_new), step_of_row=step_of_row)
    if is_new.all():
        return line
    if not are_copies(sheet, line):
        row, fact = first_repeat(sheet, line)
        raise sheet.error(row, roles.time[0], f"{fact}; keep one row, or give --summarise mean")
    return line.only(is_new)
