"""The table of results, which has a row for each way of predicting."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from rul_jax.errors import short
from rul_jax.scoring import Predictions, Scoring, on_frontier


class Role(StrEnum):
    """What a row is, as the ``role`` column has it."""

    MODEL = "model"
    MSE = "mse"
    """The symmetric model that the others are held against. Each variant has one."""
    SHIFT = "shift"
    """That model plus a constant."""
    AFFINE = "affine"
    """That model times a slope, plus an offset."""
    RULE = "rule"
    """A baseline that trains nothing."""


TRAINED = Role.MODEL, Role.MSE
CORRECTED = Role.SHIFT, Role.AFFINE
AFFINE_COLUMNS = ["affine_slope", "affine_offset"]


def valid(table: pd.DataFrame, *roles: Role) -> pd.DataFrame:
    """The rows that were not flagged; and of those, the ones with any of the ``roles`` given."""
    return table[(table.status == "ok") & table.role.isin(roles or list(Role))]


def compared(table: pd.DataFrame) -> pd.DataFrame:
    """The valid candidates, and the shifts that they are held against."""
    return valid(table[table.candidate | (table.role == Role.SHIFT)])


def variant_of(table: pd.DataFrame, row: int) -> pd.DataFrame:
    """The rows that have the same shape of network as one of them."""
    return table[table.variant == table.variant[row]] if "variant" in table else table


def spelt(point: Any, names: Sequence[str]) -> str:
    """Some of a point's columns as ``name=value``, leaving out those that are empty."""
    values = {name: point[name] for name in names if pd.notna(point[name])}
    return " ".join(f"{k}={v if isinstance(v, str) else short(v)}" for k, v in values.items())


def varying(rows: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Those of the columns whose values differ between the rows."""
    return [name for name in columns if rows[name].nunique() > 1]


def with_frontier(table: pd.DataFrame, scoring: Scoring) -> pd.DataFrame:
    """With the column ``on_frontier``, for which the valid candidates compete."""
    competes = table.candidate & (table.status == "ok")
    return table.assign(on_frontier=on_frontier(table[scoring.columns].where(competes), scoring))


def usual_shifts(span: float) -> list[float]:
    """41 shifts, densest near zero, that reach a quarter of the ``span`` either way."""
    evenly = np.linspace(-1, 1, 41)
    return (span / 4 * evenly * np.abs(evenly)).tolist()


def best_shift(scores_at: Callable[[np.ndarray], Any], errors: np.ndarray) -> float:
    """The shift of some errors with the least score, given a function that scores many shifts."""
    low, high = -errors.max(), -errors.min()
    for _ in range(6):  # the score is convex in the shift, so each round narrows it tenfold
        shifts = np.linspace(low, high, 21)
        best = int(np.argmin(scores_at(shifts)))
        low, high = shifts[max(best - 1, 0)], shifts[min(best + 1, 20)]
    return float(shifts[best])


def shifts_of(
    point: pd.DataFrame, predictions: Predictions, shifts: Sequence[float] | None, span: float
) -> tuple[pd.DataFrame, Predictions]:
    """The shift baseline of one point: a row for each constant that is added to its predictions.

    By default those are the `usual_shifts`.
    """
    shifts = usual_shifts(span) if shifts is None else shifts
    rows = point.iloc[[0] * len(shifts)].assign(method="shift", shift=shifts, role=Role.SHIFT.value)
    moved = (np.add.outer(np.array(shifts, x.dtype), x[0]) for x in predictions)
    return rows, Predictions(*moved)
