"""Split units into folds, and choose the rows at which validation units are scored."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from rul_jax.data.fleet import REFERENCE_CAP, Fleet, Samples
from rul_jax.errors import require

HORIZON = 1.5
"""Validation covers the last ``HORIZON * cap`` of each life."""

_MOST_CUTS = 64
_CUTS_IN_ALL = 2**17  # a large fleet gets fewer cuts a unit


@dataclass(frozen=True, eq=False)
class Folds:
    """Which units each fold holds out, and where they are scored."""

    count: int
    """How many models a seed trains: one per fold, or a single one if nothing is held out."""
    of_unit: Int[np.ndarray, " units"]
    """The fold that holds each unit out; -1 if none does."""
    validated: Int[np.ndarray, " validated"]
    """The validation units, which are those that failed and are held out."""
    cuts: Int[np.ndarray, "validated cuts"]
    """The rows at which each validation unit is treated as cut off, and scored."""

    @property
    def held_out(self) -> Int[np.ndarray, " validated"]:
        """The fold of each validation unit."""
        return self.of_unit[self.validated]

    def training(self, fold: int) -> Bool[np.ndarray, " units"]:
        """The units that a fold trains on."""
        return self.of_unit != fold


def split_units(
    records: Fleet | Samples, count: int = 5, *, seed: int = 0, cap: float = REFERENCE_CAP
) -> Folds:
    """Deal the failed units out evenly at random, and then the censored ones.

    A ``count`` of 0 holds nothing out, so that every model trains on all units.
    """
    units = len(records.units)
    if count == 0:
        return Folds(1, np.full(units, -1), np.zeros(0, int), np.zeros((0, 1), int))
    failed = np.flatnonzero(~records.censored)
    require(2 <= count <= len(failed), f"cannot make {count} folds of {len(failed)} failed units")
    luck = np.random.default_rng(seed).random(units)
    place_in_deck = np.argsort(np.lexsort((luck, records.censored)))
    cuts = _cuts_in_time(records, cap) if isinstance(records, Fleet) else _cuts_as_given(records)
    return Folds(count, place_in_deck % count, failed, cuts)


def _midpoints(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def _cuts_in_time(fleet: Fleet, cap: float) -> Int[np.ndarray, "failed cuts"]:
    """For each failed unit, rows evenly spaced in time.

    A test unit stops part-way and is scored once. Giving every unit the same number of cuts
    estimates that figure, where scoring every row would favour long lives and their easy start.
    """
    failed = np.flatnonzero(~fleet.censored)
    count = np.clip(_CUTS_IN_ALL // len(failed), 4, _MOST_CUTS)
    end = fleet.age[fleet.last]
    start = np.clip(fleet.life - HORIZON * cap, 0, end)
    ages = start[failed, None] + (end - start)[failed, None] * _midpoints(count)

    # Lay the units end to end on one clock, so that one interpolation finds every nearest row.
    gap = end.mean()
    offset = np.cumsum(end + gap) - end
    clock = fleet.per_row(offset) + fleet.age
    rows = np.interp(offset[failed, None] + ages, clock, np.arange(len(clock)))
    return np.rint(rows).astype(int)


def _cuts_as_given(samples: Samples) -> Int[np.ndarray, "units cuts"]:
    """For each unit, evenly spaced rows, put in order from the highest label to the lowest."""
    most = min(_MOST_CUTS, samples.lengths.max())
    count = np.clip(_CUTS_IN_ALL // len(samples.units), 1, most)
    rows = samples.first[:, None] + (samples.lengths[:, None] * _midpoints(count)).astype(int)
    return np.take_along_axis(rows, np.argsort(-samples.rul[rows], kind="stable"), axis=1)
