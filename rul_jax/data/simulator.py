"""A simulated fleet, for demos and tests that must run offline."""

import numpy as np

from rul_jax.data.fleet import REFERENCE_CAP, Dataset, Fleet


def simulate(
    units: int = 80,
    test_units: int = 40,
    *,
    sensors: int = 12,
    conditions: int = 3,
    noise: float = 0.12,
    seed: int = 0,
) -> Dataset:
    """Units that wear exponentially, each at its own rate and in its own mix of two fault modes.

    Every row is taken under a random operating condition, which shifts and scales the sensors.
    Training units run to failure; test units stop part-way.

    >>> simulate(5, 2).train.units.tolist()
    ['1', '2', '3', '4', '5']
    """
    rng = np.random.default_rng(seed)
    modes = rng.normal(size=(2, sensors))
    level = rng.normal(100, 20, (conditions, sensors))
    gain = rng.uniform(0.7, 1.4, (conditions, sensors))

    def fleet(count: int, observed: np.ndarray | float) -> Fleet:
        life = np.round(120 + rng.gamma(4, 22, count))
        lengths = np.round(life * observed).astype(int) + 1
        unit = np.repeat(np.arange(count), lengths)
        age = np.arange(len(unit)) - (np.cumsum(lengths) - lengths)[unit]
        rate, initial, mix = rng.uniform((3, 0, 0), (5, 0.2, 1), (count, 3))[unit].T
        wear = initial + (1 - initial) * np.expm1(rate * age / life[unit]) / np.expm1(rate)
        health = wear[:, None] * np.stack([mix, 1 - mix], axis=1) @ modes
        health += rng.normal(0, noise, health.shape)
        condition = rng.integers(conditions, size=len(unit))
        load = 10 * condition + rng.normal(0, 0.01, len(unit))
        readings = np.column_stack([load, level[condition] + gain[condition] * health])
        return Fleet(
            units=np.arange(1, count + 1).astype(str),
            lengths=lengths,
            start=np.zeros(count),
            age=age.astype(float),
            readings=readings.astype(np.float32),
            columns=("load", *(f"sensor_{i + 1}" for i in range(sensors))),
            left=life + 1 - lengths,
            censored=np.zeros(count, bool),
            settings=("load",),
        )

    train = fleet(units, 1.0)
    test = fleet(test_units, rng.uniform(0.25, 0.97, test_units)) if test_units else None
    return Dataset("simulated fleet", train, test, cap=REFERENCE_CAP)
