"""A RUL column must fall with the clock."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rul_jax.errors import require
from rul_jax.tables.flags import quoted
from rul_jax.tables.lives import column_of, rul_rises
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet
from rul_jax.tables.stretches import Marks, Stretches
from rul_jax.tables.timeline import Timeline

_LEAP = 0.25  # of a usual first label
_ADVICE = "correct it, or --ignore the column to count to each unit's last row"


class Countdown(NamedTuple):
    """The steps that have a RUL."""

    sheet: Sheet
    column: str
    line: Timeline
    rul: np.ndarray
    lives: Stretches

    @classmethod
    def of(cls, sheet: Sheet, line: Timeline, roles: Roles) -> "Countdown":
        """Those of ``roles.rul``."""
        rul = column_of(sheet, line, roles, str(roles.rul), "min")
        line, rul = line.only(~np.isnan(rul)), rul[~np.isnan(rul)]
        lives = line.stretches.split_at(rul_rises(rul, line.stretches))
        return cls(sheet, str(roles.rul), line, rul, lives)

    @property
    def falls(self) -> Marks:
        """Where RUL is lower than at the step before."""
        return self.lives.change(self.rul) < 0

    @property
    def is_level(self) -> bool:
        """Whether RUL is one number for each life."""
        return not self.falls.any()

    def pace(self) -> float:
        """How far RUL falls in a unit of time."""
        pace = 1.0 if self.is_level else float(f"{self._each_life().pace.median():.6g}")
        return 1.0 if abs(pace - 1) < 0.02 else pace

    def _each_life(self) -> pd.DataFrame:
        """For each life whose RUL falls: where it starts, and its pace up to its last fall."""
        falls, rul, time = np.flatnonzero(self.falls), self.rul, self.line.time
        by_life = Stretches.of(self.lives.index[falls])
        first, last = falls[by_life.first], falls[by_life.last]
        # The first fall may be only the rest of a step, from a cap or by rounding.
        since = np.where(last > first, first, first - 1)
        facts = {
            "top": rul[first - 1],
            "pace": (rul[since] - rul[last]) / (time[last] - time[since]),
            "falls": by_life.lengths,
            "starts_level": ~self.lives.starts[first - 1],
        }
        return pd.DataFrame(facts)

    def require_valid(self) -> None:
        """Refuse a column that does not count down to failures."""
        if not len(self.rul):
            return
        leap = _LEAP * np.median(np.abs(self.rul[self.line.stretches.first]))
        change = self.line.stretches.change(self.rul)
        was_left = self.line.stretches.previous(self.rul, 0) > 0
        rises_slightly = self.lives.starts & (change < leap) & was_left
        self._refuse(rises_slightly, "RUL rises, and too little for a new life")
        if self.is_level:
            return
        rounding = np.median(-change[self.falls])
        explained = 2 * self.pace() * self.lives.change(self.line.time) + rounding
        self._refuse((-change > leap + explained) & was_left, "RUL falls far faster than the clock")
        self._require_steady(self._each_life())

    def require_falling(self) -> None:
        """Refuse one number for each unit, which could as well be its whole life."""
        require(
            not self.is_level or self.lives.starts.all(),
            f"{self.sheet.name}: {self.column!r} does not fall with the clock; give --rul "
            f"{quoted(self.column)} if it is the life left after each last row, or --ignore it",
        )

    def _refuse(self, steps: Marks, problem: str) -> None:
        self.sheet.refuse(self.line.rows[steps], self.column, f"{problem}; {_ADVICE}")

    def _require_steady(self, each: pd.DataFrame) -> None:
        it = f"{self.sheet.name}: {self.column!r}"
        require(
            each.falls.median() > 1 or not each.starts_level.any(),
            f"{it} does not fall with the clock, but in one step; {_ADVICE}",
        )
        paces_differ = each.pace.std() > 0.02 * each.pace.median()
        start_alike = each.top.std() < 0.02 * each.top.median() and each.starts_level.mean() < 0.5
        require(
            not (paces_differ and start_alike),
            f"{it} falls from about {each.top.median():.3g} in every life, so it is a share of "
            "life and no time; --ignore it to predict the time left, or use data.from_arrays",
        )
