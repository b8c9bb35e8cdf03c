"""Spot columns that give the label away under another name."""

import numpy as np

from rul_jax.data.fleet import Fleet

_SAMPLE = 50_000


def label_copies(fleet: Fleet) -> list[str]:
    """Columns that, on the failed units, only ever rise or only ever fall with a label.

    That covers RUL capped, rescaled, rounded or thresholded, the share of life used, and the
    unit's total life. No real sensor orders every row of every unit without one exception.
    """
    rows = np.flatnonzero(~fleet.per_row(fleet.censored))
    rows = np.random.default_rng(0).permutation(rows)[:_SAMPLE]
    unit = np.searchsorted(fleet.last, rows)
    life, length, rows_left = fleet.life[unit], fleet.lengths[unit], fleet.last[unit] - rows
    rul = fleet.rul[rows]
    # Life may be counted from the first row, from one step before it, or from the clock's zero.
    lives = [life, life + life / np.maximum(length - 1, 1), life + np.nan_to_num(fleet.start[unit])]
    shares = [rul / np.maximum(total, 1e-30) for total in lives]
    labels = [rul, *lives, *shares, rows_left, length, rows_left / length]
    return [
        name
        for name, values in zip(fleet.columns, fleet.readings.T, strict=True)
        if _counts_down(fleet, values) or any(_follows(values[rows], label) for label in labels)
    ]


def end_markers(fleet: Fleet) -> list[str]:
    """Columns that are zero or empty, except at the last rows of only some failed units."""
    at_ends = np.count_nonzero(np.nan_to_num(fleet.readings[fleet.last]), axis=0)
    return [
        name
        for name, values, count in zip(fleet.columns, fleet.readings.T, at_ends, strict=True)
        if 1 < count < np.sum(~fleet.censored) and count == np.count_nonzero(np.nan_to_num(values))
    ]


def _counts_down(fleet: Fleet, values: np.ndarray) -> bool:
    """Whether the column runs one way to one value at every failure, as on a clock of its own."""
    failed = ~fleet.censored & (fleet.left == 0)
    start, end = values[fleet.first[failed]], values[fleet.last[failed]]
    if len(end) < 3 or not np.ptp(end) < 0.01 * np.median(np.abs(end - start)):
        return False
    steps = np.diff(values)[(fleet.age[1:] > 0) & fleet.per_row(failed)[1:]]
    return not ((steps > 0).any() and (steps < 0).any())


def _follows(values: np.ndarray, label: np.ndarray) -> bool:
    seen = ~np.isnan(values)
    values, label = values[seen].astype(float), label[seen]
    if len(values) < 3 or np.ptp(values) == 0 or np.ptp(label) == 0:
        return False
    ordered = values[np.argsort(label)]
    # Ordering by the label sorts a copy of it. The slack allows for rounding.
    disorder = min(np.abs(s * ordered - np.sort(s * values)).mean() for s in (1, -1))
    return bool(disorder <= 2e-3 * values.std())
