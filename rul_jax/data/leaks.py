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
    step = life / np.maximum(length - 1, 1)  # a clock may have started one step before row one
    shares = [rul / np.maximum(life, 1e-30), rul / np.maximum(life + step, 1e-30)]
    labels = [rul, rows_left, life, length, *shares, rows_left / length]
    return [
        name
        for name, values in zip(fleet.columns, fleet.readings[rows].T, strict=True)
        if any(_follows(values, label) for label in labels)
    ]


def _follows(values: np.ndarray, label: np.ndarray) -> bool:
    seen = ~np.isnan(values)
    values, label = values[seen].astype(float), label[seen]
    if len(values) < 3 or np.ptp(values) == 0 or np.ptp(label) == 0:
        return False
    ordered = values[np.argsort(label)]
    # Ordering by the label sorts a copy of it. The slack allows for rounding.
    disorder = min(np.abs(s * ordered - np.sort(s * values)).mean() for s in (1, -1))
    return bool(disorder <= 2e-3 * values.std())
