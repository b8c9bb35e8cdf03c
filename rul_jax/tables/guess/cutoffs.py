"""Signs that records end because the recording did, and not because units failed."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rul_jax.errors import InputError
from rul_jax.tables import dates, names
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet
from rul_jax.tables.stretches import Stretches
from rul_jax.tables.strict import Reading

_CHANCE = 0.01
_NEIGHBOURS = 5  # the fewest other endings that set the pace
_MOST_PILES = 8


class Pile(NamedTuple):
    """More endings within one step than the endings around them explain."""

    time: float
    lives: int


def piles_of(ends: np.ndarray, last_time: float, step: float) -> Iterator[Pile]:
    """The pile at the table's last time, if there is one, and then any others."""
    ago = np.floor((last_time - ends) / step + 1e-3)  # in whole steps
    at_last = int(np.sum(ago == 0))
    if at_last > 1 and _chance(at_last - 1, ago[ago > 0], sides=1) < _CHANCE:
        yield Pile(last_time, at_last)  # some life has to end last, so that one does not count
    places, counts = np.unique(ago[ago > 0], return_counts=True)
    for i in np.argsort(-counts, kind="stable")[:_MOST_PILES]:
        distances = np.abs(ago[ago != places[i]] - places[i])
        stands_out = counts[i] >= max(4, 3 * np.sum(distances == 1))
        if stands_out and _chance(counts[i], distances, sides=2) < _CHANCE**2 / len(places):
            yield Pile(float(ends[ago == places[i]].max()), int(counts[i]))


def _chance(count: int, distances: np.ndarray, sides: int) -> float:
    """That so many lives end in one step, at the pace at which the nearest others do."""
    if not len(distances):
        return 0.0
    reach = np.sort(distances)[:_NEIGHBOURS][-1]
    share = 1 / (sides * reach + 1)
    log_chances = [  # negative binomial: that no more fall beside the step than did
        math.lgamma(beside + count) - math.lgamma(beside + 1) - math.lgamma(count)
        + count * math.log(share) + beside * math.log1p(-share)
        for beside in range(np.sum(distances <= reach) + 1)
    ]  # fmt: skip
    return float(np.exp(log_chances).sum())


def cutoffs_of(time: np.ndarray, lives: Stretches) -> tuple[float, ...]:
    """`Roles.cutoffs`: the table's last time, and any other at which many lives end."""
    piles = piles_of(time[lives.last], time.max(), lives.usual_step(time))
    return tuple(sorted({float(time.max()), *(float(pile.time) for pile in piles)}))


def signs_of_a_cutoff(
    sheet: Sheet, reading: Reading, roles: Roles, free: list[str]
) -> Iterator[str]:
    """Each sign in words, with the flags that settle it."""
    fleet, lives = reading.fleet, reading.stretches
    taken_as_failed = lives.last[~fleet.censored & ((fleet.left == 0) | bool(roles.stop))]
    for i, (name, time) in enumerate(_clocks(sheet, reading, roles, free).items()):
        for pile in piles_of(time[taken_as_failed], time.max(), lives.usual_step(time)):
            running = "--running-at-end if those had not failed, " if i == 0 else ""
            yield (
                f"{pile.lives:,} of {len(fleet.units):,} lives end at the same {name}, as when a "
                "test is stopped or records are exported; give --failed COLUMN if one marks "
                f"failures, {running}or --all-failed if every last row is a failure"
            )


def _clocks(sheet: Sheet, reading: Reading, roles: Roles, free: list[str]) -> dict[str, np.ndarray]:
    """The clock first; then the age, and any dates beside them."""
    clocks = {repr(roles.time[0]): reading.line.time[reading.lives.steps], "age": reading.fleet.age}
    for column in free:
        may_be_dates = names.fits(names.DATE, column) or not sheet.is_numeric(column)
        if may_be_dates and not names.is_label(column) and dates.holds_dates(sheet, column):
            with contextlib.suppress(InputError):  # dates that have no role need not be valid
                time = dates.seconds(sheet, [column])[reading.rows]
                if not np.isnan(time).any() and (reading.stretches.change(time) > 0).any():
                    clocks[repr(column)] = time
    return clocks


def signs_of_one_machine(sheet: Sheet, reading: Reading, roles: Roles) -> Iterator[str]:
    """Where files are taken for units, most of them may just go on where the one before ends."""
    if roles.unit != sheet.added[:1] or roles.rul:
        return
    time, lives = reading.line.time[reading.lives.steps], reading.stretches
    by_name = np.argsort(reading.fleet.units)
    orders = (by_name, np.arange(len(by_name)))  # as text, and with 2 before 10
    gaps = [time[lives.first][order][1:] - time[lives.last][order][:-1] for order in orders]
    goes_on = [np.sum((gap > 0) & (gap <= 2 * lives.usual_step(time))) for gap in gaps]
    if max(goes_on) >= max(0.3 * len(by_name), 1):
        way = f"give --unit {sheet.added[1]}" if sheet.added[1:] else "add a column of units"
        yield (
            f"files go on where others end, so they may be one machine's; {way}, "
            "or give --all-failed if each file is a life that failed"
        )
