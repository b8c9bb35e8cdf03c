"""How long units last, when some still run and some were first seen late. This needs only NumPy."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

PerLife = Float[np.ndarray, " lives"]

_FEWEST_AT_RISK = 3


class Lives(NamedTuple):
    """The ages between which each unit was watched."""

    entry: PerLife
    exit: PerLife
    failed: Bool[np.ndarray, " lives"]
    """False where the unit was still running at its exit."""
    weight: PerLife
    """How many units each stands for."""

    def take(self, chosen: np.ndarray) -> "Lives":
        """Some of the lives."""
        return Lives(*(values[chosen] for values in self))

    def at_risk(self, ages: np.ndarray) -> np.ndarray:
        """How many were being watched at some ages. One that fails on entry counts at that age."""

        def total_before(times: np.ndarray) -> np.ndarray:
            order = np.argsort(times)
            return np.r_[0, np.cumsum(self.weight[order])][np.searchsorted(times[order], ages)]

        entry = np.minimum(self.entry, np.nextafter(self.exit, -np.inf))
        return total_before(entry) - total_before(self.exit)

    @property
    def oldest(self) -> float:
        """The age up to which the records can speak: the last that a few units reached."""
        few = min(_FEWEST_AT_RISK, -(-len(self.exit) // 10))
        return float(np.sort(self.exit)[-few])


class Curve(NamedTuple):
    """The share of units that outlive each age, which falls in steps."""

    ages: Float[np.ndarray, " steps"]
    share: Float[np.ndarray, " steps"]

    def at(self, ages: np.ndarray) -> np.ndarray:
        """The share that outlives some ages."""
        return np.r_[1, self.share][np.searchsorted(self.ages, ages, "right")]

    def before(self, ages: np.ndarray) -> np.ndarray:
        """The share that reaches some ages."""
        return np.r_[1, self.share][np.searchsorted(self.ages, ages, "left")]

    def area(self, ages: np.ndarray) -> np.ndarray:
        """The mean life, if no life could pass some ages."""
        knots, heights = np.r_[0, self.ages], np.r_[1, self.share]
        areas = np.r_[0, np.cumsum(np.diff(knots) * heights[:-1])]
        step = np.searchsorted(self.ages, ages, "right")
        return areas[step] + (ages - knots[step]) * heights[step]


def kaplan_meier(lives: Lives) -> Curve:
    """The product-limit estimate of Kaplan and Meier (1958), with late entry.

    While more units are still to enter, a failure counts as one among at least a few. A lone early
    one would otherwise end the curve.

    >>> lives = Lives(np.zeros(3), np.array([2.0, 4, 6]), np.array([True, False, True]), np.ones(3))
    >>> kaplan_meier(lives).share.round(2).tolist()
    [0.67, 0.0]
    """
    ages, step = np.unique(lives.exit[lives.failed], return_inverse=True)
    failures, at_risk = np.bincount(step, lives.weight[lives.failed]), lives.at_risk(ages)
    least = np.where(ages < lives.entry.max(), failures + _FEWEST_AT_RISK, failures)
    return Curve(ages, np.cumprod(1 - failures / np.maximum(at_risk, least)))


def share_outliving(lives: Lives) -> float:
    """The share of units that would live past the oldest age that the records speak for."""
    return float(kaplan_meier(lives).before(np.array(lives.oldest)))


def residual_life(lives: Lives, ages: np.ndarray, cap: float) -> np.ndarray:
    """The mean life left at some ages, up to ``cap``.

    Units that outlive the records go on failing at the rate of the records' last quarter.
    """
    curve, last = kaplan_meier(lives), lives.exit.max()
    ahead = curve.area(np.minimum(ages + cap, last)) - curve.area(np.minimum(ages, last))
    outliving = float(curve.at(np.array(last)))
    if outliving > 0:
        rate = max(np.log(curve.at(np.array(0.75 * last)) / outliving), 1e-3) / (0.25 * last)
        beyond = np.clip(ages + cap - last, 0, cap)
        ahead = ahead - outliving * np.expm1(-rate * beyond) / rate
    return ahead / np.maximum(curve.before(ages), 1e-12)
