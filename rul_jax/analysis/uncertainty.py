"""Intervals, and the resampling of units that they come from.

Rows of a unit are not independent, so they are never resampled; and all models see the same
resamples, so comparisons are paired.
"""

from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

LEVEL = 0.95
_MOST_BUNDLES = 1000  # with which chance moves a standard error by 1 / sqrt(2 * 1000), or 2%
_BLOCK = 2**21  # counts that are held at once, which is 16 MB


class Interval(NamedTuple):
    """An estimate and its interval, which is at 95% unless another level was asked for."""

    estimate: float
    low: float
    high: float

    def times(self, factor: float) -> "Interval":
        """The same in other units."""
        return Interval(*(float(value * factor) for value in self))


def pool(intervals: Sequence[Interval]) -> Interval:
    """The mean of independent estimates. The reaches of their intervals add in squares.

    >>> pool([Interval(1, -2, 4), Interval(3, -1, 7)])
    Interval(estimate=2.0, low=-0.5, high=4.5)
    """
    estimates, lows, highs = np.array(intervals, float).T
    down, up = (np.linalg.norm(end - estimates) / len(estimates) for end in (lows, highs))
    mean = estimates.mean()
    return Interval(float(mean), float(mean - down), float(mean + up))


def totals_by_group(
    values: Float[np.ndarray, "*rest units"], groups: Int[np.ndarray, " units"]
) -> Float[np.ndarray, "*rest groups"]:
    """Add up the units of each group, and scale the sums so that the mean stays what it was."""
    order = np.argsort(groups, kind="stable")
    _, starts = np.unique(groups[order], return_index=True)
    return np.add.reduceat(values[..., order], starts, axis=-1) * (len(starts) / len(groups))


def bundled(groups: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """Very many groups, merged at random into bundles whose resampled mean varies just as much.

    The numbers run from 0, and up to 1,000 groups stay as they are.
    """
    count = groups.max() + 1
    if count <= _MOST_BUNDLES:
        return groups
    return (np.random.default_rng(0).permutation(count) % _MOST_BUNDLES)[groups]


def seed_deviations(by_seed: Float[np.ndarray, "seeds ..."]) -> Float[np.ndarray, "seeds ..."]:
    """Deviations from the mean over seeds, whose squares sum to that mean's variance."""
    seeds = len(by_seed)
    return (by_seed - by_seed.mean(0)) / np.sqrt(max(seeds * (seeds - 1), 1))


def resample(
    units: int, resamples: int, rng: np.random.Generator
) -> Iterator[Int[np.ndarray, "block units"]]:
    """How often each unit is drawn, in blocks of resamples that fit in memory."""
    block = int(np.clip(_BLOCK // units, 1, resamples))
    for _ in range(-(-resamples // block)):
        draws = rng.integers(units, size=(block, units)) + units * np.arange(block)[:, None]
        yield np.bincount(draws.ravel(), minlength=block * units).reshape(block, units)


def systematic_sample(weights: Float[np.ndarray, " cases"], count: int) -> np.ndarray:
    """Systematic resampling (Kitagawa, 1996): sorted indices, each as often as its weight says."""
    total = np.cumsum(weights)
    return np.searchsorted(total, (np.arange(count) + 0.5) / count * total[-1])


def tails(level: float) -> list[float]:
    """The quantiles at the ends of an interval."""
    return [(1 - level) / 2, (1 + level) / 2]


def share_interval(share: float, count: int, level: float = LEVEL) -> Interval:
    """The score interval of Wilson (1927) for a share of ``count`` units.

    >>> [round(end, 3) for end in share_interval(0.8, 10)]
    [0.8, 0.49, 0.943]
    """
    if not count:
        return Interval(share, 0.0, 1.0)
    z = NormalDist().inv_cdf(tails(level)[1])
    centre = (share + z**2 / (2 * count)) / (1 + z**2 / count)
    reach = z * (share * (1 - share) * count + z**2 / 4) ** 0.5 / (count + z**2)
    return Interval(share, max(centre - reach, 0.0), min(centre + reach, 1.0))
