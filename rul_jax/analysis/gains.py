"""How much better one model does than another, on new units of the same fleet."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from rul_jax.analysis.bootstrap import ByUnit, Candidates, Contrast, VarianceComponents
from rul_jax.analysis.uncertainty import LEVEL, Interval, share_interval, totals_by_group


class Gain(NamedTuple):
    """The baseline's expected metric less ours, so that a positive gain is an improvement."""

    estimate: float
    interval: Interval | None
    """In the metric's own units."""
    share: Interval | None
    """As a share of the baseline's metric; ``None`` unless both metrics are surely above 0."""
    baseline: float
    """The baseline's own metric."""
    wins: Interval
    """The share of units on which these very models have the lower metric, with ties left out."""
    spread: VarianceComponents | None
    """Of the log of the ratio, where there is a `share`."""

    @property
    def verdict(self) -> str:
        """The `verdict_of` its `share`, or with none of its `interval`."""
        return verdict_of(self.share or self.interval)


def verdict_of(gain: Interval | None) -> str:
    """``better``, ``worse`` or ``unclear``."""
    if gain is None:
        return "unclear"
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "unclear"


def measure_gain(
    ours: ByUnit,
    theirs: ByUnit,
    *,
    groups: Int[np.ndarray, " units"] | None = None,
    power: float = 1.0,
    level: float = LEVEL,
    among: tuple[Candidates, Candidates] | None = None,
) -> Gain:
    """Our gain in a metric that is a mean over units, or a ``power`` of one, as RMSE is.

    Units with one number in ``groups`` are not independent, and count as one. If a side was chosen,
    give its cross-validated values, and what each side was chosen ``among``.

    >>> theirs = np.random.default_rng(0).gamma(4, size=(1, 50))
    >>> np.round(measure_gain(0.9 * theirs, theirs).share, 3).tolist()
    [0.1, 0.1, 0.1]
    """
    if groups is not None:
        ours, theirs = (totals_by_group(values, groups) for values in (ours, theirs))
        among = among and (among[0].grouped(groups), among[1].grouped(groups))
    among = among and (among[1], among[0])
    interval = Contrast(theirs, ours, power, among).interval(level)
    assert interval
    ratio, share, spread = Contrast(theirs, ours, 0, among), None, None
    if logs := ratio.interval(level):
        share = Interval(*(-np.expm1(-power * np.array(logs))).tolist())
        *variances, error = ratio.spread
        units, seeds, both = (power**2 * variance for variance in variances)
        spread = VarianceComponents(units, seeds, both, error)
    lead = theirs.mean(0) - ours.mean(0)
    decided = int(np.count_nonzero(lead))
    wins = share_interval(float(np.sum(lead > 0) / decided) if decided else 0.5, decided, level)
    return Gain(interval.estimate, interval, share, float(theirs.mean() ** power), wins, spread)
