"""A simulated fleet, for demos and tests that must run offline."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rul_jax.fleet.records import Dataset, Fleet
from rul_jax.settings import REFERENCE_CAP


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
    machine = _Machine(
        modes=rng.normal(size=(2, sensors)),
        level=rng.normal(100, 20, (conditions, sensors)),
        gain=rng.uniform(0.7, 1.4, (conditions, sensors)),
        noise=noise,
    )
    train = _fleet(rng, machine, np.ones(units))
    test = _fleet(rng, machine, rng.uniform(0.25, 0.97, test_units)) if test_units else None
    return Dataset("simulated fleet", train, test, cap=REFERENCE_CAP)


class _Machine(NamedTuple):
    """What all units share."""

    modes: Float[np.ndarray, "2 sensors"]
    """How far each fault mode moves each sensor by the time of failure."""
    level: Float[np.ndarray, "conditions sensors"]
    gain: Float[np.ndarray, "conditions sensors"]
    noise: float


def _fleet(rng: np.random.Generator, machine: _Machine, seen: Float[np.ndarray, " units"]) -> Fleet:
    """Units that are each recorded for the share ``seen`` of their life."""
    count, (conditions, sensors) = len(seen), machine.level.shape
    life = np.round(120 + rng.gamma(4, 22, count))
    lengths = np.round(life * seen).astype(int) + 1
    unit = np.repeat(np.arange(count), lengths)
    age = np.arange(len(unit)) - (np.cumsum(lengths) - lengths)[unit]

    rate, initial, mix = rng.uniform((3, 0, 0), (5, 0.2, 1), (count, 3))[unit].T
    wear = initial + (1 - initial) * np.expm1(rate * age / life[unit]) / np.expm1(rate)
    health = wear[:, None] * np.stack([mix, 1 - mix], axis=1) @ machine.modes
    health += rng.normal(0, machine.noise, health.shape)

    condition = rng.integers(conditions, size=len(unit))
    load = 10 * condition + rng.normal(0, 0.01, len(unit))
    readings = machine.level[condition] + machine.gain[condition] * health
    return Fleet(
        units=np.arange(1, count + 1).astype(str),
        lengths=lengths,
        start=np.zeros(count),
        age=age.astype(float),
        readings=np.column_stack([load, readings]).astype(np.float32),
        columns=("load", *(f"sensor_{i + 1}" for i in range(sensors))),
        left=life + 1 - lengths,
        censored=np.zeros(count, bool),
        settings=("load",),
    )
