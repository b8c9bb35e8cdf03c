"""Split units into folds, and choose the rows at which validation units are scored."""

import numpy as np
from jaxtyping import Int

from rul_jax.data.fleet import Fleet

HORIZON = 1.5
"""Validation covers the last ``HORIZON * cap`` of each life."""


def assign_folds(fleet: Fleet, folds: int, seed: int) -> Int[np.ndarray, " units"]:
    """Deal the failed units out evenly at random, and then the censored ones."""
    order = np.lexsort((np.random.default_rng(seed).random(len(fleet.units)), fleet.censored))
    return np.argsort(order) % folds


def cut_rows(fleet: Fleet, cap: float) -> Int[np.ndarray, "failed cuts"]:
    """For each failed unit, rows evenly spaced in time, at which it is treated as cut off.

    A test unit stops part-way and is scored once. Giving every unit the same number of cuts
    estimates that figure, where scoring every row would favour long lives and their easy start.
    """
    failed = np.flatnonzero(~fleet.censored)
    count = np.clip(2**17 // len(failed), 4, 64)
    end = fleet.age[fleet.last]
    start = np.clip(fleet.life - HORIZON * cap, 0, end)
    ages = start[failed, None] + (end - start)[failed, None] * (np.arange(count) + 0.5) / count
    # Lay the units end to end on one clock, so that one interpolation finds every nearest row.
    offset = np.cumsum(end + cap) - end
    clock = fleet.per_row(offset) + fleet.age
    return np.rint(np.interp(offset[failed, None] + ages, clock, np.arange(len(clock)))).astype(int)
