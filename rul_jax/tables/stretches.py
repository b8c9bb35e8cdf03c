"""Steps that stand in stretches, such as one for each machine, and work within a stretch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

Marks = Bool[np.ndarray, " steps"]


class Runs(NamedTuple):
    """Runs of marked steps."""

    first: Int[np.ndarray, " runs"]
    last: Int[np.ndarray, " runs"]

    @property
    def lengths(self) -> Int[np.ndarray, " runs"]:
        """In steps."""
        return self.last - self.first + 1


@dataclass(frozen=True, eq=False)
class Stretches:
    """Nothing here ever looks from one stretch into another."""

    starts: Marks

    @classmethod
    def of(cls, ids: np.ndarray) -> "Stretches":
        """A stretch for each run of equal ids."""
        return cls(np.r_[True, ids[1:] != ids[:-1]][: len(ids)])

    @cached_property
    def ends(self) -> Marks:
        """Each stretch's last step, as a mark."""
        return np.roll(self.starts, -1)

    @cached_property
    def first(self) -> Int[np.ndarray, " stretches"]:
        """Each stretch's first step."""
        return np.flatnonzero(self.starts)

    @cached_property
    def last(self) -> Int[np.ndarray, " stretches"]:
        """Each stretch's last step."""
        return np.flatnonzero(self.ends)

    @property
    def index(self) -> Int[np.ndarray, " steps"]:
        """Each step's stretch."""
        return np.cumsum(self.starts) - 1

    @property
    def lengths(self) -> Int[np.ndarray, " stretches"]:
        """In steps."""
        return self.last - self.first + 1

    def split_at(self, starts: Marks) -> "Stretches":
        """These stretches, and more that begin at ``starts``."""
        return Stretches(self.starts | starts)

    def only(self, kept: Marks) -> "Stretches":
        """The stretches of some of the steps."""
        return Stretches.of(self.index[kept])

    def previous(self, values: np.ndarray, fill: Any = False) -> np.ndarray:
        """The value at the step before, or ``fill`` at a first step."""
        return np.where(self.starts, fill, np.roll(values, 1))

    def next(self, values: np.ndarray, fill: Any = False) -> np.ndarray:
        """The value at the step after, or ``fill`` at a last step."""
        return np.where(self.ends, fill, np.roll(values, -1))

    def change(self, values: np.ndarray) -> np.ndarray:
        """The change since the step before; NaN at a first step."""
        return values - self.previous(values, np.nan)

    def differs(self, values: np.ndarray) -> Marks:
        """Where a value is not that of the step before."""
        return ~self.starts & (values != np.roll(values, 1))

    def latest(self, marks: Marks) -> Int[np.ndarray, " steps"]:
        """The last marked step up to each step, or else its stretch's first."""
        return np.maximum.accumulate(np.where(marks | self.starts, np.arange(len(marks)), 0))

    def any(self, marks: Marks) -> Marks:
        """The steps of the stretches that have a mark."""
        return np.repeat(np.logical_or.reduceat(marks, self.first), self.lengths)

    def all(self, marks: Marks) -> Marks:
        """The steps of the stretches that are marked throughout."""
        return ~self.any(~marks)

    def so_far(self, marks: Marks) -> Marks:
        """The steps up to which their stretch is marked without a break."""
        return marks[self.latest(~marks)]

    def runs(self, marks: Marks) -> Runs:
        """Where marks follow one another."""
        first, last = marks & ~self.previous(marks), marks & ~self.next(marks)
        return Runs(np.flatnonzero(first), np.flatnonzero(last))

    def usual_step(self, time: np.ndarray) -> float:
        """The median time from one step to the next; infinite if there is none."""
        gaps = self.change(time)
        return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else np.inf
