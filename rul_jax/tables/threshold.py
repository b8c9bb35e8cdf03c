"""Lives that end where a reading crosses a threshold, such as ``capacity<=1.4``."""

import operator
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rul_jax.errors import InputError
from rul_jax.tables.stretches import Marks, Runs, Stretches

_COMPARE = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_WORN, _AS_NEW = 0.5, 0.25  # shares of the way from a usual first reading to the threshold
_LONGEST_GLITCH = 3


class Threshold(NamedTuple):
    """A condition on one column."""

    column: str
    compare: Callable
    limit: float

    @classmethod
    def parse(cls, rule: str) -> "Threshold":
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


def find_crossings(
    rule: Threshold, values: Float[np.ndarray, " steps"], units: Stretches
) -> Crossings:
    """Where lives end by a rule. A step with no reading is as the step before."""
    is_read = ~np.isnan(values)
    down, glitches = np.zeros((2, len(values)), bool)
    if is_read.any():
        down[is_read], glitches[is_read] = _crossings(rule, values[is_read], units.only(is_read))
    return Crossings(down[units.latest(is_read)], glitches)


def _crossings(rule: Threshold, values: np.ndarray, units: Stretches) -> Crossings:
    crossed = rule.compare(values.astype(np.float32), np.float32(rule.limit))
    new = np.median(values[units.first])
    wear = (values - new) / (rule.limit - new or np.inf)
    as_new = _is_as_new(wear, units) & ~crossed
    failures = np.zeros_like(crossed)
    failures[_failures(units.runs(crossed), wear, as_new, units)] = True
    down = failures[units.latest(failures | as_new)]
    return Crossings(down, crossed & ~down)


def _is_as_new(wear: np.ndarray, units: Stretches) -> Marks:
    """One low reading is no renewal, so one of the next two must bear it out, if there are any."""
    following = units.next(wear, 0)
    return (wear < _AS_NEW) & (
        np.minimum(following, units.next(units.next(wear, np.inf), np.inf)) < _WORN
    )


def _failures(crossings: Runs, wear: np.ndarray, as_new: Marks, units: Stretches) -> np.ndarray:
    """The first step of each crossing that lasts, ends the records, or is followed by renewal."""
    was_worn = units.previous(wear, 0)[crossings.first] > _WORN
    lasts = crossings.lengths > np.where(was_worn, 1, _LONGEST_GLITCH)
    is_renewed = was_worn & units.next(as_new)[crossings.last]
    return crossings.first[lasts | units.ends[crossings.last] | is_renewed]
