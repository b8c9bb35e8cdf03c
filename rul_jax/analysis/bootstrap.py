"""The one method behind every interval: a paired, studentised bootstrap over units.

The bootstrap-t (Efron and Tibshirani, 1993) follows the skew that its resamples show.
In a small sample they show too little, so each end reaches at least as far as that of Hall's (1992)
transformation for skew. Seeds are too few to resample, and add a normal component of variance.

Where a side was chosen, its values are those of cross-validation. An interval of those alone often
misses the model that was chosen (Bates, Hastie and Tibshirani, 2024). So it also takes in that of a
bootstrap in which each resample chooses again and the whole sample judges it (Efron, 1983).
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from rul_jax.analysis.uncertainty import (
    LEVEL,
    Interval,
    bundled,
    resample,
    seed_deviations,
    tails,
    totals_by_group,
)

ByUnit = Float[np.ndarray, "seeds units"]
Samples = Float[np.ndarray, "samples units"]
"""Each unit's share of each sample. The first is the sample at hand, and the rest resample it."""

RESAMPLES = 2000  # as Carpenter and Bithell (2000) advise for intervals at 95%


class VarianceComponents(NamedTuple):
    """The variance of one unit's contrast under one seed, by its source (Searle et al., 1992)."""

    units: float
    seeds: float
    both: float
    error: float = 0.0
    """The standard error of the first and the last, as a share of them."""


class Candidates(NamedTuple):
    """The models among which one side was chosen, with means over seeds."""

    values: Float[np.ndarray, "models units"]
    criterion: Float[np.ndarray, "models units"]
    """The model with the lowest mean of this was chosen."""
    excess: Float[np.ndarray, "models units"]
    """But only among those whose mean of this is at most 0, or else is the lowest."""

    @classmethod
    def lone(cls, values: ByUnit) -> "Candidates":
        """A model that was not chosen."""
        mean = values.mean(0, keepdims=True)
        return cls(mean, 0 * mean, 0 * mean)

    def grouped(self, groups: Int[np.ndarray, " units"]) -> "Candidates":
        """With the units of each group as one."""
        return Candidates(*(totals_by_group(values, groups) for values in self))

    def chosen(self, samples: Samples) -> Float[np.ndarray, "#samples units"]:
        """The values of the model that each sample chooses; of a lone model, just once."""
        if len(self.values) == 1:
            return self.values
        criterion, excess = samples @ self.criterion.T, samples @ self.excess.T
        is_allowed = excess <= excess.min(1, keepdims=True).clip(min=0)
        return self.values[np.where(is_allowed, criterion, np.inf).argmin(1)]


class Contrast(NamedTuple):
    """One mean less another, after both have been raised to a power. The power 0 is the log."""

    first: ByUnit
    second: ByUnit
    power: float = 1.0
    among: tuple[Candidates, Candidates] | None = None
    """What the two were chosen from, if either was."""

    def interval(self, level: float = LEVEL) -> Interval | None:
        """``None`` for a log that the sample or one of its resamples does not have."""
        sides = [(Candidates.lone(self.first), Candidates.lone(self.second))]
        sides += [self.among] if self.among else []
        by_bootstrap = [self._bootstrap(*pair, level) for pair in sides]
        if self.power == 0 and np.isnan(by_bootstrap).any():
            return None
        estimate = self._of(np.array([self.first.mean(), self.second.mean()]))
        influence, units = self._influence, self.first.shape[1]
        error = np.sqrt(influence.var() / max(units - 1, 1) + self._of_seeds)
        skewness = np.mean((influence / (error or 1)) ** 3) / units**2
        ends = np.r_[estimate - error * _hall(_student(units, level), skewness), *by_bootstrap]
        return Interval(float(estimate), float(ends.min()), float(ends.max()))

    def _bootstrap(self, first: Candidates, second: Candidates, level: float) -> np.ndarray:
        """The two ends of the bootstrap-t interval."""
        units = self.first.shape[1]
        bundles = bundled(np.arange(units))
        samples = _samples(int(bundles.max()) + 1)
        pair = [side.grouped(bundles).chosen(samples) for side in (first, second)]
        means = np.stack([np.vecdot(values, samples) for values in pair])
        truths = np.stack(np.broadcast_arrays(*(values.mean(1) for values in pair)))
        if self.power == 0 and not min(means.min(), truths.min()) > 0:
            return np.full(2, np.nan)

        variances = _variances(pair, self._slope(means), samples)
        errors = self._of(means) - self._of(truths)
        pivots = _quantiles(_studentised(errors[1:], variances[1:], self._of_seeds, self._seeds))
        # The far quantiles of other levels would take very many resamples, so follow Student's.
        pivots *= _student(units, level)[1] / _student(units, LEVEL)[1]
        return self._of(means[:, 0]) - np.sqrt(variances[0] + self._of_seeds) * pivots

    @property
    def _of_seeds(self) -> float:
        return self.spread.seeds / self._seeds

    @property
    def spread(self) -> VarianceComponents:
        """By the analysis of variance. Seeds are paired where both sides have as many."""
        first, second = self._linearised
        parts = [first - second] if len(first) == len(second) else [first, second]
        deviations = np.concatenate([seed_deviations(part) for part in parts])
        units, squares = first.shape[1], self._influence**2
        both = deviations.var(1).sum() * units / max(units - 1, 1)
        seeds = max(np.sum(deviations.mean(1) ** 2) - both / units, 0.0)
        of_units = max(squares.sum() / max(units - 1, 1) - both, 0.0)
        error = squares.std() / squares.mean() / np.sqrt(units) if squares.any() else 0.0
        return VarianceComponents(
            *map(float, (of_units, seeds * self._seeds, both * self._seeds, error))
        )

    @property
    def _seeds(self) -> int:
        """The fewest that either side has, of those that have several."""
        return min((len(x) for x in (self.first, self.second) if len(x) > 1), default=1)

    def _of(self, means: Float[np.ndarray, "2 ..."]) -> np.ndarray:
        first, second = means**self.power if self.power else np.log(means)
        return first - second

    def _slope(self, mean: np.ndarray) -> np.ndarray:
        """For the delta method. Only a constant 0 has a mean at which a root has no slope."""
        return (self.power or 1) * np.where(mean == 0, 1.0, mean) ** (self.power - 1)

    @property
    def _linearised(self) -> list[ByUnit]:
        return [self._slope(x.mean()) * (x - x.mean()) for x in (self.first, self.second)]

    @property
    def _influence(self) -> Float[np.ndarray, " units"]:
        first, second = self._linearised
        return first.mean(0) - second.mean(0)


@functools.lru_cache(maxsize=8)
def _samples(units: int) -> Samples:
    """Kept, since drawing them takes as long as all the rest."""
    resamples = resample(units, RESAMPLES, np.random.default_rng(0))
    return np.vstack([np.ones(units), *resamples]) / units


def _variances(
    pair: list[np.ndarray], slopes: Float[np.ndarray, "2 samples"], samples: Samples
) -> Float[np.ndarray, " samples"]:
    """That of the contrast in each sample, by the delta method."""
    x, y = (values - values.mean(1, keepdims=True) for values in pair)
    of_x, of_y = slopes
    mean_x, mean_y, xx, xy, yy = (np.vecdot(each, samples) for each in (x, y, x * x, x * y, y * y))
    square = of_x**2 * xx - 2 * of_x * of_y * xy + of_y**2 * yy
    variance = square - (of_x * mean_x - of_y * mean_y) ** 2
    return variance.clip(min=0) / max(samples.shape[1] - 1, 1)


def _studentised(
    errors: np.ndarray, variances: np.ndarray, of_seeds: float, seeds: int
) -> Float[np.ndarray, " resamples"]:
    """Each resample's t statistic, with the seeds' part of its error and variance drawn anew."""
    rng, freedom = np.random.default_rng(0), max(seeds - 1, 1)
    errors = errors + rng.normal(0, np.sqrt(of_seeds), len(errors))
    variances = variances + of_seeds * rng.chisquare(freedom, len(errors)) / freedom
    varies = variances > np.finfo(np.float32).eps * np.median(variances)
    return errors[varies] / np.sqrt(variances[varies])


def _quantiles(statistics: np.ndarray) -> Float[np.ndarray, "2"]:
    return np.quantile(statistics, tails(LEVEL)) if statistics.size else np.zeros(2)


def _student(units: int, level: float) -> Float[np.ndarray, "2"]:
    return stdtrit(max(units - 1, 1), tails(level))


def _hall(quantiles: np.ndarray, skewness: float) -> np.ndarray:
    """Those of the t statistic of a mean with that skewness. It is Hall's cubic, inverted."""
    shifted = quantiles - skewness / 6
    root = np.cbrt(1 + skewness * shifted)
    return 3 * shifted / (root**2 + root + 1)
