"""The test of one way of predicting against another, which every comparison goes through."""

from typing import NamedTuple

import numpy as np

from rul_jax.analysis import Gain, measure_gain
from rul_jax.analysis.bootstrap import ByUnit
from rul_jax.analysis.uncertainty import LEVEL
from rul_jax.results.affine import Correction
from rul_jax.results.custom import jackknife_groups, pseudo_values, unit_means
from rul_jax.results.splits import FEW_FAILURES, Split, power_of

_FEW_FOR_THE_SCORE = 20  # a smaller sample too often lacks the units that weigh most in it


class Side(NamedTuple):
    """One side of a comparison."""

    split: Split
    """Its one row holds the predictions, each by a choice that its own unit had no part in."""
    row: int | None
    """The row of the results that the same choice falls on, when all units make it."""
    correction: Correction | None = None
    """Likewise the slope and the offset, for a baseline that has them."""


class Tail(NamedTuple):
    """What the clipped score leaves out of one side."""

    errors: int
    """How many lie beyond the clip, over all seeds."""
    score: float
    """The mean score with those errors counted in full."""


class GainTest(NamedTuple):
    """A `Gain`, and what was compared."""

    gain: Gain
    reason: str | None
    """Why the gain has no interval, if it has none."""
    row: int | None
    baseline_row: int | None
    correction: Correction | None
    """The slope and the offset of the baseline, if it is a shift or affine."""
    tails: tuple[Tail, Tail] | None
    """Ours and the baseline's, for a gain in the score where either has errors beyond the clip."""

    @property
    def verdict(self) -> str:
        """``better``, ``worse`` or ``unclear``."""
        return self.gain.verdict

    @property
    def is_reversed(self) -> bool:
        """Whether the other side is ahead once the errors beyond the clip count in full."""
        if self.tails is None:
            return False
        ours, theirs = self.tails
        return bool(np.sign(theirs.score - ours.score) not in (0, np.sign(self.gain.estimate)))


def fewest_failures(metric: str) -> int:
    """That an interval in the metric takes."""
    return _FEW_FOR_THE_SCORE if metric == "score" else FEW_FAILURES


def assess_gain(ours: Side, theirs: Side, metric: str, level: float = LEVEL) -> GainTest:
    """Our gain in any metric; the score is clipped. The two sides' cases must `Cases.match`."""
    splits, failures = (ours.split, theirs.split), ours.split.cases.failures
    first, second, groups = _paired(*splits, metric)
    if first.shape == second.shape and np.allclose(first, second, rtol=1e-9, atol=0):
        second = first  # the same errors, summed in another order
    with np.errstate(invalid="ignore", over="ignore"):
        gain = measure_gain(first, second, groups=groups, power=power_of(metric), level=level)

    reason = None
    if failures < (fewest := fewest_failures(metric)):
        gain = gain._replace(interval=None, share=None)
        reason = f"an interval takes {fewest} failures, and there are {failures}"
    tails = None
    if metric == "score" and any(split.beyond_clip(0) for split in splits):
        tails = _tail(ours.split), _tail(theirs.split)
    return GainTest(gain, reason, ours.row, theirs.row, theirs.correction, tails)


def _tail(split: Split) -> Tail:
    return Tail(split.beyond_clip(0), split.value("score", 0))


def _paired(ours: Split, theirs: Split, metric: str) -> tuple[ByUnit, ByUnit, np.ndarray | None]:
    """Both sides' values in one order, and which of those are to be resampled together."""
    groups, place = ours.cases.groups, ours.cases.match(theirs.cases)
    assert place is not None
    first, second = (unit_means(split, metric, 0, clipped=True) for split in (ours, theirs))
    if first is not None and second is not None:
        return first, second[:, place], groups
    groups = jackknife_groups(groups)
    first = pseudo_values(ours, metric, groups)
    return first, pseudo_values(theirs, metric, groups[np.argsort(place)]), None
