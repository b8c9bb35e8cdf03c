"""The one method behind every claim that one model does better than another.

A **gain** is the baseline's expected metric less ours, on new units of the same fleet, for models
that are trained as these were. So a positive gain is an improvement. Each side may be the best of
several models, and the gain is then that of the two that were chosen.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from rul_jax.analysis.tails import influential_units, small_sample_widening, widening
from rul_jax.analysis.uncertainty import (
    LEVEL,
    RESAMPLES,
    Interval,
    Metrics,
    resample,
    seed_deviations,
    share_interval,
    tails,
    totals_by_group,
)

_ENOUGH_FOR_SKEW = 20


class Side(NamedTuple):
    """The models among which one side of a comparison was chosen."""

    metrics: Metrics
    chosen_by: Metrics | None = None
    """The metric whose lowest mean made the choice, if it is not the one that is compared."""

    @property
    def criterion(self) -> Metrics:
        """The metric that made the choice: `chosen_by`, or else the one that is compared."""
        return self.metrics if self.chosen_by is None else self.chosen_by

    @property
    def choice(self) -> int:
        """The model that was chosen."""
        return int(self.criterion.mean((1, 2)).argmin())


class VarianceComponents(NamedTuple):
    """The variance of one unit's gain under one seed, by its source."""

    units: float
    seeds: float
    both: float
    error: float = 0.0
    """The standard error of the first and the last, as a share of them."""


class Gain(NamedTuple):
    """What `measure_gain` finds."""

    estimate: float
    """Corrected for the selection bias of choosing the best of many."""
    interval: Interval | None
    """``None`` where none can be trusted."""
    baseline: float
    """The baseline's own metric."""
    wins: Interval
    """The share of units on which ours has the lower metric. Ties are left out."""
    influential: tuple[int, ...]
    """The units that dominate the mean, if a few do."""
    spread: VarianceComponents
    observed: float
    """The plain difference between the two metrics."""

    @property
    def share(self) -> Interval | None:
        """The `interval` as a share of the baseline's metric, all of which is the most to gain."""
        if self.interval is None or not self.baseline > 0:
            return None
        return Interval(*(min(value, 1.0) for value in self.interval.times(1 / self.baseline)))

    def widened(self, factor: float) -> "Gain":
        """With an interval so many times as wide, and a spread to match."""
        if self.interval is None:
            return self
        ends = (self.estimate + factor * (end - self.estimate) for end in self.interval[1:])
        units, seeds, both = (factor**2 * variance for variance in self.spread[:3])
        spread = self.spread._replace(units=units, seeds=seeds, both=both)
        return self._replace(interval=Interval(self.estimate, *ends), spread=spread)

    @property
    def verdict(self) -> str:
        """The `verdict_of` its intervals."""
        return verdict_of(self.interval, self.wins)


def verdict_of(mean: Interval | None, wins: Interval | None) -> str:
    """``better``, ``worse`` or ``unclear``; or with no mean, ``wins more`` or ``loses more``.

    To win on more units is the weaker claim, since one large loss can outweigh many small wins.
    """
    if mean:
        return "better" if mean.low > 0 else "worse" if mean.high < 0 else "unclear"
    if wins and not wins.low <= 0.5 <= wins.high:
        return "wins more" if wins.low > 0.5 else "loses more"
    return "unclear"


def measure_gain(
    ours: Side,
    theirs: Side,
    *,
    groups: Int[np.ndarray, " units"] | None = None,
    transform: Callable = np.asarray,
    level: float = LEVEL,
) -> Gain:
    """Our gain, with an interval unless a few units dominate it.

    Units with one number in ``groups`` are not independent, and count as one. ``transform`` turns a
    mean into the metric of interest, as ``np.sqrt`` turns MSE into RMSE.
    """
    ours, theirs = (_grouped(side, groups) for side in (ours, theirs))
    gain = _measure(ours, theirs, transform, level)
    influential = influential_units(*(x.metrics[x.choice].mean(0) for x in (ours, theirs)))
    return gain._replace(interval=None, influential=influential) if influential else gain


def allowing_for_the_unseen(gain: Gain, steepness: float, failures: int) -> Gain:
    """A gain in the score, with its interval widened for worse units than the sample holds."""
    steep = gain.widened(widening(steepness))
    # The spread plans larger studies, which will not need the allowance for a small sample.
    return steep.widened(small_sample_widening(failures))._replace(spread=steep.spread)


def selected_gain(models: Metrics, baselines: Metrics) -> Interval:
    """`measure_gain`'s interval for the best of each side, whatever the tails."""
    interval = _measure(Side(models), Side(baselines), np.asarray, LEVEL).interval
    assert interval
    return interval


def paired_gain(
    model: Float[np.ndarray, "seeds units"],
    baseline: Float[np.ndarray, "seeds units"],
    transform: Callable = np.asarray,
) -> Interval:
    """`measure_gain`'s interval for two models that were not chosen, whatever the tails."""
    interval = _measure(Side(model[None]), Side(baseline[None]), transform, LEVEL).interval
    assert interval
    return interval


def _grouped(side: Side, groups: np.ndarray | None) -> Side:
    if groups is None:
        return side
    return Side(*(totals_by_group(metrics, groups) for metrics in (side.metrics, side.criterion)))


def _measure(ours: Side, theirs: Side, transform: Callable, level: float) -> Gain:
    """The studentised bootstrap (Efron and Tibshirani, 1993) over units.

    Each resample makes both choices again. Its gain less the whole sample's, for the pair that it
    chose, is then distributed like our own error, with the selection bias included.
    """
    linear = [Side(_linearised(x.metrics, transform), x.criterion) for x in (ours, theirs)]
    mine, baseline = (side.metrics[side.choice] for side in linear)
    by_unit = baseline.mean(0) - mine.mean(0)
    seeds = _Seeds.of(mine, baseline)
    error = np.sqrt(_variance(by_unit) / len(by_unit) + seeds.variance)
    draws = _bootstrap(linear[0], linear[1], seeds)

    estimate = by_unit.mean() - draws.selection_bias.mean()
    high, low = by_unit.mean() - error * _pivots(draws, len(by_unit), level)
    least = error * _student(len(by_unit), level)
    ends = min(low, estimate - least), max(high, estimate + least)
    return Gain(
        estimate=float(estimate),
        interval=Interval(float(estimate), *map(float, ends)),
        baseline=float(baseline.mean()),
        wins=_share_won(ours, theirs, level),
        influential=(),
        spread=seeds.spread(by_unit),
        observed=float(by_unit.mean()),
    )


def _variance(values: np.ndarray) -> float:
    return float(values.var(ddof=1)) if len(values) > 1 else 0.0


def _student(count: int, level: float) -> float:
    return float(stdtrit(max(count - 1, 1), tails(level)[1]))


def _share_won(ours: Side, theirs: Side, level: float) -> Interval:
    """Wilson's interval, less the selection bias, and widened for the variance between seeds."""
    mine, baseline = (side.metrics[side.choice] for side in (ours, theirs))
    lead = baseline.mean(0) - mine.mean(0)
    decided = int(np.count_nonzero(lead))
    balance = (np.sign(lead).mean() - _bias_in_wins(ours, theirs)) * len(lead) / max(decided, 1)
    share, low, high = share_interval(float(np.clip((1 + balance) / 2, 0, 1)), decided, level)

    # As shares of each unit's metric, so that a heavy tail does not stand for all units.
    size = np.abs(baseline.mean(0)) + np.abs(mine.mean(0)) + 1e-30
    seeds = _Seeds.of(mine / size, baseline / size)
    to_level = _student(len(lead), level) / _student(len(lead), LEVEL)
    reach = _student(seeds.fewest, LEVEL) * to_level * np.sqrt(seeds.variance)
    relative = (lead / size)[lead != 0]
    could_turn = np.abs(relative) < reach
    down, up = (
        np.sum(could_turn & side) / max(decided, 1) for side in (relative > 0, relative < 0)
    )
    low, high = share - np.hypot(share - low, down), share + np.hypot(high - share, up)
    return Interval(share, float(max(low, 0)), float(min(high, 1)))


def _bias_in_wins(ours: Side, theirs: Side) -> float:
    """How much choosing on the same units adds to the share won less the share lost."""
    if len(ours.metrics) == len(theirs.metrics) == 1:
        return 0.0
    mine, baseline = ours.metrics.mean(1), theirs.metrics.mean(1)
    before, units = np.sign(baseline[theirs.choice] - mine[ours.choice]), mine.shape[1]
    selection_bias = []
    for counts in resample(units, RESAMPLES // 4, np.random.default_rng(0)):
        my, their = ((counts @ side.criterion.mean(1).T).argmin(1) for side in (ours, theirs))
        change = np.sign(baseline[their] - mine[my]) - before
        selection_bias.append(((counts - 1) * change).mean(1))
    return float(np.concatenate(selection_bias).mean())


def _linearised(metrics: Metrics, transform: Callable) -> Metrics:
    """The delta method: values on the transform's tangent, whose mean is the transformed mean."""
    mean = metrics.mean((1, 2), keepdims=True)
    step = 1e-4 * np.abs(mean)
    rise = transform(mean + step) - transform(mean - step)
    slope = np.divide(rise, 2 * step, out=np.ones_like(rise), where=step > 0)
    return transform(mean) + slope * (metrics - mean)


class _Seeds(NamedTuple):
    """What the seeds add to the uncertainty of the mean gain."""

    fewest: int
    are_paired: bool
    variance: float
    real: float
    """The part of the spread between seeds that the units' own noise does not explain."""
    noise: float
    """What that noise adds to the variance of one unit's gain."""

    @classmethod
    def of(cls, ours: np.ndarray, theirs: np.ndarray) -> "_Seeds":
        are_paired = len(ours) == len(theirs)
        parts = [theirs - ours] if are_paired else [ours, theirs]
        parts = [part for part in parts if len(part) > 1 and part.shape[1] > 1]
        if not parts:
            return cls(1, are_paired, 0.0, 0.0, 0.0)
        deviations = np.concatenate([seed_deviations(part) for part in parts])
        between, noise = np.sum(deviations.mean(1) ** 2), np.sum(deviations.var(1, ddof=1))
        variance = max(between - noise / deviations.shape[1], 0.0)
        real = np.sqrt(variance / between) if variance else 0.0
        return cls(min(map(len, parts)), are_paired, float(variance), real, float(noise))

    def spread(self, by_unit: np.ndarray) -> VarianceComponents:
        between_units = max(_variance(by_unit) - self.noise, 0.0)
        squares = (by_unit - by_unit.mean()) ** 2
        error = squares.std() / squares.mean() / np.sqrt(len(squares)) if squares.any() else 0.0
        by_source = between_units, self.variance * self.fewest, self.noise * self.fewest
        return VarianceComponents(*map(float, (*by_source, error)))


class _Draws(NamedTuple):
    """An entry for each resample."""

    error: np.ndarray
    standard_error: np.ndarray
    selection_bias: np.ndarray
    """The part of the error that comes of choosing again."""


def _bootstrap(ours: Side, theirs: Side, seeds: _Seeds) -> _Draws:
    rng = np.random.default_rng(0)
    units, freedom = ours.metrics.shape[2], max(seeds.fewest - 1, 1)
    most_seeds = max(side.criterion.shape[1] for side in (ours, theirs))
    blocks = []
    for counts in resample(units, RESAMPLES, rng):
        shares = counts / units
        shocks, other_shocks = seeds.real * rng.normal(size=(2, len(shares), most_seeds))
        mine = _redraw(ours, shares, shocks)
        baseline = _redraw(theirs, shares, shocks if seeds.are_paired else other_shocks)

        by_unit = baseline.by_unit - mine.by_unit
        centred = by_unit - (shares * by_unit).sum(1, keepdims=True)
        of_units = (shares * centred**2).sum(1) / max(units - 1, 1)
        of_seeds = seeds.variance * rng.chisquare(freedom, len(shares)) / freedom
        error = baseline.error - mine.error
        selection_bias = baseline.selection_bias - mine.selection_bias
        blocks.append(_Draws(error, np.sqrt(of_units + of_seeds), selection_bias))
    return _Draws(*map(np.concatenate, zip(*blocks, strict=True)))


class _Redrawn(NamedTuple):
    by_unit: Float[np.ndarray, "block units"]
    error: Float[np.ndarray, " block"]
    selection_bias: Float[np.ndarray, " block"]


def _redraw(
    side: Side, shares: Float[np.ndarray, "block units"], shocks: Float[np.ndarray, "block seeds"]
) -> _Redrawn:
    """One side in some resamples. Seeds are too few to resample, so they move by normal shocks."""

    def means(metrics: Metrics) -> Float[np.ndarray, "block models"]:
        by_seed = seed_deviations(metrics.mean(2).T)
        return shares @ metrics.mean(1).T + shocks[:, : len(by_seed)] @ by_seed

    choices = means(side.criterion).argmin(1)
    errors = means(side.metrics) - side.metrics.mean((1, 2))
    error = errors[np.arange(len(choices)), choices]
    return _Redrawn(side.metrics.mean(1)[choices], error, error - errors[:, side.choice])


def _pivots(draws: _Draws, units: int, level: float) -> Float[np.ndarray, "2"]:
    """By how many standard errors the estimate may lie under and over the truth."""
    is_usable = draws.standard_error > 1e-9 * draws.standard_error.max()
    ratios = draws.error[is_usable] / draws.standard_error[is_usable]
    usual, asked = _student(units, LEVEL), _student(units, level)
    if not ratios.size:
        return np.array([-asked, asked])
    low, middle, high = np.quantile(ratios, [tails(LEVEL)[0], 0.5, tails(LEVEL)[1]])
    # A sample's skew is noisy. So no side is shorter than Student's, and a tiny one counts in part.
    beyond = np.array([min(low + usual, 0), max(high - usual, 0)])
    reach = np.array([-usual, usual]) + beyond * min(units / _ENOUGH_FOR_SKEW, 1)
    # The far quantiles of other levels would take very many resamples, so they follow Student's.
    return middle + (reach - middle) * asked / usual
