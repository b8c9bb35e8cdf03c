"""Which of the other columns are sensors, and which of their values are error codes."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rul_jax.data.tables import dates, names
from rul_jax.data.tables.guess.codes import error_codes
from rul_jax.data.tables.guess.hindsight import find_hindsight
from rul_jax.data.tables.roles import Roles
from rul_jax.data.tables.sheet import Sheet
from rul_jax.data.tables.strict import Reading, from_frame
from rul_jax.data.tables.threshold import Rule
from rul_jax.data.tables.timeline import changes
from rul_jax.errors import require
from rul_jax.settings import Columns

_ROWS_EXAMINED = 100_000  # of whole machines
_FEWEST_EXAMINED = 12


def find_sensors(sheet: Sheet, reading: Reading, roles: Roles, columns: Columns) -> Roles:
    """The roles with their sensors and error codes, and with why the rest is left out."""
    keep = list(map(sheet.named, columns.keep))
    if roles.fails_when:
        keep.append(sheet.named(Rule.parse(roles.fails_when).column))
    free = [column for column in sheet.columns if column not in roles.taken]
    reasons = {c: _why_not(sheet, reading, c) for c in free if c not in keep}
    left_out = {column: why for column, why in reasons.items() if why}
    sensors = [column for column in free if column not in left_out]
    roles = dataclasses.replace(roles, missing=find_codes(sheet, sensors, columns))

    examined = dataclasses.replace(roles, sensors=sensors, summarise=roles.summarise and ("mean",))
    hindsight = find_hindsight(from_frame(_some_machines(sheet, reading), examined))
    left_out |= {column: why for column, why in hindsight.items() if column not in keep}
    sensors = [column for column in sensors if column not in left_out]
    missing = {column: codes for column, codes in roles.missing.items() if column in sensors}
    roles = dataclasses.replace(roles, sensors=sensors, missing=missing, left_out=left_out)
    why = "".join(f"; {column!r} is left out {why}" for column, why in list(left_out.items())[:4])
    require(sensors, f"{sheet.name} has no sensor columns{why}{'; see --keep' if why else ''}")
    return roles


def find_codes(sheet: Sheet, sensors: Sequence[str], columns: Columns) -> dict[str, tuple]:
    """Each sensor's error codes: those given, and those found unless it is to be kept as it is."""
    keep, codes = list(map(sheet.named, columns.keep)), {}
    for sensor in sensors:
        column = sheet.named(sensor)
        found = [] if column in keep else error_codes(sheet.numbers(column, columns.missing))
        codes[sensor] = (*columns.missing, *found)
    return {sensor: own for sensor, own in codes.items() if own}


def _why_not(sheet: Sheet, reading: Reading, column: str) -> str | None:
    values = sheet.frame[column]
    if values.isna().all():
        return "as empty"
    if names.is_label(column):
        return "as a label"
    if not sheet.is_numeric(column):
        return "as dates" if dates.holds_dates(sheet, column) else "as text"
    if column in sheet.matching(f"{names.UNIT}|{names.LIFE}"):
        return "as another id"
    clocks = f"{names.COUNTER}|{names.CLOCK}|{names.DATE}|{names.START}|{names.STOP}"
    if column in sheet.matching(clocks) and _never_falls(sheet, reading, column):
        return "as another clock"
    return None


def _never_falls(sheet: Sheet, reading: Reading, column: str) -> bool:
    """An age at installation does not rise either, and is a fact about the unit."""
    values = reading.line.take(sheet.numbers(column))[reading.lives.steps]
    steps = np.diff(values)[reading.fleet.age[1:] > 0]
    return bool((steps > 0).any() and not (steps < 0).any())


def _some_machines(sheet: Sheet, reading: Reading) -> Sheet:
    """Enough whole machines to see hindsight in, those with failures first."""
    line = reading.line
    if len(sheet.frame) <= 2 * _ROWS_EXAMINED or line.step_of_row is not None:
        return sheet
    has_failed = np.isin(
        np.arange(len(line.names)), line.machine[reading.lives.last[reading.lives.failed]]
    )
    order = np.argsort(~has_failed, kind="stable")
    sizes = np.diff(np.flatnonzero(changes(line.machine)), append=len(line.machine))
    count = max(int(np.searchsorted(np.cumsum(sizes[order]), _ROWS_EXAMINED)), _FEWEST_EXAMINED)
    rows = np.sort(line.rows[np.isin(line.machine, order[:count])])
    return dataclasses.replace(sheet, frame=sheet.frame.iloc[rows], cache={})
