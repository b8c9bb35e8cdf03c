"""What was read from a table, as values and in sentences."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rul_jax.fleet.records import Fleet
from rul_jax.settings import Columns, columns_of
from rul_jax.tables import names
from rul_jax.tables.files import Table
from rul_jax.tables.guess import find_roles, open_table
from rul_jax.tables.roles import IGNORED, Roles
from rul_jax.tables.sheet import Sheet, listed
from rul_jax.tables.strict import read_lives
from rul_jax.tables.timeline import timeline_of

_LIVES_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """A table as a sweep would read it. Print it to see."""

    name: str
    roles: Roles
    fleet: Fleet
    parts: list[str]
    """The files and worksheets that were read."""
    skipped: Mapping[str, str]
    """Those that were not, and why."""
    rows: int
    dropped: Mapping[str, int]
    """How many rows are not in the fleet, by the reason."""

    @classmethod
    def of(cls, sheet: Sheet, roles: Roles) -> "Inspection":
        """Read a sheet by its roles."""
        ignored = [column for column, why in roles.left_out.items() if why == IGNORED]
        sheet = sheet.without([column for column in ignored if column in sheet.frame])
        fleet, line, _ = read_lives(sheet, timeline_of(sheet, roles), roles)
        merged = (
            "summarised with others of their time" if roles.summarise else "dropped as exact copies"
        )
        counts = {merged: len(sheet.frame) - len(line.time)}
        counts["dropped as after a failure or a repair"] = len(line.time) - fleet.size
        dropped = {why: count for why, count in counts.items() if count}
        return cls(sheet.name, roles, fleet, sheet.parts, sheet.skipped, len(sheet.frame), dropped)

    @property
    def lives(self) -> pd.DataFrame:
        """A row per life. For one that did not fail, ``life`` is a lower bound."""
        fleet = self.fleet
        machines = {} if fleet.machines is None else {"machine": fleet.machines}
        facts = {"rows": fleet.lengths, "life": fleet.life, "failed": ~fleet.censored}
        return pd.DataFrame({"unit": fleet.units} | machines | facts)

    @property
    def missing(self) -> dict[str, int]:
        """How many readings each sensor lacks, error codes included."""
        counts = zip(self.fleet.columns, np.isnan(self.fleet.readings).sum(0), strict=True)
        return {sensor: int(count) for sensor, count in counts if count}

    @property
    def time_unit(self) -> str:
        """What the fleet's times count."""
        roles = self.roles
        if roles.pace != 1:
            return names.counted_in(str(roles.rul)) or f"units of {roles.rul}"
        return roles.dated or names.counted_in(roles.time[0]) or "time units"

    @property
    def notes(self) -> tuple[str, ...]:
        """All of this in sentences."""
        return (*self._on_files(), *self._on_columns(), *self._on_lives(), *self._on_rows())

    def __repr__(self) -> str:
        lives = self.lives
        shown = lives.head(_LIVES_SHOWN).to_string(index=False, float_format="{:.6g}".format)
        rest = f"\nand {len(lives) - _LIVES_SHOWN:,} more." if len(lives) > _LIVES_SHOWN else ""
        return "\n".join([f"{self.name}: {self.rows:,} rows.", *self.notes, "", shown + rest])

    def _on_files(self) -> Iterator[str]:
        if len(self.parts) > 1 or self.skipped:
            yield f"Files or sheets read ({len(self.parts):,}): {listed(self.parts, 5)}."
        for why, parts in _by_reason(self.skipped).items():
            yield f"Skipped, for {why}: {listed(parts)}."

    def _on_columns(self) -> Iterator[str]:
        roles = self.roles
        single: tuple = ("stop", "rul", "failed_at", "failed", "running", "repaired", "fails_when")
        single += ("life", "restarts")
        said = [
            f"{role} {' + '.join(map(repr, getattr(roles, role)))}" for role in ("unit", "time")
        ]
        said += [f"{role} {getattr(roles, role)!r}" for role in single if getattr(roles, role)]
        yield f"Columns: {', '.join(said)}."
        yield f"Sensors ({len(self.fleet.columns)}): {listed(self.fleet.columns)}."
        for why, columns in _by_reason(roles.left_out).items():
            yield f"Left out {why}: {listed(columns)}."

    def _on_lives(self) -> Iterator[str]:
        fleet, roles = self.fleet, self.roles
        failed = (fleet.lives.exit if fleet.starts_vary else fleet.life)[~fleet.censored]
        of = "" if fleet.machines is None else f" of {len(set(fleet.machines)):,} machines"
        yield (
            f"Lives{of}: {len(fleet.units):,}, of which {len(failed):,} failed and "
            f"{fleet.censored.sum():,} did not."
        )
        if len(failed):
            spans = "shortest {:.5g}, median {:.5g}, longest {:.5g}"
            spans = spans.format(*np.quantile(failed, [0, 0.5, 1]))
            since = "Age at failure" if fleet.starts_vary else "From first row to failure"
            yield f"{since}, in {self.time_unit}: {spans}."
        if fleet.starts_vary or not (roles.is_age or roles.dated):
            told = "each unit's age" if roles.is_age else "a calendar, and units as new at first"
            yield f"{roles.time[0]!r} is taken as {told}; see --clock."
        if roles.cutoffs:
            yield "Lives that run to where the recording stops are taken as still running."
        elif not (roles.tells_endings or fleet.censored.any()):
            yield "No column marks units still running, so each last row is taken as a failure."
        if roles.pace != 1:
            yield f"Time is counted as RUL is, with {roles.pace:g} to a unit of the clock."
        if fleet.labels is not None:
            yield f"The labels in {roles.rul!r} are not the time to failure, and are used as given."

    def _on_rows(self) -> Iterator[str]:
        for why, count in self.dropped.items():
            yield f"Rows {why}: {count:,}."
        if missing := self.missing:
            counts = ", ".join(f"{count:,} of {sensor!r}" for sensor, count in missing.items())
            yield f"Missing readings, with infinities and error codes: {counts}."
        spelt = {sensor: ", ".join(map(_spelt, c)) for sensor, c in self.roles.missing.items()}
        for codes, sensors in _by_reason(spelt).items():
            yield f"Taken for error codes: {codes} in {listed(sensors)}."


def _spelt(code: float | str) -> str:
    return code if isinstance(code, str) else f"{code:.10g}"


def _by_reason(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name, why in reasons.items():
        grouped.setdefault(why, []).append(name)
    return grouped


def inspect(table: Table, columns: Columns | None = None, **options: Any) -> Inspection:
    """Read a table as a sweep would, without training. ``options`` are the fields of `Columns`."""
    columns = columns_of(options, columns)
    sheet = open_table(table, columns)
    return Inspection.of(sheet, find_roles(sheet, columns))
