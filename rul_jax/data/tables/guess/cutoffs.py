"""Signs that records end because the recording did, and not because units failed."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from rul_jax.data.tables import dates, names
from rul_jax.data.tables.lives import at_cutoff, usual_step
from rul_jax.data.tables.roles import Roles
from rul_jax.data.tables.sheet import Sheet
from rul_jax.data.tables.strict import Reading
from rul_jax.data.tables.timeline import changes
from rul_jax.errors import InputError

_CHANCE = 0.01
_NEIGHBOURS = 5  # the fewest earlier endings that set the pace


def signs_of_a_cutoff(
    sheet: Sheet, reading: Reading, roles: Roles, free: list[str]
) -> Iterator[str]:
    """Each sign in words, with the flags that settle it."""
    fleet = reading.fleet
    starts = changes(fleet.per_row(fleet.first))
    taken_as_failed = ~fleet.censored & ((fleet.left == 0) | bool(roles.stop))
    for i, (name, time) in enumerate(_clocks(sheet, reading, roles, free).items()):
        together = at_cutoff(time, starts)[fleet.last] & taken_as_failed
        earlier = time[fleet.last][taken_as_failed & ~together]
        if _are_too_many(together.sum(), (time.max() - earlier) / usual_step(time, starts)):
            running = "--running-at-end if those had not failed, " if i == 0 else ""
            yield (
                f"{together.sum():,} of {len(together):,} lives end at the same, last {name}, as "
                "when a test is stopped or records are exported; give --failed COLUMN if one marks "
                f"failures, {running}or --all-failed if every last row is a failure"
            )
    if roles.unit == (sheet.file_column,) and not roles.rul and _follow_on(reading, starts):
        yield (
            "each file goes on where another ends, so they may all be one machine's; add a "
            "column that names the unit, or give --all-failed if each file is a life that failed"
        )


def _clocks(sheet: Sheet, reading: Reading, roles: Roles, free: list[str]) -> dict[str, np.ndarray]:
    """The clock first; then the age, and any dates beside them."""
    clocks = {repr(roles.time[0]): reading.line.time[reading.lives.steps], "age": reading.fleet.age}
    for column in free:
        may_be_dates = column in sheet.matching(names.DATE) or not sheet.is_numeric(column)
        if may_be_dates and not names.is_label(column) and dates.holds_dates(sheet, column):
            with contextlib.suppress(InputError):  # dates that have no role need not be whole
                time = dates.seconds(sheet, [column])[reading.rows]
                if (time[reading.fleet.last] > time[reading.fleet.first]).any():
                    clocks[repr(column)] = time
    return clocks


def _are_too_many(together: int, steps_earlier: np.ndarray) -> bool:
    """Whether more lives end in the last step than the pace of the endings before it explains."""
    if together < 2 or not len(steps_earlier):
        return together >= 2
    nearest = np.sort(steps_earlier)[:_NEIGHBOURS]
    earlier = int(np.sum(steps_earlier <= nearest[-1]))
    # Some life has to end last. By chance, each of the others is as likely in any of these steps.
    share, others = 1 / (nearest[-1] + 1), together - 1
    log_chances = [
        math.log(math.comb(fewer + others - 1, fewer))
        + others * math.log(share)
        + fewer * math.log1p(-share)
        for fewer in range(earlier + 1)
    ]
    return bool(np.exp(log_chances).sum() < _CHANCE)


def _follow_on(reading: Reading, starts: np.ndarray) -> bool:
    time = reading.line.time[reading.lives.steps]
    first, last = np.sort(time[reading.fleet.first]), np.sort(time[reading.fleet.last])
    gaps = first[1:] - last[:-1]
    return bool(len(gaps) and np.all((gaps > 0) & (gaps <= 2 * usual_step(time, starts))))
