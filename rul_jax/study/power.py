"""How large a study it would take to tell the pick from a baseline."""

import math
from typing import NamedTuple

from rul_jax.analysis import size_to_detect
from rul_jax.errors import InputError, require
from rul_jax.results.inference import fewest_failures
from rul_jax.results.results import Results
from rul_jax.results.splits import FEW_FAILURES


class Power(NamedTuple):
    """What `rul_jax.power` finds."""

    units: int
    """In the whole fleet, with as large a share still running as in this one."""
    seeds: int
    is_floor: bool
    """With errors beyond the clip, a gain in the unclipped score would take more."""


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
    require(failures >= FEW_FAILURES, f"{failures} failures are too few to show how gains vary")
    spread = found.gain.spread
    if spread is None:
        raise InputError(f"the {metric} is not surely above 0, so a gain in it is no share")
    require(any(spread), f"the pick predicts just what {against} does")

    groups = int(results.validation.cases.groups.max()) + 1
    at_hand = {"units": groups, "seeds": results.seeds}
    size = size_to_detect(spread, -math.log1p(-gain), chance=chance, **at_hand)
    growth = max(size.units / groups, fewest_failures(metric) / min(failures, groups))
    units = math.ceil(round(growth * results.data.units, 6))
    return Power(units, size.seeds, is_floor=found.tails is not None)
