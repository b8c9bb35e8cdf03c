"""Numbers that loggers write where there is no reading, such as -9999."""

import re

import numpy as np
from jaxtyping import Float

_NINES = r"-?9{2,}(\.(9+|25))?"
_OVERFLOWS = (2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1)
_FAR, _VERY_FAR = 3, 30  # as multiples of the range of all other readings
_MOST = 3  # at each end of a column


def error_codes(values: Float[np.ndarray, " rows"]) -> list[float]:
    """The values that stand far outside all others, and that look like a code or keep coming."""
    codes = []
    for _ in range(2):  # a code at one end can hide those at the other
        for sign in (-1, 1):
            found = _at_the_top(sign * values, sign)
            values = values[~np.isin(values, found)] if found else values
            codes += found
        if not codes:
            break
    return sorted(codes)


def _at_the_top(values: np.ndarray, sign: int) -> list[float]:
    """Codes among the highest few distinct values."""
    glance = values[:: len(values) // 2000 + 1]
    glance = np.unique(glance[~np.isnan(glance)])
    if len(glance) <= 2 * _MOST:
        return _among_few(values, glance, sign)
    floor, usual_top = glance[_MOST], glance[-1 - _MOST]
    highest, counts = np.unique(values[values >= usual_top], return_counts=True)
    for i in range(max(len(highest) - _MOST, 1), len(highest)):
        gap = (highest[i] - highest[i - 1]) / ((highest[i - 1] - floor) or np.inf)
        crosses_zero = sign < 0 and highest[i - 1] <= 0 < highest[i]
        is_rare = 1 < counts[i:].sum() < 0.05 * len(values) and (counts[i:] > 1).all()
        all_look_like_codes = all(_looks_like_a_code(sign * value) for value in highest[i:])
        if all_look_like_codes and (gap > _FAR or (crosses_zero and highest[i] > 1)):
            return [float(sign * value) for value in highest[i:]]
        if is_rare and gap > _VERY_FAR and highest[i:].all():
            return [float(sign * value) for value in highest[i:]]
    return []


def _among_few(values: np.ndarray, levels: np.ndarray, sign: int) -> list[float]:
    """A setting has few levels, so only a code that dwarfs them all counts."""
    top = np.fmax.reduce(values, initial=-np.inf)
    others = np.abs(levels[levels < top])
    is_code = len(others) and top > 10 * max(others.max(), 10) and _looks_like_a_code(sign * top)
    return [float(sign * top)] if is_code else []


def _looks_like_a_code(value: float) -> bool:
    return value == -1 or abs(value) in _OVERFLOWS or bool(re.fullmatch(_NINES, f"{value:.7g}"))
