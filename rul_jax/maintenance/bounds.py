"""From predictions to lower bounds on the life left."""

import numpy as np
from jaxtyping import Bool, Float

Trajectories = Float[np.ndarray, "units cuts"]

# Errors shrink near failure and vanish at the cap, so each band of prediction has its own margin.
_BANDS = np.array([0.1, 0.2, 0.4, 0.6, 0.8, 0.99])
_AGE_GROUPS = 4


def safety_margins(
    predictions: Trajectories,
    targets: Trajectories,
    cap: float,
    level: float,
    *,
    weights: Trajectories | None = None,
    ages: Trajectories | None = None,
) -> Float[np.ndarray, " bands"]:
    """Conformal margins by band of prediction (Vovk, Gammerman and Shafer, 2005).

    A prediction less its margin is at most the true RUL with chance ``level``.
    With ``ages`` that holds for the young and the old alike, wherever a band has enough of them.
    With no ``weights`` each unit in a band weighs the same. Too few give an infinite margin.
    """
    late, band = predictions - targets, np.digitize(predictions / cap, _BANDS)
    groups = (
        [] if ages is None else _by_age(ages, np.ones_like(ages) if weights is None else weights)
    )
    margins = []
    for inside in band == np.arange(len(_BANDS) + 1)[:, None, None]:
        by_age = [_margin(late, inside & group, weights, level) for group in groups]
        margins.append(max([_margin(late, inside, weights, level), *filter(np.isfinite, by_age)]))
    return np.maximum(margins, 0)


def _by_age(ages: Trajectories, weights: Trajectories) -> list[Bool[np.ndarray, "units cuts"]]:
    shares = np.arange(1, _AGE_GROUPS) / _AGE_GROUPS
    group = np.digitize(ages, np.quantile(ages, shares, weights=weights, method="inverted_cdf"))
    return [group == i for i in range(_AGE_GROUPS)]


def _margin(
    late: Trajectories, inside: np.ndarray, weights: Trajectories | None, level: float
) -> float:
    """Units, not rows, are exchangeable. So the unit to come has a weight too, at infinity."""
    equal = inside / np.maximum(inside.sum(1, keepdims=True), 1)
    mass = equal if weights is None else inside * weights
    by_unit = mass.sum(1)
    if not by_unit.any():
        return np.inf
    total = by_unit.sum() + np.average(by_unit, weights=by_unit)
    order = np.argsort(late[inside])
    reached = np.searchsorted(np.cumsum(mass[inside][order]) / total, level - 1e-9)
    return late[inside][order[reached]] if reached < len(order) else np.inf


def lower_bound(predictions: np.ndarray, margins: np.ndarray, cap: float) -> np.ndarray:
    """Apply `safety_margins`. A bound is never above that of a higher prediction.

    A band with too few units takes the widest margin of the others.
    """
    known = margins[:-1][np.isfinite(margins[:-1])]  # running units alone can fill the last band
    margins = np.where(np.isfinite(margins), margins, known.max() if len(known) else np.inf)
    band = np.digitize(predictions / cap, _BANDS)
    at_later_edges = np.minimum.accumulate(np.r_[_BANDS * cap - margins[1:], np.inf][::-1])[::-1]
    return np.minimum(predictions - margins[band], at_later_edges[band]).clip(min=0)
