"""Lives that end where a reading crosses a threshold, such as ``capacity<=1.4``."""

import operator
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rul_jax.data.tables.timeline import Marks, before, changes, ends_of, latest
from rul_jax.errors import InputError

_COMPARE = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_WORN, _AS_NEW = 0.5, 0.25  # shares of the way from a usual first reading to the threshold
_LONGEST_GLITCH = 3


class Rule(NamedTuple):
    """A condition on one column."""

    column: str
    compare: Callable
    limit: float

    @classmethod
    def parse(cls, rule: str) -> "Rule":
        """From text such as ``capacity<=1.4``."""
        match = re.fullmatch(r"\s*(.+?)\s*([<>]=?)\s*([-+]?\d*\.?\d+(?:[eE][-+]?\d+)?)\s*", rule)
        if match is None:
            raise InputError(f"cannot read the rule {rule!r}; write it like 'capacity_ah<=1.4'")
        return cls(match[1], _COMPARE[match[2]], float(match[3]))


class Crossings(NamedTuple):
    """What a rule finds."""

    down: Marks
    """From each failure until the reading is as new again."""
    glitches: Marks
    """Readings past the threshold that recovered, and so ended no life."""


def find_crossings(rule: Rule, values: Float[np.ndarray, " steps"], starts: Marks) -> Crossings:
    """A crossing is a failure if it lasts, if the records end with it, or if a renewal follows."""
    read = np.flatnonzero(~np.isnan(values))
    down, glitches = np.zeros((2, len(values)), bool)
    if len(read):
        own_starts = changes(np.cumsum(starts)[read])
        down[read], glitches[read] = _crossings(rule, values[read], own_starts)
    return Crossings(down[latest(starts | ~np.isnan(values))], glitches)


def _crossings(rule: Rule, values: np.ndarray, starts: Marks) -> Crossings:
    crossed = rule.compare(values.astype(np.float32), np.float32(rule.limit))
    new = np.median(values[starts])
    wear = (values - new) / (rule.limit - new or np.inf)
    first = np.flatnonzero(crossed & ~before(crossed, starts))
    last = np.flatnonzero(crossed & (ends_of(starts) | ~np.roll(crossed, -1)))

    # One low reading is no renewal, so one of the next two must bear it out.
    is_borne_out = np.minimum(np.roll(wear, -1), np.roll(wear, -2)) < _WORN
    as_new = (wear < _AS_NEW) & (ends_of(starts) | is_borne_out)
    was_worn = ~starts[first] & (wear[first - 1] > _WORN)
    lasts = last - first + 1 > np.where(was_worn, 1, _LONGEST_GLITCH)
    is_failure = lasts | ends_of(starts)[last] | (was_worn & np.roll(as_new, -1)[last])

    failures = np.zeros(len(values), bool)
    failures[first[is_failure]] = True
    down = failures[latest(failures | starts | (as_new & ~crossed))]
    return Crossings(down, crossed & ~down)
