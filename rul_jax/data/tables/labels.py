"""Read from a table when each unit's life ended, and whether it ended in failure."""

import dataclasses
import operator
import re

import numpy as np
import pandas as pd

from rul_jax.data.fleet import Fleet
from rul_jax.data.tables.sheets import Sheet
from rul_jax.errors import InputError
from rul_jax.settings import Columns

_YES, _NO = r"1|1\.0|true|t|yes|y|x", r"|0|0\.0|false|f|no|n"
_FAILURE = r"fail|failed|failure|broken|breakdown|dead"
_SURVIVAL = (
    r"running|censored|suspended|in service|ok|active|healthy|normal|operational|operating|idle"
    r"|standby|maintenance|retired|removed|replaced( early)?|preventive( replacement)?"
)
_COMPARE = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


def threshold_rule(sheet: Sheet, rule: str) -> tuple[str, np.ndarray]:
    """The column that a rule like ``capacity<=1.4`` names, and the rows at which it holds."""
    match = re.fullmatch(r"\s*(.+?)\s*([<>]=?)\s*([-+]?\d*\.?\d+(?:[eE][-+]?\d+)?)\s*", rule)
    if match is None:
        raise InputError(f"cannot read the rule {rule!r}; write it like 'capacity_ah<=1.4'")
    column = sheet.named(match[1])
    return column, _COMPARE[match[2]](sheet.numbers(column), float(match[3]))


def flags(sheet: Sheet, column: str, *, true_is_failure: bool) -> np.ndarray:
    """Whether each row's cell says "failed", in words or as a flag."""
    text = sheet.text(column).str.lower()
    yes, no = (_YES, _NO) if true_is_failure else (_NO, _YES)
    failed = text.str.fullmatch(f"{yes}|{_FAILURE}").to_numpy(bool)
    survived = text.str.fullmatch(f"{no}|{_SURVIVAL}").to_numpy(bool)
    unclear = ~failed & ~survived
    if unclear.any():
        row = int(unclear.argmax())
        problem = "does not say if the unit failed; write 'failed' or 'running'"
        raise sheet.error(row, column, f"{text.iloc[row]!r} {problem}")
    return failed


def _flag_columns(sheet: Sheet, columns: Columns) -> dict[str, np.ndarray]:
    meanings = {columns.failed: True, columns.running: False}
    return {c: flags(sheet, c, true_is_failure=meaning) for c, meaning in meanings.items() if c}


def lived(sheet: Sheet, rows: np.ndarray, unit: np.ndarray, columns: Columns) -> np.ndarray:
    """Those of the sorted ``rows`` up to each unit's failure; a logger may go on past it."""

    def after(marked: pd.Series) -> pd.Series:
        return marked.groupby(unit).cumsum() - marked > 0

    ended = pd.Series(False, range(len(rows)))
    if columns.fails_when:
        ended |= threshold_rule(sheet, columns.fails_when)[1][rows]
    for column, says_failed in _flag_columns(sheet, columns).items():
        failed = pd.Series(says_failed[rows])
        # A flag that holds from a unit's first row describes the unit, not a moment.
        turned = failed & ~failed.groupby(unit).transform("first")
        if column == columns.failed:
            problem = "the unit goes on after its failure; give each life its own unit id"
            sheet.refuse(rows[after(failed) & ~failed], column, problem)
        if sheet.text(column).str.lower().str.fullmatch(_FAILURE).any():
            ended |= turned
        elif not columns.rul:  # a run of ones may as well mean "fails soon"
            problem = (
                "this does not mark one moment of failure; delete the rows after each failure, "
                "or --ignore the column if it means something else"
            )
            sheet.refuse(rows[after(turned)], column, problem)
    return rows[~after(ended)]


def with_labels(fleet: Fleet, sheet: Sheet, rows: np.ndarray, columns: Columns) -> Fleet:
    """Fill in ``left`` and ``censored``. ``rows`` says where each row of the fleet came from."""
    ends, left, unknown = rows[fleet.last], fleet.left, np.zeros(len(fleet.units), bool)
    if columns.rul:
        left, unknown = _life_left(fleet, sheet, rows, columns.rul)

    said = [failed[ends] for failed in _flag_columns(sheet, columns).values()]
    if len(said) == 2:
        problem = f"the unit has not failed, but {columns.failed!r} says it has; --ignore one"
        sheet.refuse(ends[said[0] & ~said[1]], str(columns.running), problem)
    failed = said[0] if said else np.full(len(ends), not columns.fails_when)
    if columns.fails_when:
        failed = failed | threshold_rule(sheet, columns.fails_when)[1][ends]
    # Whatever RUL is entered for a unit that has not failed, only its rows so far are known.
    return dataclasses.replace(fleet, left=left * failed, censored=unknown | ~failed)


def _life_left(fleet: Fleet, sheet: Sheet, rows: np.ndarray, column: str) -> tuple[np.ndarray, ...]:
    """RUL after each unit's last row, and where that is only a lower bound."""
    rul = sheet.numbers(column)[rows]
    sheet.refuse(rows[rul < 0], column, "RUL is negative; empty the cell or delete the row")
    # The column may count in another unit than the clock, so measure how fast it falls.
    drops = -np.diff(rul)
    falling = (drops > 0) & (fleet.age[1:] > 0)
    rate = np.median(drops[falling] / np.diff(fleet.age)[falling]) if falling.any() else 1
    end = rul[fleet.last]
    level = (fleet.lengths > 1) & (end == rul[fleet.last - 1])
    capped = level & (end > 0) & (end == np.nanmax(rul, initial=0))
    return np.nan_to_num(end / rate), np.isnan(end) | capped
