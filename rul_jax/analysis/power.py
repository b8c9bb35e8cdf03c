"""How many units and seeds it takes to detect a gain."""

import math
from statistics import NormalDist
from typing import NamedTuple

from rul_jax.analysis.bootstrap import VarianceComponents
from rul_jax.analysis.uncertainty import LEVEL, tails

_SEEDS_PART = 0.1  # of the variance allowed; the units needed then rise by just a ninth
_PILOT_LEVEL = 0.8  # Browne (1995) plans with this upper confidence limit of a pilot's variance


class Size(NamedTuple):
    """The size of a study."""

    units: int
    seeds: int


def size_to_detect(
    spread: VarianceComponents, gain: float, *, units: int = 0, seeds: int = 1, chance: float = 0.8
) -> Size:
    """The study whose 95% interval excludes 0 with that ``chance``, if ``gain`` is the truth.

    The gain is on the scale of the ``spread``. The study has at least so many ``seeds``, and
    gets no more while the ``units`` at hand can make up.

    >>> size_to_detect(VarianceComponents(units=1, seeds=0, both=0), gain=0.5)
    Size(units=34, seeds=1)
    """
    z = NormalDist().inv_cdf
    critical = z(tails(LEVEL)[1])
    allowed = (gain / (critical + z(chance))) ** 2
    for_student = critical**2 / 2  # the allowance of Guenther (1981), in units
    upper_limit = 1 + z(_PILOT_LEVEL) * spread.error
    of_units, of_both = upper_limit * spread.units, upper_limit * spread.both

    wanted = spread.seeds / (_SEEDS_PART * allowed)
    if units > for_student and (left := allowed - of_units / (units - for_student)) > 0:
        wanted = min(wanted, (spread.seeds + of_both / (units - for_student)) / left)
    seeds = max(seeds, math.floor(wanted) + 1)
    needed = (of_units + of_both / seeds) / (allowed - spread.seeds / seeds)
    return Size(math.ceil(needed + for_student), seeds)
