"""Signs that a mean is dominated by rare units, so that a sample of units cannot pin it down.

The score grows exponentially with the error, and the unit that would dominate it is often one that
the sample lacks. So two of the signs look beyond the scores that were seen. Their limits were
chosen on simulated fleets, and `experiments.calibration` checks them on others.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

MOST_STEEPNESS = 3.4
MOST_REACH = 5.0
"""The limit on the sum of `steepness` and `short_life_exposure`."""
ENOUGH_FAILURES = 30
"""A smaller sample often shows no sign of the short lives that weigh most in the score."""
_HARMLESS_STEEPNESS = 2.0
_MOST_NAMED = 3


def most_influential(
    ours: Float[np.ndarray, " units"], theirs: Float[np.ndarray, " units"]
) -> tuple[int, ...]:
    """The units that make the first half of the spread in the gain, or the first three of them."""
    size = _departures(ours, theirs)
    order = np.argsort(-size, kind="stable")
    count = np.searchsorted(np.cumsum(size[order]), size.sum() / 2) + 1
    return tuple(order[: min(count, _MOST_NAMED)].tolist())


def influential_units(
    ours: Float[np.ndarray, " units"], theirs: Float[np.ndarray, " units"]
) -> tuple[int, ...]:
    """The `most_influential`, if the first stands out by more than a light tail allows.

    >>> influential_units(np.r_[np.linspace(0, 1, 29), 99], np.zeros(30))
    (29,)
    """
    size = _departures(ours, theirs)
    stands_out = not size.max() <= size.mean() * (3 + 2 * np.sqrt(len(size)))
    return most_influential(ours, theirs) if stands_out else ()


def _departures(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    gains = theirs - ours
    rounding = 1e-6 * np.median(np.abs(theirs))
    return np.abs(gains - np.median(gains)) + rounding


def steepness(
    errors: Float[np.ndarray, "seeds repeats cases"],
    unit: Int[np.ndarray, " cases"],
    *,
    early_scale: float,
    late_scale: float,
) -> float:
    """How far up the score's exponential the units reach.

    It is the mean plus one standard deviation, over units, of each one's worst error in scales.
    """
    in_scales = np.maximum(errors / late_scale, -errors / early_scale).max(1)
    order = np.argsort(unit, kind="stable")
    starts = np.unique(unit[order], return_index=True)[1]
    worst = np.maximum.reduceat(in_scales[:, order], starts, axis=1).mean(0)
    return float(worst.mean() + worst.std())


def widening(steep: float) -> float:
    """The factor by which an interval of the score allows for worse units than were seen."""
    return float(np.exp(np.clip(steep, _HARMLESS_STEEPNESS, MOST_STEEPNESS) - _HARMLESS_STEEPNESS))


def small_sample_widening(failures: int) -> float:
    """The further factor by which it allows for a sample too small to show its tail.

    >>> [round(small_sample_widening(failures), 1) for failures in (10, 20, 30, 100)]
    [2.3, 1.4, 1.0, 1.0]
    """
    return max(ENOUGH_FAILURES / failures, 1.0) ** 0.75


def short_life_exposure(lives: Float[np.ndarray, " failures"], cap: float, scale: float) -> float:
    """How late, in late scales, the first predictions are for the shortest life in a thousand.

    A new unit looks like any other, and is given the cap. That life is taken from a log-normal
    curve through the shorter half of the lives, with Student's allowance for a small sample.
    """
    logs = np.log(np.maximum(lives, 1e-9 * lives.max() + 1e-30))
    middle = np.median(logs)
    spread = np.sqrt(2 * np.mean(np.minimum(logs - middle, 0) ** 2))
    reach = stdtrit(len(lives) - 1, 0.999) * np.sqrt(1 + 1 / len(lives))
    return float((min(cap, np.exp(middle)) - np.exp(middle - reach * spread)) / scale)
