"""Simulated records whose lives are known, for the tests of tables."""

import numpy as np
import pandas as pd

SENSORS = ["s0", "s1", "s2"]


def records(seed=0, count=24):
    """Whole lives, a row per cycle. The column ``left`` is the truth."""
    rng = np.random.default_rng(seed)
    life = 30 + np.rint(70 * rng.weibull(4, count)).astype(int)
    unit = np.repeat(np.arange(count), life + 1)
    age = np.concatenate([np.arange(n + 1) for n in life])
    wear = np.exp(4 * (age / life[unit] - 1)) * rng.normal(1, 0.1, count)[unit]
    readings = {
        name: (10 + (-1) ** i * wear + rng.normal(0, 0.1, len(unit))).round(4)
        for i, name in enumerate(SENSORS)
    }
    return pd.DataFrame({"unit": unit, "cycle": age + 1, **readings, "left": life[unit] - age})


def lives(whole):
    return whole.groupby("unit").left.max().to_numpy()


def stopped_early(whole):
    """Only every fourth unit reaches its failure."""
    return whole[whole.left >= np.where(whole.unit % 4, 20, 0)]


def as_machines(whole):
    """Four lives to a machine, on one clock."""
    machine = whole.unit // 4
    return whole.assign(unit=machine, cycle=whole.groupby(machine).cumcount())


def days(cycles):
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(cycles, "D")
