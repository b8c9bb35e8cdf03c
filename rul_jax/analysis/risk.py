"""Which models keep within limits on new units: Learn-then-Test (Angelopoulos et al., 2021).

A unit's **excess** is its part of a metric less its part of the limit. The limit holds if the
expected excess is at most 0.
"""

import math

import numpy as np
from jaxtyping import Float, Int

from rul_jax.analysis.frontier import non_dominated

Excess = Float[np.ndarray, "models limits units"]

_MOST_STAKED = 0.75  # of the wealth, the larger cap of Waudby-Smith and Ramdas (2024)
_PLANNING = 0.2  # of the units; the rest then have a standard error that is just 12% larger


def certified(
    excess: Excess,
    highest: Float[np.ndarray, " limits"],
    objective: Float[np.ndarray, "models units"],
    confidence: float,
) -> Int[np.ndarray, " some"]:
    """Models whose limits all hold, with that confidence for all of them together.

    No excess can be above the ``highest``. As in Pareto testing (Laufer-Goldshtein et al., 2023),
    some units lay a path along the frontier from its safest end, and the others test it in turn.
    Each test bets against the limit, and passes if it wins enough (Waudby-Smith and Ramdas, 2024).
    """
    order = np.random.default_rng(0).permutation(excess.shape[2])
    planning, testing = np.split(order, [math.ceil(_PLANNING * len(order))])
    means = excess[..., planning].mean(2)
    sizes = np.sqrt(np.mean(excess[..., planning] ** 2, 2)).clip(min=np.finfo(float).eps)
    front = np.flatnonzero(non_dominated(np.c_[means, objective[:, planning].mean(1)]))
    path = front[np.lexsort((means[front, 0], (means / sizes).max(1)[front]))]

    needed = -math.log(1 - confidence)
    best_bets = np.sqrt(2 * needed / max(len(testing), 1)) / sizes[path]
    bets = np.minimum(best_bets, _MOST_STAKED / highest)
    log_wealth = np.log1p(-bets[..., None] * excess[path][..., testing]).sum(2)
    return path[np.logical_and.accumulate((log_wealth >= needed).all(1))]


def units_to_certify(
    excess: Excess, highest: Float[np.ndarray, " limits"], confidence: float
) -> float:
    """With how many such units the safest model would be expected to pass; maybe infinity."""
    means, squares = excess.mean(2), np.mean(excess**2, 2).clip(min=np.finfo(float).eps)
    kelly_bets = np.clip(-means / squares, 0, _MOST_STAKED / highest)
    growth = np.log1p(-kelly_bets[..., None] * excess).mean(2).min(1).max()
    return -math.log(1 - confidence) / growth / (1 - _PLANNING) if growth > 0 else math.inf
