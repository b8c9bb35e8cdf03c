"""Inverse probability of censoring weights (Robins and Rotnitzky, 1992), extended to late entry.

Under them, a fleet's records stand for units as they are met in service.
"""

import numpy as np
from jaxtyping import Float

from rul_jax.fleet.records import Fleet
from rul_jax.survival import Lives, kaplan_meier

PerRow = Float[np.ndarray, " rows"]

_MOST_FOR_CENSORING = 20  # larger weights would add more noise than they take away bias
_MOST_FOR_AGE = 8


def moment_weights(fleet: Fleet, cap: float) -> PerRow:
    """The weight of a unit of time at each row; 0 where the capped label is not known.

    If every unit failed, each unit counts the same. A running unit's life is not known, so
    otherwise each moment of service does.
    """
    weights = _for_censoring(fleet, cap) * _for_age(fleet)
    recorded = np.maximum(fleet.age[fleet.last], 1e-30)
    watched = np.where(fleet.censored, 1, fleet.life / recorded)  # records may stop before failure
    if not fleet.censored.any():
        watched /= np.maximum(fleet.lives.exit, 1e-30)
    return weights * fleet.per_row(watched)


def row_weights(fleet: Fleet, cap: float) -> PerRow:
    """`moment_weights`, times the time for which each row is the nearest."""
    gaps = np.diff(fleet.age, prepend=0).clip(min=0)
    return moment_weights(fleet, cap) * (gaps + np.roll(gaps, -1)) / 2


def _for_censoring(fleet: Fleet, cap: float) -> PerRow:
    """One over the chance that a unit was watched for long enough to know this row's label."""
    if not fleet.censored.any():
        return np.ones(fleet.size)
    ones = np.ones(len(fleet.units))
    watched = kaplan_meier(Lives(0 * ones, fleet.life, fleet.censored, ones))
    left = fleet.per_row(fleet.life) - fleet.age
    chance = watched.before(fleet.age + np.minimum(left, cap)) / watched.before(fleet.age)
    is_known = ~fleet.per_row(fleet.censored) | (left >= cap)
    return is_known / np.maximum(chance, 1 / _MOST_FOR_CENSORING)


def _for_age(fleet: Fleet) -> PerRow:
    """More for the ages at which few of the surviving units were being watched."""
    lives = fleet.lives
    if not fleet.censored.any() and np.ptp(lives.entry) == 0:
        return np.ones(fleet.size)
    ages = np.linspace(lives.entry.min(), lives.exit.max(), 202)[1:-1]
    seen = lives.at_risk(ages) / np.maximum(kaplan_meier(lives).before(ages), 1e-3)
    factors = 1 / np.maximum(seen / seen.max(), 1 / _MOST_FOR_AGE)
    return np.interp(fleet.true_age, ages, factors)
