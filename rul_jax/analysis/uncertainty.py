"""Intervals from a bootstrap over units and seeds.

Every input holds one figure per model, seed and unit. Rows of a unit are not independent, so they
are never resampled; and all models see the same resamples, so comparisons are paired.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Figures = Float[np.ndarray, "models seeds units"]

RESAMPLES = 2000
LEVEL = 0.95


class Interval(NamedTuple):
    """An estimate and its 95% interval."""

    estimate: float
    low: float
    high: float


def _resamples(seeds: int, units: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of counts: how often each seed and each unit is drawn."""
    rng = np.random.default_rng(0)
    block = np.clip(2**22 // units, 1, RESAMPLES)

    def counts(n: int) -> np.ndarray:
        draws = rng.integers(n, size=(block, n)) + n * np.arange(block)[:, None]
        return np.bincount(draws.ravel(), minlength=block * n).reshape(block, n)

    for _ in range(-(-RESAMPLES // block)):
        yield counts(seeds), counts(units)


def _means(figures: Figures, seeds: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Weighted means, ``[resample, model]``."""
    totals = sum(seeds[:, [s]] * (units @ figures[:, s].T) for s in range(seeds.shape[1]))
    return totals / (seeds.sum(1) * units.sum(1))[:, None]


def _resampled(figures: Figures) -> np.ndarray:
    return np.concatenate([_means(figures, *counts) for counts in _resamples(*figures.shape[1:])])


def _interval(estimate: float, samples: np.ndarray) -> Interval:
    low, high = np.quantile(samples, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Interval(float(estimate), float(low), float(high))


def mean_intervals(
    totals: Figures, rows: Float[np.ndarray, "seeds units"], derive: Callable = np.asarray
) -> list[Interval]:
    """Means per row, or figures derived from them, given each unit's ``totals`` and ``rows``."""
    samples = _resampled(np.concatenate([totals, rows[None]])).T
    estimates = derive(totals.mean((1, 2)) / rows.mean())
    return list(map(_interval, estimates, derive(samples[:-1] / samples[-1])))


def paired_gain(
    model: Float[np.ndarray, "seeds units"],
    baseline: Float[np.ndarray, "seeds units"],
    transform: Callable = np.asarray,
) -> Interval:
    """How much lower the model's mean is than the baseline's; ``np.sqrt`` turns MSE into RMSE."""
    ours, theirs = transform(_resampled(np.stack([model, baseline]))).T
    return _interval(transform(baseline.mean()) - transform(model.mean()), theirs - ours)


def selected_gain(models: Figures, baselines: Figures) -> Interval:
    """How much lower the best model's mean is than the best baseline's, free of selection bias.

    The best of many models looks good by luck alone. So each resample picks both sides on the
    units and seeds that it drew, and compares them on those that it did not: the bias-corrected
    bootstrap of Tsamardinos et al. (2018).
    """
    gains = []
    for seeds, units in _resamples(*models.shape[1:]):
        usable = (units == 0).any(1)
        seeds, units = seeds[usable], units[usable]
        unseen = (seeds == 0) | (seeds > 0).all(1, keepdims=True), units == 0
        ours, theirs = (
            _means(side, *unseen)[np.arange(len(units)), _means(side, seeds, units).argmin(1)]
            for side in (models, baselines)
        )
        gains.append(theirs - ours)
    samples = np.concatenate(gains)
    return _interval(samples.mean(), samples)
