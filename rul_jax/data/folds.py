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
    """Deal the machines that failed out evenly at random, and then the others.

    A ``count`` of 0 holds nothing out, so that every model trains on all units.
    """
    if count == 0:
        return Folds(1, np.full(len(records.units), -1), np.zeros(0, int), np.zeros((0, 1), int))
    failed, machine = np.flatnonzero(~records.censored), _machine_of(records)
    most = most_folds(records)
    require(2 <= count <= most, f"cannot make {count} folds of {most} failed units")
    never_failed = np.bincount(machine, ~records.censored) == 0
    luck = np.random.default_rng(seed).random(len(never_failed))
    place_in_deck = np.argsort(np.lexsort((luck, never_failed)))
    cuts = _cuts_in_time(records, cap) if isinstance(records, Fleet) else _cuts_as_given(records)
    return Folds(count, place_in_deck[machine] % count, failed, cuts)


def most_folds(records: Fleet | Samples) -> int:
    """Each fold needs a failure of its own."""
    return len(np.unique(_machine_of(records)[~records.censored]))


def _machine_of(records: Fleet | Samples) -> Int[np.ndarray, " units"]:
    """A machine's lives stay together, unless it is the only one that has failed."""
    machines = records.machines
    if machines is None or len(set(machines[~records.censored])) < 2:
        return np.arange(len(records.units))
    return np.unique(machines, return_inverse=True)[1]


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
