"""What labels that were prepared elsewhere show of their cap, and of the scales that suit them."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from rul_jax.errors import InputError, require, short
from rul_jax.settings import NASA_SCALES, REFERENCE_CAP

CAP_NOTE = (
    "The labels stop at {:g}, which is taken as their cap. To score them as exact, give cap=inf."
)

_NASA_SIZES = 50, 600  # from N-CMAPSS's capped labels to C-MAPSS's uncapped ones


def cap_in(labels: Float[np.ndarray, " rows"], units: Int[np.ndarray, " rows"]) -> float | None:
    """The highest label, if the labels were cut off there.

    Uncapped labels thin out towards their highest, which one unit reaches. Capped ones pile up.

    >>> [cap_in(np.tile(x, 2), np.arange(8) // 4) for x in ([9, 9, 9, 8], [9, 8, 7, 6])]
    [9.0, None]
    """
    is_highest = labels == labels.max()
    next_highest = np.sum(labels == labels.max(where=~is_highest, initial=-1))
    piles_up = 0 < 2 * next_highest < is_highest.sum()
    return float(labels.max()) if piles_up and np.ptp(units[is_highest]) > 0 else None


def scales_for(
    longest: float, cap: float, early_scale: float | None, late_scale: float | None
) -> tuple[float, float]:
    """The score's scales: those that are given, or NASA's for labels of the size of NASA's."""
    low, high = _NASA_SIZES
    size = min(longest, cap)
    early, late = (short(scale * size / REFERENCE_CAP) for scale in NASA_SCALES)
    require(
        low <= longest <= high or low <= cap <= high or (early_scale and late_scale),
        f"the labels reach {short(size)}, so NASA's scales of 13 and 10 cycles may not apply; "
        f"give both in the labels' own unit, such as early_scale={early}, late_scale={late}",
    )
    return early_scale or NASA_SCALES[0], late_scale or NASA_SCALES[1]


def checked_array(
    name: str, values: ArrayLike, dtype: Any = np.float32, *, finite: bool = True
) -> np.ndarray:
    """A user's numbers as an array that is not empty."""
    try:
        with np.errstate(over="ignore"):
            array = np.atleast_1d(np.asarray(values, dtype))
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from error
    require(array.size, f"{name} is empty")
    is_finite = np.isfinite(array).reshape(len(array), -1).all(1) | (not finite)
    require(is_finite.all(), f"{name} has a missing or infinite value at row {is_finite.argmin()}")
    return array
