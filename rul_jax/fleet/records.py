"""The records of a fleet, prepared samples, and a data set made of either."""

import dataclasses
import hashlib
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from rul_jax.survival import Lives

_ROUND_NUMBERS = (1, 1.25, 1.6, 2, 2.5, 3.15, 4, 5, 6.3, 8)  # Renard's R10 series


@dataclass(frozen=True, eq=False)
class ByUnit:
    """Rows that stand unit by unit."""

    units: Shaped[np.ndarray, " units"]
    """Each unit's id, as text."""
    lengths: Int[np.ndarray, " units"]

    @cached_property
    def last(self) -> Int[np.ndarray, " units"]:
        """Each unit's last row."""
        return np.cumsum(self.lengths) - 1

    @cached_property
    def first(self) -> Int[np.ndarray, " units"]:
        """Each unit's first row."""
        return self.last + 1 - self.lengths

    @property
    def size(self) -> int:
        """The number of rows."""
        return int(self.lengths.sum())

    def per_row(self, values: Shaped[np.ndarray, " units"]) -> Shaped[np.ndarray, " rows"]:
        """Repeat each unit's value for all of its rows."""
        return np.repeat(values, self.lengths)

    def has_past(self, rows: int) -> Bool[np.ndarray, " rows"]:
        """Which rows have so many before them. A unit that is too short keeps its last row."""
        earliest = np.minimum(self.first + rows, self.last)
        return np.arange(self.size) >= self.per_row(earliest)


def _digest(names: object, *arrays: np.ndarray) -> str:
    digest = hashlib.sha256(repr(names).encode())
    for values in arrays:
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def _joined(first: Any, second: Any) -> Any:
    """The units of ``first``, and then those of ``second``."""
    arrays = [
        field.name
        for field in dataclasses.fields(first)
        if isinstance(getattr(first, field.name), np.ndarray)
    ]
    both = {name: np.concatenate([getattr(first, name), getattr(second, name)]) for name in arrays}
    return dataclasses.replace(first, **both)


@dataclass(frozen=True, eq=False)
class Fleet(ByUnit):
    """Rows of readings, sorted by unit and then by time."""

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
    standard_sensors: tuple[str, ...] = ()
    """The sensors that papers on this data keep, if there is such a custom."""
    machines: Shaped[np.ndarray, " units"] | None = None
    """Where a machine has several lives, each is a unit, and this says whose."""
    labels: Float[np.ndarray, " rows"] | None = None
    """The user's own RUL, where it is not simply the time to failure."""

    @cached_property
    def life(self) -> Float[np.ndarray, " units"]:
        """Time from first row to failure."""
        return self.age[self.last] + self.left

    @cached_property
    def rul(self) -> Float[np.ndarray, " rows"]:
        """Remaining useful life: the user's `labels`, or else the time to failure, uncapped."""
        return self.per_row(self.life) - self.age if self.labels is None else self.labels

    @property
    def true_age(self) -> Float[np.ndarray, " rows"]:
        """The clock, if it tells a unit's age; or else the time since the unit's first row."""
        return self.per_row(np.nan_to_num(self.start)) + self.age

    @property
    def lives(self) -> Lives:
        """The true ages between which each unit is known."""
        entry = np.nan_to_num(self.start)
        return Lives(entry, entry + self.life, ~self.censored, np.ones(len(entry)))

    @property
    def starts_vary(self) -> bool:
        """Whether some units' records begin well into their lives."""
        return bool(np.ptp(self.lives.entry) > np.median(self.life) / 4)

    @property
    def scored(self) -> Int[np.ndarray, " cases"]:
        """The rows at which these units are scored as test units: each one's last."""
        return self.last

    def with_unlabelled(self, other: "Fleet") -> "Fleet":
        """These units, and then the other's with their labels taken away."""
        count = len(other.units)
        blind = dataclasses.replace(other, left=np.zeros(count), censored=np.ones(count, bool))
        labels = None if self.labels is None else np.concatenate([self.labels, blind.age * 0])
        both = _joined(dataclasses.replace(self, machines=None, labels=None), blind)
        return dataclasses.replace(both, labels=labels)

    def take(self, units: Bool[np.ndarray, " units"]) -> "Fleet":
        """Some of the units."""
        by_unit = ("units", "lengths", "start", "left", "censored", "machines")
        rows = dict.fromkeys(("age", "readings", "labels"), self.per_row(units))
        kept = dict.fromkeys(by_unit, units) | rows
        arrays = {name: getattr(self, name) for name in kept if getattr(self, name) is not None}
        return dataclasses.replace(self, **{name: arrays[name][kept[name]] for name in arrays})

    def digest(self) -> str:
        """A hash of the contents, whichever file they came from.

        It has two parts, ``READINGS-LIVES``. Run folders before format 5 hold the first alone.
        """
        names = self.units.tolist(), self.columns
        arrays = [self.lengths, self.age, self.readings, self.left, self.censored]
        readings = _digest(names, *arrays, *([] if self.labels is None else [self.labels]))
        machines = None if self.machines is None else self.machines.tolist()
        return f"{readings}-{_digest(machines, self.lives.entry.astype(float))[:16]}"

    def default_cap(self) -> float:
        """Somewhat under the shortest lives, since wear cannot be seen earlier than that.

        It is a round number of sampling steps, so that it stays put as a fleet's records grow.
        """
        lives = (self.lives.exit if self.starts_vary else self.life)[~self.censored]
        steps = np.diff(self.age)
        step = np.median(steps[steps > 0])
        cap = max(0.83 * np.quantile(lives, 0.05), 0.5 * np.median(lives))
        if self.censored.any():  # a running unit's label is known only a cap before its last row
            cap = min(cap, np.quantile(self.life[self.life > 0], 0.75) / 2)
        rows = cap / step
        decade, place = divmod(round(10 * np.log10(rows)), 10)
        return float(step * _ROUND_NUMBERS[place] * 10.0**decade)

    def to_frame(self) -> pd.DataFrame:
        """The fleet as a table that `rul_jax.run_sweep` and `rul_jax.predict` can read."""
        ids = {
            "unit": self.per_row(self.units),
            "time": self.true_age,
        }
        if self.machines is not None:
            ids |= {"unit": self.per_row(self.machines), "life": ids["unit"]}
        readings = dict(zip(self.columns, self.readings.T, strict=True))
        labels = {"rul": self.rul, "censored": self.per_row(self.censored)}
        return pd.DataFrame(ids | readings | labels)


@dataclass(frozen=True, eq=False)
class Samples(ByUnit):
    """Inputs and labels that were prepared elsewhere, and that a model gets just as they are."""

    inputs: Float[np.ndarray, "rows ..."]
    rul: Float[np.ndarray, " rows"]
    columns: ClassVar[tuple[str, ...]] = ()
    machines: ClassVar[None] = None

    @property
    def censored(self) -> Bool[np.ndarray, " units"]:
        """All false, since every label is taken as exact."""
        return np.zeros(len(self.units), bool)

    @property
    def life(self) -> Float[np.ndarray, " units"]:
        """Each unit's highest label."""
        return np.maximum.reduceat(self.rul, self.first)

    @property
    def true_age(self) -> Float[np.ndarray, " rows"]:
        """How far each label is below its unit's highest."""
        return self.per_row(self.life) - self.rul

    @property
    def lives(self) -> Lives:
        """As if each unit had been new at its highest label."""
        return Lives(0 * self.life, self.life, ~self.censored, np.ones(len(self.units)))

    @property
    def scored(self) -> Int[np.ndarray, " cases"]:
        """The rows at which these units are scored as test units: all that were given."""
        return np.arange(self.size)

    def with_unlabelled(self, other: "Samples") -> "Samples":
        """These units, and then the other's with their labels taken away."""
        return _joined(self, dataclasses.replace(other, rul=np.zeros_like(other.rul)))

    def digest(self) -> str:
        """A SHA-256 of the contents."""
        return _digest(self.units.tolist(), self.lengths, self.inputs, self.rul)

    def default_cap(self) -> float:
        """Infinite, so that the labels stay as they are."""
        return math.inf


@dataclass(frozen=True, eq=False)
class Dataset[Records: (Fleet, Samples)]:
    """Training units, test units if there are any, and where they came from."""

    name: str
    train: Records
    test: Records | None = None
    cap: float | None = None
    """The customary cap on RUL, if the data has one."""
    time_unit: str = "cycles"
    notes: tuple[str, ...] = ()
    """What the user should know about how the data was read."""
    origin: dict[str, Any] = field(default_factory=dict)
    """For ``run.json``: file hashes, and what it takes to read the data again."""
    in_service: bool = False
    """Whether these are a user's own units, and not a benchmark with a protocol of its own."""
    threshold: tuple[str, float, bool] | None = None
    """Where a reading ends lives: its column, its limit, and whether it rises to that."""
    test_reordered: bool = False
    """Whether reading the test table put its units in another order."""

    def digests(self) -> dict[str, str]:
        """The hashes of the ``train`` units and, if there are any, the ``test`` units."""
        parts = {"train": self.train, "test": self.test}
        return {name: records.digest() for name, records in parts.items() if records is not None}

    def default_cap(self) -> float:
        """The customary cap, or else one that suits the lifetimes."""
        return self.cap or self.train.default_cap()
