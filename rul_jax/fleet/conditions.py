"""Find a fleet's operating conditions without being told what they are."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

MAX_CONDITIONS = 32


def find_conditions(
    readings: Float[np.ndarray, "rows columns"], candidates: list[int]
) -> Int[np.ndarray, " rows"]:
    """Label consecutive rows with their condition.

    A candidate column marks conditions if its values fall into separate levels, and knowing the
    level halves the row-to-row jumps of a quarter of the other columns. A coarsely rounded sensor
    has levels too, but explains no jumps.
    """
    labels = np.zeros(len(readings), int)
    jumps = _jumps(readings, labels)
    squared_steps = np.diff(readings, axis=0) ** 2
    for column in candidates:
        levels = _levels(readings[:, column])
        _, finer, sizes = np.unique(
            labels * MAX_CONDITIONS + levels, return_inverse=True, return_counts=True
        )
        if not labels.max() + 1 < len(sizes) <= MAX_CONDITIONS or np.median(sizes) < 20:
            continue
        # Steps within a level stay as they are, which rules most columns out quickly.
        at_least = (np.diff(finer) == 0) @ squared_steps / len(squared_steps)
        if _are_halved(jumps, at_least, column):
            finer_jumps = _jumps(readings, finer)
            if _are_halved(jumps, finer_jumps, column):
                labels, jumps = finer, finer_jumps
    return labels


def _are_halved(jumps: np.ndarray, finer_jumps: np.ndarray, column: int) -> bool:
    others = (jumps > 0) & (np.arange(len(jumps)) != column)
    return bool(others.any() and np.mean(finer_jumps[others] < jumps[others] / 2) >= 0.25)


def _levels(values: np.ndarray) -> np.ndarray:
    """Split at every gap wider than 4% of the range."""
    ordered = np.unique(values)
    return np.searchsorted(ordered[:-1][np.diff(ordered) > 0.04 * np.ptp(ordered)], values)


def _jumps(readings: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each column's mean squared step, once the mean of its condition is taken out."""
    means = pd.DataFrame(readings).groupby(labels).mean().to_numpy()
    return np.mean(np.diff(readings - means[labels], axis=0) ** 2, axis=0)
