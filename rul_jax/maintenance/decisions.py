"""What a replacement policy costs, judged on lives that may be censored or first seen late."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rul_jax.analysis.uncertainty import LEVEL, Interval
from rul_jax.survival import Lives, kaplan_meier

Trajectories = Float[np.ndarray, "units cuts"]
Ages = Float[np.ndarray, " units"]

_UNSEEN_BY_ALARM = 0.25  # less than one miss, since near misses already stand for some
_RESAMPLES = 400


class Costs(NamedTuple):
    """What maintenance costs, and how long a planned replacement takes to arrange."""

    failure: float
    replacement: float
    lead_time: float = 0.0


class Outlook(NamedTuple):
    """How a policy fares in the long run."""

    cost_rate: float
    missed: float
    """The share of units that fail before they are replaced."""
    wasted: float
    """Mean life thrown away at a planned replacement, up to the age that records reach."""


def age_at_alarm(
    predictions: Trajectories, ages: Trajectories, thresholds: Float[np.ndarray, " thresholds"]
) -> Float[np.ndarray, "thresholds units"]:
    """Each unit's age when its prediction first falls to each threshold; infinite if never."""
    return np.array([np.min(ages, 1, where=predictions <= t, initial=np.inf) for t in thresholds])


def outlook(
    lives: Lives,
    planned: Ages,
    limit: float,
    costs: Costs,
    *,
    near: float = 0.15,
    unseen: float = 1.0,
) -> Outlook:
    """Replace each unit at its ``planned`` age, or at the ``limit``, unless it fails first.

    Failure and replacement are competing ends of a life, estimated by Aalen and Johansen (1978).
    A few dozen failures seldom show a miss that a good policy makes once in fifty. So a miss by a
    share ``near`` of the spread in the life left counts in part, and ``unseen`` misses are added.
    """
    entered = lives.entry < limit
    watched, replaced_at = lives.take(entered), np.minimum(planned[entered], limit)
    has_ended = watched.failed | (replaced_at <= watched.exit)
    ends = watched._replace(exit=np.minimum(replaced_at, watched.exit), failed=has_ended)
    curve = kaplan_meier(ends)
    step = np.searchsorted(curve.ages, ends.exit[has_ended])
    weight = ends.weight[has_ended]
    share = -np.diff(curve.share, prepend=1)[step] * weight / np.bincount(step, weight)[step]

    by_alarm = replaced_at < limit
    slack = np.where(watched.failed, watched.exit - replaced_at, np.inf)
    missed = share @ (slack <= 0)[has_ended]
    if by_alarm.any():
        missed = max(missed, share @ _near_misses(slack, by_alarm, near)[has_ended])
        at_stake, trials = _UNSEEN_BY_ALARM * share @ by_alarm[has_ended], np.sum(watched.failed)
    else:
        at_stake, trials = 1 - missed, np.sum(watched.exit >= limit)
    missed = min(missed + unseen * at_stake / (trials + 1), 1)

    service = float(curve.area(np.array(limit)))
    lost = float(kaplan_meier(lives).area(lives.exit.max())) - service
    cost = missed * costs.failure + (1 - missed) * costs.replacement
    return Outlook(cost / service, missed, wasted=max(lost, 0) / max(1 - missed, 1e-9))


def _near_misses(slack: Ages, by_alarm: np.ndarray, near: float) -> np.ndarray:
    """From 1 for a unit that fails long before it is replaced, to 0 for one replaced early."""
    foreseen = slack[np.isfinite(slack) & by_alarm]
    spread = np.ptp(np.quantile(foreseen, [0.16, 0.84])) / 2 if len(foreseen) else 0
    if not near * spread > 0:
        return (slack <= 0) * 1.0
    return np.where(by_alarm, 0.5 - 0.5 * np.tanh(slack / (2 * near * spread)), slack <= 0)


def outlook_intervals(
    lives: Lives, planned: Ages, limit: float, costs: Costs
) -> tuple[Interval, Interval]:
    """The cost rate and the share that fail, from a Bayesian bootstrap (Rubin, 1981) over units."""
    rng = np.random.default_rng(0)

    def resampled() -> Outlook:
        reweighted = lives._replace(weight=lives.weight * rng.exponential(size=len(planned)))
        return outlook(reweighted, planned, limit, costs, unseen=rng.exponential())

    samples = np.array([resampled()[:2] for _ in range(_RESAMPLES)])
    low, high = np.quantile(samples, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    cost, missed = map(Interval, outlook(lives, planned, limit, costs), low, high)
    return cost, missed
