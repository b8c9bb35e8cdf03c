"""Tell when a unit's records are unlike those that a model was trained on."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rul_jax.data.features import Scaler, standardise
from rul_jax.data.fleet import Fleet


class Envelope(NamedTuple):
    """What training saw, under one scaler."""

    readings: Float[np.ndarray, "2 columns"]
    """Lowest and highest standardised reading."""
    start: Float[np.ndarray, "2 channels"]
    """The same for the channels at a unit's first row."""
    spacing: Float[np.ndarray, " columns"]
    """Mean time between readings."""
    latest_start: Float[np.ndarray, ""]
    """The highest clock at a first row; infinite unless all units start near one value."""


def _span(values: np.ndarray, units: int) -> np.ndarray:
    """A range with slack: fresh units stray past old extremes, the more so if those were few."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    slack = (high - low) * max(0.25, 4 / units) + 1e-3
    return np.stack([low - slack, high + slack])


def _starts(scaler: Scaler, fleet: Fleet, sensors: np.ndarray) -> np.ndarray:
    return np.nan_to_num(sensors[fleet.first]) @ scaler.projection


def fit_envelope(scaler: Scaler, fleet: Fleet) -> Envelope:
    """Measure the training fleet."""
    sensors, units = standardise(scaler, fleet.readings), len(fleet.units)
    spacing = fleet.age[fleet.last].sum() / np.maximum(np.isfinite(sensors).sum(0), 1)
    latest = fleet.start.max() if np.ptp(fleet.start) < np.median(fleet.life) / 4 else np.inf
    starts = _starts(scaler, fleet, sensors)
    return Envelope(_span(sensors, units), _span(starts, units), spacing, np.array(latest, float))


def doubts(envelope: Envelope, scaler: Scaler, fleet: Fleet, kind: str, cap: float) -> list[str]:
    """Per unit, why its prediction cannot be relied on; "" if there is no such reason."""
    sensors, live = standardise(scaler, fleet.readings), (scaler.gain > 0).max(0)
    # Settings and dead sensors standardise to 0, so hold them against the known conditions.
    reach = 6 * scaler.spread + 0.05 * np.ptp(scaler.mean, axis=0) + 0.01 * abs(scaler.mean).max(0)
    known = np.stack([scaler.mean.min(0) - reach, scaler.mean.max(0) + reach])
    found: dict[str, np.ndarray] = {}
    for i, name in enumerate(fleet.columns):
        values, (low, high) = (sensors, envelope.readings) if live[i] else (fleet.readings, known)
        outside = (values[:, i] < low[i]) | (values[:, i] > high[i])
        found[f"{name} out of range"] = np.logical_or.reduceat(outside, fleet.first)
        read_at = np.maximum.reduceat(
            np.where(np.isnan(values[:, i]), -np.inf, fleet.age), fleet.first
        )
        silence = fleet.age[fleet.last] - read_at
        found[f"{name} not read lately"] = live[i] & (
            silence > max(cap / 10, 3 * envelope.spacing[i])
        )
    if kind == "history":
        start, (low, high) = _starts(scaler, fleet, sensors), envelope.start
        late = fleet.start > envelope.latest_start + cap / 10
        found["early history missing"] = late | ((start < low) | (start > high)).any(1)
    reasons = np.array([*found])
    return ["; ".join(reasons[unit]) for unit in np.transpose([*found.values()])]
