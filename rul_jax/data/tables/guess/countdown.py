"""A RUL column must fall with the clock."""

import numpy as np
import pandas as pd

from rul_jax.data.tables.lives import column_of, rul_resets
from rul_jax.data.tables.roles import Roles
from rul_jax.data.tables.sheet import Sheet
from rul_jax.data.tables.timeline import Marks, Timeline, changes
from rul_jax.errors import require

_LEAP = 0.25  # of a usual first label
_ADVICE = "correct it, or --ignore the column to count to each unit's last row"


def pace_of(sheet: Sheet, line: Timeline, roles: Roles, *, may_be_level: bool) -> float | None:
    """How far RUL falls in a unit of time; ``None`` if it is one number for each unit."""
    column = str(roles.rul)
    rul = column_of(sheet, line, roles, column, "min")
    known = ~np.isnan(rul)
    stretch = np.cumsum(line.starts | rul_resets(rul, line.starts))[known]
    is_reset = changes(stretch) & ~changes(np.cumsum(line.starts)[known])
    rul, time, rows = rul[known], line.time[known], line.rows[known]
    if not known.any():
        return 1.0

    starts = changes(stretch)
    drop, elapsed = -np.diff(rul, prepend=0), np.diff(time, prepend=0)
    leap = _LEAP * np.quantile(np.abs(rul[changes(line.machine[known])]), 0.5)
    is_slight = is_reset & (-drop < leap) & (np.roll(rul, 1) > 0)
    sheet.refuse(rows[is_slight], column, f"RUL rises, and too little for a new life; {_ADVICE}")
    falls = (drop > 0) & ~starts
    if not falls.any():
        require(
            may_be_level or starts.all(),
            f"{sheet.name}: {column!r} does not fall with the clock; give --rul {column} if it "
            "is the life left after each unit's last row, or else --ignore it",
        )
        return None

    each = _each_life(rul, time, starts, falls)
    pace = float(f"{each.pace.median():.6g}")
    is_sudden = ~starts & (drop > leap + 2 * pace * elapsed) & (np.roll(rul, 1) > 0)
    sheet.refuse(rows[is_sudden], column, f"RUL falls far faster than the clock; {_ADVICE}")
    _require_steady(sheet, column, each)
    return 1.0 if abs(pace - 1) < 0.02 else pace


def _each_life(rul: np.ndarray, time: np.ndarray, starts: Marks, falls: Marks) -> pd.DataFrame:
    """For each life whose RUL falls: where it starts, and its pace from then to its last fall."""
    at = np.flatnonzero(falls)
    life = np.cumsum(starts)[at]
    first, last = at[changes(life)], at[np.roll(changes(life), -1)]
    # The first fall may be only the rest of a step, from a cap or by rounding.
    since = np.where(last > first, first, first - 1)
    return pd.DataFrame(
        {
            "top": rul[first - 1],
            "pace": (rul[since] - rul[last]) / (time[last] - time[since]),
            "falls": np.unique(life, return_counts=True)[1],
            "level": ~starts[first - 1],
        }
    )


def _require_steady(sheet: Sheet, column: str, each: pd.DataFrame) -> None:
    require(
        each.falls.median() > 2 or not each.level.any(),
        f"{sheet.name}: {column!r} does not fall with the clock, but in a step or two; {_ADVICE}",
    )
    paces_differ = each.pace.std() > 0.02 * each.pace.median()
    start_alike = each.top.std() < 0.02 * each.top.median() and each.level.mean() < 0.5
    require(
        not (paces_differ and start_alike),
        f"{sheet.name}: {column!r} falls from about {each.top.median():.3g} in every life, "
        "so it is a share of life and not a time; --ignore it to predict the time left, or "
        "train on it with rul_jax.data.from_arrays",
    )
