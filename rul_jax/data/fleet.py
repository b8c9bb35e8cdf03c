"""The records of a fleet, and a data set made of them."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

REFERENCE_CAP = 125.0
"""C-MAPSS's cap, in cycles. Every default that is a time scales with ``cap / REFERENCE_CAP``."""

_ROUND_NUMBERS = (1, 1.25, 1.6, 2, 2.5, 3.15, 4, 5, 6.3, 8)  # Renard's R10 series


@dataclass(frozen=True, eq=False)
class Fleet:
    """Rows of readings, sorted by unit and then by time."""

    units: Shaped[np.ndarray, " units"]
    """Each unit's id, as text."""
    lengths: Int[np.ndarray, " units"]
    start: Float[np.ndarray, " units"]
    """The clock at the unit's first row; NaN if the clock is a calendar."""
    age: Float[np.ndarray, " rows"]
    """Time since the unit's first row."""
    readings: Float[np.ndarray, "rows columns"]
    """NaN where missing."""
    columns: tuple[str, ...]
    left: Float[np.ndarray, " units"]
    """Life left after the unit's last row: 0 at a failure."""
    censored: Bool[np.ndarray, " units"]
    """True where the failure was not seen, so that RUL is only a lower bound."""
    settings: tuple[str, ...] = ()
    """Columns known to be operating settings rather than sensors."""

    @cached_property
    def last(self) -> Int[np.ndarray, " units"]:
        """Each unit's last row."""
        return np.cumsum(self.lengths) - 1

    @cached_property
    def first(self) -> Int[np.ndarray, " units"]:
        """Each unit's first row."""
        return self.last + 1 - self.lengths

    @cached_property
    def life(self) -> Float[np.ndarray, " units"]:
        """Time from first row to failure."""
        return self.age[self.last] + self.left

    @cached_property
    def rul(self) -> Float[np.ndarray, " rows"]:
        """Remaining useful life, uncapped."""
        return self.per_row(self.life) - self.age

    def per_row(self, values: Shaped[np.ndarray, " units"]) -> Shaped[np.ndarray, " rows"]:
        """Repeat each unit's value for all of its rows."""
        return np.repeat(values, self.lengths)

    def digest(self) -> str:
        """A SHA-256 of the contents, whichever file they came from."""
        digest = hashlib.sha256(repr((self.units.tolist(), self.columns)).encode())
        for values in (self.lengths, self.age, self.readings, self.left, self.censored):
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()

    def to_frame(self) -> pd.DataFrame:
        """The fleet as a table that `rul_jax.run_sweep` and `rul_jax.predict` can read."""
        ids = {
            "unit": self.per_row(self.units),
            "time": self.per_row(np.nan_to_num(self.start)) + self.age,
        }
        readings = dict(zip(self.columns, self.readings.T, strict=True))
        labels = {"rul": self.rul, "censored": self.per_row(self.censored)}
        return pd.DataFrame(ids | readings | labels)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training units, test units if there are any, and where they came from."""

    name: str
    train: Fleet
    test: Fleet | None = None
    cap: float | None = None
    """The customary cap on RUL, if the data has one."""
    time_unit: str = "cycles"
    notes: tuple[str, ...] = ()
    """What the user should know about how the data was read."""
    origin: dict[str, Any] = field(default_factory=dict)
    """For ``run.json``: file hashes, and what it takes to read the data again."""

    def default_cap(self) -> float:
        """Somewhat under the shortest lives, since wear cannot be seen earlier than that.

        It is a round number of sampling steps, so that it stays put as a fleet's records grow.
        """
        if self.cap:
            return self.cap
        lives, steps = self.train.life[~self.train.censored], np.diff(self.train.age)
        step = np.median(steps[steps > 0])
        rows = max(0.83 * np.quantile(lives, 0.05), 0.5 * np.median(lives)) / step
        decade, place = divmod(round(10 * np.log10(rows)), 10)
        return float(step * _ROUND_NUMBERS[place] * 10.0**decade)
