"""How large a study it would take to tell the pick from the shifted MSE model."""

import math
from typing import NamedTuple

from rul_jax.analysis import size_to_detect, tails
from rul_jax.errors import InputError, require
from rul_jax.results.results import Results
from rul_jax.results.splits import FEW_FAILURES


class Power(NamedTuple):
    """What `rul_jax.power` finds."""

    units: int
    """In the whole fleet, with as large a share still running as in this one."""
    seeds: int
    is_floor: bool
    """Under heavy tails the sample understates the spread, and it takes at least so many."""


def size_for(results: Results, gain: float, chance: float, against: str, metric: str) -> Power:
    """What `rul_jax.power` returns."""
    is_share = isinstance(gain, int | float) and 1e-6 <= gain < 1
    require(is_share, f"gain is a share, such as 0.03 for 3%, and not {gain!r}")
    require(
        isinstance(chance, int | float) and 0.5 <= chance < 1,
        f"chance must be from 0.5 to under 1, not {chance!r}",
    )
    found, failures = results.versus(against, metric), results.failures
    require(found or "MSE" in results.baselines, "no valid point is the MSE model (mse=) to shift")
    if found is None:
        raise InputError(f"there is no trained candidate to hold against {against}")
    require(not found.has_too_few, f"{failures} failures are too few to show how gains vary")
    require(any(found.gain.spread), f"the pick predicts just what {against} does")

    groups = int(results.validation.cases.groups.max()) + 1
    at_hand = {"units": groups, "seeds": results.seeds}
    size = size_to_detect(found.gain.spread, gain * found.gain.baseline, chance=chance, **at_hand)
    fewest = tails.ENOUGH_FAILURES if metric == "score" else FEW_FAILURES
    growth = max(size.units / groups, fewest / min(failures, groups))
    units = math.ceil(round(growth * results.data.units, 6))
    return Power(units, size.seeds, is_floor=found.reason is not None)
