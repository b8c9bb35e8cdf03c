"""Numbers that loggers write where there is no reading, such as -9999."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet

_CODE = (
    r"-1|-99|255|-?(\d)\1{2,}(\.(9+|25))?|-?10{9,}"
    r"|-?(3276\.?[678]|6553\.?5|214748364[78]|4294967295)"  # the ends of 16 and 32 bits
)
_FAR, _VERY_FAR = 3, 10  # as multiples of the range of the ordinary readings
_MOST = 3  # at each end of a column

Values = Float[np.ndarray, " rows"]


def with_codes(sheet: Sheet, roles: Roles, names: Sequence[str]) -> Roles:
    """The roles with the error codes that are found in some columns, unless those are kept."""
    missing = dict(roles.missing)
    for name in names:
        column, known = sheet.named(name), tuple(missing.get(name, ()))
        if name not in roles.kept and (found := error_codes(sheet.numbers(column, known))):
            missing[name] = (*known, *found)
    return dataclasses.replace(roles, missing=missing)


def error_codes(values: Values) -> list[float]:
    """The values that stand far outside all others, and that no instrument is likely to read.

    A high value that merely keeps coming may be a sensor at the end of its range, and stays.
    """
    glance = values[:: len(values) // 2000 + 1]
    levels = np.unique(glance[~np.isnan(glance)])
    if len(levels) <= 2 * _MOST:
        return _among_few(values, levels)
    low, high = levels[_MOST], levels[-1 - _MOST]
    below, above = np.unique(values[values <= low]), np.unique(values[values >= high])
    return sorted([*_beyond(below[::-1], high, values), *_beyond(above, low, values)])


def _beyond(outwards: np.ndarray, other_end: float, values: Values) -> Iterator[float]:
    """The codes among the last few of some distinct values, which lead away from the rest."""
    for i in range(max(len(outwards) - _MOST, 1), len(outwards)):
        last_ordinary, outliers = outwards[i - 1], outwards[i:]
        gap = abs(outliers[0] - last_ordinary) / (abs(last_ordinary - other_end) or np.inf)
        are_the_only_negatives = outliers[0] < -1 and last_ordinary >= 0
        if all(map(_looks_like_a_code, outliers)):
            are_codes = gap > _FAR or are_the_only_negatives
        else:
            keep_coming = np.isin(values, outliers).sum() >= 2 * len(outliers)
            are_codes = are_the_only_negatives and gap > _VERY_FAR and keep_coming
        if are_codes:
            yield from map(float, outliers)
            return


def _among_few(values: Values, levels: np.ndarray) -> list[float]:
    """A setting has few levels, so only a code that dwarfs them all counts."""
    ordinary = [abs(level) for level in levels if not _looks_like_a_code(level)]
    ends = np.fmin.reduce(values), np.fmax.reduce(values)
    least = _VERY_FAR * max(*ordinary, 10) if ordinary else np.inf
    return [float(end) for end in ends if abs(end) > least and _looks_like_a_code(end)]


def _looks_like_a_code(value: float) -> bool:
    spelt = f"{value:.0f}" if value % 1 == 0 else f"{value:.7g}"
    return abs(value) > 1e20 or bool(re.fullmatch(_CODE, spelt))
