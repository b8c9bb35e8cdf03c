"""From predictions to lower bounds and to a replacement policy."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Trajectories = Float[np.ndarray, "units cuts"]

# Errors shrink near failure and vanish at the cap, so each band of prediction has its own margin.
_BANDS = np.array([0.1, 0.2, 0.4, 0.6, 0.8, 0.99])


def safety_margins(
    predictions: Trajectories, targets: Trajectories, cap: float, level: float
) -> Float[np.ndarray, " bands"]:
    """Conformal margins: prediction less margin is at most the true RUL with chance ``level``.

    Units, not rows, are exchangeable. So each unit in a band has equal weight, and one more unit's
    weight stands at infinity for the unit to come. Too few units give an infinite margin.
    """
    band, margins = np.digitize(predictions / cap, _BANDS), []
    for inside in band == np.arange(len(_BANDS) + 1)[:, None, None]:
        rows = inside.sum(1, keepdims=True)
        weights = (inside / np.maximum(rows, 1))[inside] / (np.count_nonzero(rows) + 1)
        order = np.argsort(late := (predictions - targets)[inside])
        reached = np.searchsorted(np.cumsum(weights[order]), level - 1e-9)
        margins.append(late[order[reached]] if reached < len(order) else np.inf)
    return np.maximum(margins, 0)


def lower_bound(predictions: np.ndarray, margins: np.ndarray, cap: float) -> np.ndarray:
    """Apply `safety_margins`."""
    return np.maximum(predictions - margins[np.digitize(predictions / cap, _BANDS)], 0)


class Policy(NamedTuple):
    """The cheapest of some options, and how choosing in that way fares on unseen units."""

    option: int
    cost_rate: float
    missed: int
    """Units that failed before they were replaced."""
    wasted: float
    """Mean life thrown away at a planned replacement."""


def life_left_at_alarm(
    predictions: Trajectories, rul: Trajectories, thresholds: Float[np.ndarray, " thresholds"]
) -> Float[np.ndarray, "thresholds units"]:
    """The true RUL when the prediction first falls to each threshold; -inf if it never does."""
    return np.array([np.max(rul, 1, where=predictions <= t, initial=-np.inf) for t in thresholds])


def cheapest_policy(
    left: Float[np.ndarray, "options units"],
    life: Float[np.ndarray, " units"],
    failure_cost: float,
    replacement_cost: float,
) -> Policy:
    """Choose by long-run cost per unit of time, given the life ``left`` at each replacement.

    A negative ``left`` is a failure. The figures judge each unit under the option chosen on the
    other units, since the best option in hindsight always just clears the worst of them.
    """
    failed = left < 0
    cost, service = np.where(failed, failure_cost, replacement_cost), life - np.maximum(left, 0)
    with np.errstate(divide="ignore"):
        option = np.argmin(cost.sum(1) / service.sum(1))
        others = (cost.sum(1)[:, None] - cost) / (service.sum(1)[:, None] - service)
    met = others.argmin(0), np.arange(len(life))
    wasted = left[met][~failed[met]]
    rate = cost[met].sum() / service[met].sum()
    return Policy(int(option), rate, int(failed[met].sum()), wasted.mean() if wasted.size else 0.0)
