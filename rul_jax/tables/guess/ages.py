"""Whether a clock of plain numbers tells a unit's age, or is a calendar that all units share."""

import numpy as np
import pandas as pd

from rul_jax.tables import names
from rul_jax.tables.guess.glance import Glance
from rul_jax.tables.roles import Roles
from rul_jax.tables.strict import Reading

_AGE = r".*(cycle|age|operat|run|flight|poweron|engine|km|mile|odometer).*"
_CLEAR = 4  # standard errors


def tells_age(reading: Reading, glance: Glance, roles: Roles) -> bool:
    """On a calendar, a unit that starts late is as new as any, and lasts as long."""
    fleet = reading.fleet
    start, span = fleet.start, np.quantile(fleet.life, 0.9)
    if fleet.machines is not None and (reading.line.time[reading.lives.first] > start).any():
        return False  # one clock runs through all of a machine's lives
    if np.abs(start).max() <= span / 4:
        return True
    is_named = names.fits(_AGE, roles.time[0])
    if start.min() < 0 or (start.min() > 20 * span and not is_named):
        return False
    failed = pd.DataFrame({"start": start, "life": fleet.life})[~fleet.censored]
    # Where many still run, failures bunch before the day of the export even on a calendar.
    have_most_failed = len(failed) > max(5, 0.8 * len(start))
    ends_agree = have_most_failed and (failed.start + failed.life).std() < failed.life.std()
    return bool(ends_agree or _start_worn(reading, glance) or is_named)


def _start_worn(reading: Reading, glance: Glance) -> bool:
    """Whether some first reading goes with the clock across units just as it does within them."""
    first, last = reading.lives.first, reading.lives.last
    seen = last < len(glance)
    at_first, at_last = (
        glance.readings.iloc[at[seen]].reset_index(drop=True) for at in (first, last)
    )
    if seen.sum() < 10 or not np.ptp(reading.fleet.start[seen]):
        return False
    varying = at_first.loc[:, at_first.nunique() > 1]
    across = varying.rank().corrwith(pd.Series(reading.fleet.start[seen]).rank())
    within = np.sign(np.sign(at_last - at_first).mean())
    return bool((across * within > max(_CLEAR / np.sqrt(seen.sum()), 0.2)).any())
