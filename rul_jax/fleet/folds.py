"""Split units into folds, and choose the rows at which validation units are scored."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from rul_jax.errors import require
from rul_jax.fleet.censoring import moment_weights
from rul_jax.fleet.records import Fleet, Samples
from rul_jax.settings import REFERENCE_CAP

HORIZON = 1.5
"""Unless it is as in service, validation covers the last ``HORIZON * cap`` of each life."""

_MOST_CUTS = 64
_CUTS_IN_ALL = 2**17  # a large fleet gets fewer cuts a unit
_CUTS_IN_SERVICE = 2**15
_MOST_RUNNING = 2000


@dataclass(frozen=True, eq=False)
class Folds:
    """Which units each fold holds out, and where they are scored."""

    count: int
    """How many models a seed trains: one per fold, or a single one if nothing is held out."""
    of_unit: Int[np.ndarray, " units"]
    """The fold that holds each unit out; -1 if none does."""
    validated: Int[np.ndarray, " validated"]
    """The validation units. Those that did not fail are among them only in service."""
    cuts: Int[np.ndarray, "validated cuts"]
    """The rows at which each validation unit is treated as cut off, and scored."""
    weights: Float[np.ndarray, "validated cuts"] | None = None
    """In service, each cut's weight, with a mean of 1. It is 0 where the label is not known."""
    stands_for: Float[np.ndarray, " validated"] | float = 1.0
    """Of very many running units only some are validated, and each stands for several."""

    @property
    def held_out(self) -> Int[np.ndarray, " validated"]:
        """The fold of each validation unit."""
        return self.of_unit[self.validated]

    def training(self, fold: int) -> Bool[np.ndarray, " units"]:
        """The units that a fold trains on."""
        return self.of_unit != fold


def split_units(
    records: Fleet | Samples,
    count: int = 5,
    *,
    seed: int = 0,
    cap: float = REFERENCE_CAP,
    in_service: bool = False,
) -> Folds:
    """Split the units by `group_k_fold`, and choose their cuts.

    A ``count`` of 0 holds nothing out, so that every model trains on all units. ``in_service``
    cuts all units all through their records, where otherwise failed ones are cut near their end.
    """
    if count == 0:
        return Folds(1, np.full(len(records.units), -1), np.zeros(0, int), np.zeros((0, 1), int))
    failed = np.flatnonzero(~records.censored)
    most = most_folds(records)
    require(2 <= count <= most, f"cannot make {count} folds of {most} failed units")
    of_unit = group_k_fold(records, count, seed, np.ones(len(records.units), bool))
    if isinstance(records, Samples):
        return Folds(count, of_unit, failed, _cuts_as_given(records))
    if in_service:
        return Folds(count, of_unit, *_as_in_service(records, cap, seed))
    since = np.clip(records.life - HORIZON * cap, 0, records.age[records.last])
    return Folds(count, of_unit, failed, _cuts_in_time(records, failed, since, _CUTS_IN_ALL))


def _as_in_service(fleet: Fleet, cap: float, seed: int) -> tuple[np.ndarray, ...]:
    """The last four fields of `Folds`."""
    failed, running = np.flatnonzero(~fleet.censored), np.flatnonzero(fleet.censored)
    some = np.random.default_rng(seed).permutation(running)[: max(len(failed), _MOST_RUNNING)]
    units = np.sort(np.r_[failed, some])
    stands_for = np.where(fleet.censored[units], len(running) / max(len(some), 1), 1)
    cuts = _cuts_in_time(fleet, units, np.zeros(len(fleet.units)), _CUTS_IN_SERVICE)
    weights = (
        moment_weights(fleet, cap)[cuts] * (fleet.age[fleet.last[units]] * stands_for)[:, None]
    )
    return units, cuts, weights / weights.mean(), stands_for


def group_k_fold(
    records: Fleet | Samples, count: int, seed: int, units: Bool[np.ndarray, " units"]
) -> Int[np.ndarray, " units"]:
    """Each unit's fold, by group k-fold over machines, stratified by failure; -1 if left out."""
    machine = machine_of(records)
    never_failed = np.bincount(machine, ~records.censored) == 0
    is_left_out = np.bincount(machine, units) == 0
    shuffle = np.random.default_rng(seed).random(len(never_failed))
    place = np.argsort(np.lexsort((shuffle, never_failed, is_left_out)))
    return np.where(units, place[machine] % count, -1)


def most_folds(records: Fleet | Samples) -> int:
    """Each fold needs a failure of its own."""
    return len(np.unique(machine_of(records)[~records.censored]))


def machine_of(records: Fleet | Samples) -> Int[np.ndarray, " units"]:
    """A machine's lives stay together, unless it is the only one that has failed."""
    machines = records.machines
    if machines is None or len(set(machines[~records.censored])) < 2:
        return np.arange(len(records.units))
    return np.unique(machines, return_inverse=True)[1]


def _midpoints(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def _cuts_in_time(
    fleet: Fleet, units: np.ndarray, start: np.ndarray, in_all: int
) -> Int[np.ndarray, "units cuts"]:
    """For some units, rows evenly spaced in time from an age on.

    A test unit stops part-way and is scored once. Giving every unit the same number of cuts
    estimates that metric, where scoring every row would favour long lives and their easy start.
    """
    count = np.clip(in_all // len(units), 4, _MOST_CUTS)
    end = fleet.age[fleet.last]
    ages = start[units, None] + (end - start)[units, None] * _midpoints(count)

    # Lay the units end to end on one clock, so that one interpolation finds every nearest row.
    gap = end.mean()
    offset = np.cumsum(end + gap) - end
    clock = fleet.per_row(offset) + fleet.age
    rows = np.interp(offset[units, None] + ages, clock, np.arange(len(clock)))
    return np.rint(rows).astype(int)


def _cuts_as_given(samples: Samples) -> Int[np.ndarray, "units cuts"]:
    """For each unit, evenly spaced rows, put in order from the highest label to the lowest."""
    most = min(_MOST_CUTS, samples.lengths.max())
    count = np.clip(_CUTS_IN_ALL // len(samples.units), 1, most)
    rows = samples.first[:, None] + (samples.lengths[:, None] * _midpoints(count)).astype(int)
    return np.take_along_axis(rows, np.argsort(-samples.rul[rows], kind="stable"), axis=1)
