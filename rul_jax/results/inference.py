"""The test of one row's gain over another, which every comparison goes through."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rul_jax.analysis import Gain, Side, allowing_for_the_unseen, measure_gain, tails
from rul_jax.analysis.uncertainty import LEVEL, Metrics, totals_by_group
from rul_jax.results.splits import FEW_FAILURES, Split

TESTED_METRICS = ("rmse", "score", "mae")
"""The metrics in which gains are measured."""


class GainTest(NamedTuple):
    """A `Gain`, and the reason if it has no interval."""

    gain: Gain
    reason_code: str | None
    """``few`` failures, a heavy ``tail``, very short ``lives``, or ``steep`` errors."""
    influential: list[str]
    """Where there is such a reason, the ids of the units that weigh most in the mean."""
    steepness: float = 0.0
    """That of the steeper side, for the score; 0 for other metrics."""

    @property
    def has_too_few(self) -> bool:
        """Whether the failures are too few to conclude anything."""
        return self.reason_code == "few"

    @property
    def verdict(self) -> str:
        """`Gain.verdict`, unless the failures are too few for any."""
        return "unclear" if self.has_too_few else self.gain.verdict

    @property
    def reason(self) -> str | None:
        """The `reason_code` in words."""
        units = f"{'unit' if len(self.influential) == 1 else 'units'} {', '.join(self.influential)}"
        heaviest = f"(here the most weight falls on {units})"
        return {
            "few": "there are too few failures",
            "tail": f"it is dominated by {units}",
            "lives": f"lives vary so much that one very short life could dominate it {heaviest}",
            "steep": f"errors are so large that one rare unit could dominate it {heaviest}",
        }.get(self.reason_code or "")


class Choice(NamedTuple):
    """One side of a comparison: the best of some rows of a split."""

    split: Split
    rows: Sequence[int]
    by: Metrics | None = None
    """The metric that chooses among the rows, if it is not the one that is compared."""

    def side(self, metric: str, units: np.ndarray | slice = slice(None)) -> Side:
        """The rows' metric, with the units in the given order."""
        by = None if self.by is None else self.by[..., units]
        return Side(self.split.by_unit(metric)[self.rows][..., units], by)


def assess_gain(ours: Choice, theirs: Choice, metric: str, level: float = LEVEL) -> GainTest:
    """Our gain in a metric. The two sides' cases must `Cases.match`."""
    cases = ours.split.cases
    place = cases.match(theirs.split.cases)
    assert place is not None
    sides = ours.side(metric), theirs.side(metric, place)
    first, second = (side.metrics for side in sides)
    if first.shape == second.shape and np.allclose(first, second, rtol=1e-9, atol=0):
        sides = sides[0], sides[0]  # the same errors, summed in another order
    transform = np.sqrt if metric == "rmse" else np.asarray
    with np.errstate(invalid="ignore", over="ignore"):
        gain = measure_gain(*sides, groups=cases.groups, transform=transform, level=level)
        chosen = [totals_by_group(x.metrics[x.choice].mean(0), cases.groups) for x in sides]
        influential = tails.most_influential(*chosen)

    steep = exposure = 0.0
    if metric == "score" and (chosen[0] != chosen[1]).any():
        pairs = zip((ours, theirs), sides, strict=True)
        steep = max(choice.split.steepness(choice.rows[side.choice]) for choice, side in pairs)
        exposure = max(ours.split.exposure, theirs.split.exposure)
    reasons = {
        "few": cases.failures < FEW_FAILURES,
        "tail": bool(gain.influential),
        "steep": steep > max(tails.MOST_STEEPNESS, exposure),
        "lives": steep + exposure > tails.MOST_REACH,
    }
    reason = next((name for name, holds in reasons.items() if holds), None)
    firsts = np.unique(cases.groups, return_index=True)[1]
    if reason:
        ids = [str(cases.ids[firsts[group]]) for group in influential]
        return GainTest(gain._replace(interval=None), reason, ids, steep)
    if steep:
        gain = allowing_for_the_unseen(gain, steep, min(cases.failures, len(firsts)))
    return GainTest(gain, None, [], steep)
