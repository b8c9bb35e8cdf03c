"""Which of the other columns are sensors, and which of their values are error codes."""

import dataclasses

import numpy as np
import pandas as pd

from rul_jax.errors import require
from rul_jax.tables import dates, names
from rul_jax.tables.guess.codes import with_codes
from rul_jax.tables.guess.leakage import find_leakage
from rul_jax.tables.guess.marks import taken_columns
from rul_jax.tables.lives import column_of
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet
from rul_jax.tables.strict import Reading, from_frame
from rul_jax.tables.threshold import Threshold

_ROWS_EXAMINED = 100_000  # of whole machines
_FEWEST_EXAMINED = 12
_FEWEST_OF_A_KIND, _MOST_KINDS = 3, 12


def find_sensors(sheet: Sheet, reading: Reading, roles: Roles) -> Roles:
    """The roles with their sensors, kinds and error codes, and with why the rest is left out."""
    watched = [sheet.named(Threshold.parse(roles.fails_when).column)] if roles.fails_when else []
    certain = [column for column in (*roles.kept, *watched) if sheet.is_numeric(column)]
    taken = taken_columns(sheet, roles)
    others = [column for column in sheet.columns if column not in taken]
    reasons = {c: None if c in certain else _why_not(sheet, reading, roles, c) for c in others}

    numeric = [column for column in others if not reasons[column]]
    roles = with_codes(sheet, roles, numeric)
    for column, why in _leakage_in(sheet, reading, roles, numeric).items():
        reasons[column] = None if column in certain else why
    texts = [column for column in others if reasons[column] == "as text"]
    kinds = {column: levels for column in texts if (levels := _kinds(sheet, reading, column))}

    sensors = [column for column in others if not reasons[column]]
    left_out = {column: why for column, why in reasons.items() if why and column not in kinds}
    hints = [f"{column!r} is left out {why}" for column, why in left_out.items()]
    hints = [*hints[:4], "see --keep"] if hints else []
    require(sensors, "; ".join([f"{sheet.name} has no sensor columns", *hints]))
    missing = {column: codes for column, codes in roles.missing.items() if column not in left_out}
    return dataclasses.replace(
        roles, sensors=sensors, categories=kinds, missing=missing, left_out=left_out
    )


def _leakage_in(sheet: Sheet, reading: Reading, roles: Roles, columns: list[str]) -> dict:
    examined = dataclasses.replace(roles, sensors=columns, summarise=roles.summarise and ("mean",))
    return find_leakage(from_frame(_some_machines(sheet, reading), examined)) if columns else {}


def _why_not(sheet: Sheet, reading: Reading, roles: Roles, column: str) -> str | None:
    values = sheet.frame[column]
    if values.isna().all():
        return "as empty"
    if names.is_label(column):
        return "as a label"
    if not sheet.is_numeric(column):
        return "as dates" if dates.holds_dates(sheet, column) else "as text"
    if names.fits(f"{names.UNIT}|{names.LIFE}", column):
        return "as another id"
    clocks = f"{names.COUNTER}|{names.CLOCK}|{names.DATE}|{names.START}|{names.STOP}"
    if names.fits(clocks, column):
        values = column_of(sheet, reading.line, roles, column)[reading.lives.steps]
        steps = reading.stretches.change(values)
        if (steps > 0).any() and not (steps < 0).any():
            return "as another clock"
    return None


def _kinds(sheet: Sheet, reading: Reading, column: str) -> list[str]:
    """The common values of a text that says what kind of unit this is, such as its model.

    A text that changes within a life, or that tells which units failed, may be leakage.
    """
    text, lives = sheet.text(column), reading.stretches
    codes = text.codes[reading.rows]
    if lives.differs(codes).any() or names.fits(f"{names.OUTCOME}|{names.STATUS}", column):
        return []
    units = pd.DataFrame({"kind": text.cells[codes[lives.first]], "failed": reading.lives.failed})
    failing = units.groupby("kind").failed.transform("mean")
    counts = units.kind[units.kind != ""].value_counts()
    common = counts.index[(counts >= _FEWEST_OF_A_KIND) & (counts < len(units))][:_MOST_KINDS]
    is_doomed = units.kind.isin(common) & (failing > 0.9) & (units.failed.mean() < 0.7)
    marks_failures = is_doomed.sum() > 0.2 * units.failed.sum()
    explains_most = (units.failed - failing).var() < units.failed.var() / 2
    is_a_remark = len(counts) < 2 or column in sheet.lacking
    return [] if is_a_remark or marks_failures or explains_most else sorted(common)


def _some_machines(sheet: Sheet, reading: Reading) -> Sheet:
    """Enough whole machines to see leakage in, those with failures first."""
    line = reading.line
    if len(sheet.frame) <= 2 * _ROWS_EXAMINED or line.step_of_row is not None:
        return sheet
    failures = line.machine[reading.lives.last[reading.lives.failed]]
    order = np.argsort(np.bincount(failures, minlength=len(line.names)) == 0, kind="stable")
    sizes = np.bincount(line.machine)
    count = max(int(np.searchsorted(np.cumsum(sizes[order]), _ROWS_EXAMINED)), _FEWEST_EXAMINED)
    rows = np.sort(line.rows[np.isin(line.machine, order[:count])])
    return dataclasses.replace(sheet, frame=sheet.frame.iloc[rows], cache={})
