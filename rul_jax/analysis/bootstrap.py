"""The one method behind every interval: a paired, studentised bootstrap over units.

The bootstrap-t (Efron and Tibshirani, 1993) follows the skew that its resamples show.
In a small sample they show too little, so each end reaches at least as far as that of Hall's (1992)
transformation for skew. Seeds are too few to resample, and add a normal component of variance.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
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

RESAMPLES = 2000  # as Carpenter and Bithell (2000) advise for intervals at 95%


class VarianceComponents(NamedTuple):
    """The variance of one unit's contrast under one seed, by its source (Searle et al., 1992)."""

    units: float
    seeds: float
    both: float
    error: float = 0.0
    """The standard error of the first and the last, as a share of them."""


class Contrast(NamedTuple):
    """One mean less another, after both have been raised to a power. The power 0 is the log."""

    first: ByUnit
    second: ByUnit
    power: float = 1.0

    def interval(self, level: float = LEVEL) -> Interval | None:
        """``None`` for a log that the sample or one of its resamples does not have."""
        pair = np.stack([self.first.mean(0), self.second.mean(0)])
        means, units = pair.mean(1), pair.shape[1]
        bundles = totals_by_group(pair, bundled(np.arange(units)))
        resampled = bundles @ _resamples(bundles.shape[1])
        if self.power == 0 and not min(means.min(), resampled.min()) > 0:
            return None
        estimate, influence, seeds = self._of(means), self._influence, self.spread.seeds
        of_seeds = seeds / self._seeds
        error = np.sqrt(influence.var() / max(units - 1, 1) + of_seeds)
        if not error > 0:
            return Interval(*[float(estimate)] * 3)

        shifts, variances = self._of(resampled) - estimate, self._variances(bundles, resampled)
        by_bootstrap = _quantiles(_studentised(shifts, variances, of_seeds, self._seeds))
        # The far quantiles of other levels would take very many resamples, so follow Student's.
        by_bootstrap *= _student(units, level)[1] / _student(units, LEVEL)[1]
        by_hall = _hall(_student(units, level), np.mean((influence / error) ** 3) / units**2)
        pivots = np.concatenate([by_bootstrap, by_hall])
        ends = estimate - error * pivots.max(), estimate - error * pivots.min()
        return Interval(float(estimate), *map(float, ends))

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

    def _variances(
        self, pair: Float[np.ndarray, "2 units"], resampled: Float[np.ndarray, "2 resamples"]
    ) -> Float[np.ndarray, " resamples"]:
        """That of the contrast in each resample, from the resample's own second moments."""
        units, centre = pair.shape[1], pair.mean(1, keepdims=True)
        centred, moved = pair - centre, resampled - centre
        covariance = (centred * centred[:, None]) @ _resamples(units) - moved * moved[:, None]
        gradient = self._slope(resampled) * np.array([[1], [-1]])
        return np.einsum("ir,ijr,jr->r", gradient, covariance, gradient) / max(units - 1, 1)


@functools.lru_cache(maxsize=8)
def _resamples(units: int) -> Float[np.ndarray, "units resamples"]:
    """Each unit's share of each resample. Drawing them takes longer than all the rest."""
    return np.concatenate([*resample(units, RESAMPLES, np.random.default_rng(0))]).T / units


def _studentised(
    shifts: np.ndarray, variances: np.ndarray, of_seeds: float, seeds: int
) -> Float[np.ndarray, " resamples"]:
    """Each resample's t statistic, with the seeds' part of its shift and variance drawn anew."""
    rng, freedom = np.random.default_rng(0), max(seeds - 1, 1)
    shifts = shifts + rng.normal(0, np.sqrt(of_seeds), len(shifts))
    variances = variances + of_seeds * rng.chisquare(freedom, len(shifts)) / freedom
    varies = variances > np.finfo(np.float32).eps * np.median(variances).clip(min=0)
    return shifts[varies] / np.sqrt(variances[varies])


def _quantiles(statistics: np.ndarray) -> Float[np.ndarray, "2"]:
    return np.quantile(statistics, tails(LEVEL)) if statistics.size else np.zeros(2)


def _student(units: int, level: float) -> Float[np.ndarray, "2"]:
    return stdtrit(max(units - 1, 1), tails(level))


def _hall(quantiles: np.ndarray, skewness: float) -> np.ndarray:
    """Those of the t statistic of a mean with that skewness. It is Hall's cubic, inverted."""
    shifted = quantiles - skewness / 6
    root = np.cbrt(1 + skewness * shifted)
    return 3 * shifted / (root**2 + root + 1)
