"""The test of one way of predicting against another, which every comparison goes through."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rul_jax.analysis import Gain, measure_gain
from rul_jax.analysis.bootstrap import ByUnit, Candidates
from rul_jax.analysis.uncertainty import LEVEL
from rul_jax.results.affine import Correction
from rul_jax.results.custom import (
    jackknife_groups,
    mean_by_unit,
    pseudo_values,
    rests_on_few,
    unit_means,
)
from rul_jax.results.splits import FEW_FAILURES, Split, power_of

_FEW_FOR_THE_SCORE = 20  # a smaller sample too often lacks the units that weigh most in it


class Choice(NamedTuple):
    """Some rows of a split, and the values by which one of them is chosen. See `Candidates`."""

    split: Split
    rows: Sequence[int]
    criterion: Float[np.ndarray, "rows units"]
    excess: Float[np.ndarray, "rows units"] | float = 0.0


class Side(NamedTuple):
    """One side of a comparison."""

    split: Split
    """Its one row holds the predictions, each by a choice that its own unit had no part in."""
    row: int | None
    """The row of the results that the same choice falls on, when all units make it."""
    correction: Correction | None = None
    """Likewise the slope and the offset, for a baseline that has them."""
    choice: Choice | None = None
    is_matched: bool = True
    """False for a baseline that was to equal the other side in a second metric, and cannot."""

    def candidates(self, metric: str, own: ByUnit, units: np.ndarray) -> Candidates:
        """With the ``units`` in that order. ``own`` holds this side's values in the metric."""
        if self.choice is None:
            return Candidates.lone(own)
        split, rows, criterion, excess = self.choice
        values = mean_by_unit(split, metric, rows, clipped=True)
        if values is None:
            return Candidates.lone(own)
        return Candidates(*(x[:, units] for x in (values, criterion, excess + 0 * criterion)))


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
    is_matched: bool
    """False if no baseline is as good in the ``equal`` metric, so that the nearest stands in."""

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
    with np.errstate(invalid="ignore", over="ignore"):
        gain = _gain(ours, theirs, metric, level)

    reason = None if gain.interval else f"the metric {metric} rests on too few of the units"
    failures = ours.split.cases.failures
    if failures < (fewest := fewest_failures(metric)):
        gain = _withheld(gain)
        reason = f"an interval takes {fewest} failures, and there are {failures}"
    tails = None
    if metric == "score" and any(side.split.beyond_clip(0) for side in (ours, theirs)):
        tails = _tail(ours.split), _tail(theirs.split)
    return GainTest(gain, reason, ours.row, theirs.row, theirs.correction, tails, theirs.is_matched)


def _withheld(gain: Gain) -> Gain:
    return gain._replace(interval=None, share=None)


def _tail(split: Split) -> Tail:
    return Tail(split.beyond_clip(0), split.value("score", 0))


def _gain(ours: Side, theirs: Side, metric: str, level: float) -> Gain:
    groups, place = ours.split.cases.groups, ours.split.cases.match(theirs.split.cases)
    assert place is not None
    first, second = (unit_means(side.split, metric, 0, clipped=True) for side in (ours, theirs))
    if first is None or second is None:
        groups = jackknife_groups(groups)
        first = pseudo_values(ours.split, metric, groups)
        second = pseudo_values(theirs.split, metric, groups[np.argsort(place)])
        gain = measure_gain(first, second, level=level)
        return _withheld(gain) if rests_on_few(first) or rests_on_few(second) else gain

    second, among = second[:, place], None
    if first.shape == second.shape and np.allclose(first, second, rtol=1e-9, atol=0):
        second = first  # the same errors, summed in another order
    elif ours.choice or theirs.choice:
        in_order = np.arange(len(place))
        among = ours.candidates(metric, first, in_order), theirs.candidates(metric, second, place)
    power = power_of(metric)
    return measure_gain(first, second, groups=groups, power=power, level=level, among=among)
