"""What the readings themselves say about wear and renewal."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool

from rul_jax.tables.sheet import Sheet
from rul_jax.tables.stretches import Marks, Stretches
from rul_jax.tables.timeline import Timeline

_STEPS = 100_000
_SPAN = 3  # steps whose mean stands for one moment
_CLEAR = 4  # standard errors
_FEWEST = 3

FEWEST_RENEWALS = 6
"""With fewer, readings that show no renewal say little against one."""


@dataclass(frozen=True, eq=False)
class Glance:
    """The columns of plain numbers, at the steps of the first machines."""

    readings: pd.DataFrame

    @classmethod
    def of(cls, sheet: Sheet, line: Timeline, columns: list[str]) -> "Glance":
        """Those among some columns."""
        last = line.stretches.last
        steps = last[min(int(np.searchsorted(last, _STEPS)) + 2 * _FEWEST, len(last) - 1)] + 1
        numeric = [column for column in columns if sheet.frame[column].dtype.kind in "biuf"]
        readings = sheet.frame[numeric].iloc[line.rows[:steps]].astype("float32")
        return cls(readings.where(np.isfinite(readings)).reset_index(drop=True))

    def __len__(self) -> int:
        return len(self.readings)

    def _around(self, first: np.ndarray, last: np.ndarray, without: str) -> pd.DataFrame:
        """The median of each other column from each ``first`` step to its ``last``."""
        steps = (first[:, None] + np.arange(_SPAN)).clip(max=last[:, None])
        rows = self.readings.iloc[steps.ravel()].drop(columns=without, errors="ignore")
        return rows.groupby(np.repeat(range(len(first)), _SPAN)).median()

    def _ends(self, first: np.ndarray, last: np.ndarray, without: str) -> list[pd.DataFrame]:
        """The readings at the start of some stretches, and at their end."""
        near_end = np.maximum(last - _SPAN + 1, first)
        return [self._around(start, last, without) for start in (first, near_end)]

    def shows_renewal(self, starts: Marks, stretches: Stretches, without: str) -> bool:
        """Whether some reading drifts until the ``starts``, and is then as it was at first."""
        pieces = Stretches((stretches.starts | starts)[: len(self)])
        is_followed = ~stretches.ends[pieces.last] & (pieces.lengths >= 2 * _SPAN)
        old = np.flatnonzero(is_followed[:-1])
        if len(old) < _FEWEST:
            return False
        new, worn = self._ends(pieces.first[old], pieces.last[old], without)
        after = self._around(pieces.first[old + 1], pieces.last[old + 1], without)
        drift, way_back = worn - new, worn - after
        is_undone = way_back.mean() / drift.mean() > 0.5
        return bool((_is_clear(drift) & _is_clear(way_back) & is_undone).any())

    def shows_less_wear(
        self, these: Bool[np.ndarray, " stretches"], stretches: Stretches, without: str
    ) -> bool:
        """Whether ``these`` stretches end far less worn than the others, as survivors would."""
        seen = stretches.last < len(self)
        new, worn = self._ends(stretches.first[seen], stretches.last[seen], without)
        own, others = (worn - new)[these[seen]], (worn - new)[~these[seen]]
        wearing = _is_clear(others) if min(len(own), len(others)) >= _FEWEST else []
        if not np.any(wearing):
            return False
        # As shares of the others' wear, over the readings that show wear at all.
        own, others = (
            (drift / others.mean()).loc[:, wearing].mean(axis=1) for drift in (own, others)
        )
        chance = np.hypot(own.sem(), others.sem())
        return bool(-0.2 < own.mean() < 0.7 and 1 - own.mean() > _CLEAR * chance)


def _is_clear(changes: pd.DataFrame) -> pd.Series:
    return changes.mean().abs() > _CLEAR * changes.sem()


def counts_up_again(counter: np.ndarray, stretches: Stretches) -> Marks:
    """Where a counter starts again, if it is one that does so now and then.

    The hour of the day starts again too, but always from about the same height.
    """
    steps, height = stretches.change(counter), stretches.previous(counter, np.nan)
    falls = steps < 0
    if not 0 < falls.sum() < np.sum(steps > 0) / 8:
        return np.zeros_like(falls)
    is_periodic = falls.sum() > 2 and np.quantile(height[falls], 0.1) > 0.85 * np.nanmax(counter)
    starts_afresh = np.mean(counter[falls] <= 0.25 * height[falls]) > 0.8
    return falls & (starts_afresh and not is_periodic)
