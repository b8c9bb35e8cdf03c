"""Tell when a unit's records are unlike those that a model was trained on."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from rul_jax.fleet.records import Fleet
from rul_jax.fleet.scaling import Scaler, standardise

PerUnit = Bool[np.ndarray, " units"]


class Envelope(NamedTuple):
    """The ranges that training saw."""

    scaler: Scaler
    """The one under which they were measured."""
    readings: Float[np.ndarray, "2 columns"]
    """Lowest and highest standardised reading."""
    start: Float[np.ndarray, "2 channels"]
    """The same for the channels at a unit's first row."""
    spacing: Float[np.ndarray, " columns"]
    """Mean time between readings."""
    latest_start: Float[np.ndarray, ""]
    """The highest clock at a first row; infinite unless all units start near one value."""


def fit_envelope(scaler: Scaler, fleet: Fleet) -> Envelope:
    """Measure the training fleet."""
    sensors = standardise(scaler, fleet.readings)
    units = len(fleet.units)
    start_alike = np.ptp(fleet.start) < np.median(fleet.life) / 4
    return Envelope(
        scaler=scaler._replace(learned={}),
        readings=_range_with_slack(sensors, units),
        start=_range_with_slack(_first_channels(scaler, fleet, sensors), units),
        spacing=fleet.age[fleet.last].sum() / np.maximum(np.isfinite(sensors).sum(0), 1),
        latest_start=np.array(fleet.start.max() if start_alike else np.inf, float),
    )


def novelties(
    envelope: Envelope, fleet: Fleet, time_scale: float, *, needs_history: bool
) -> list[str]:
    """Per unit, why its prediction cannot be relied on; "" if there is no such reason."""
    scaler = envelope.scaler
    sensors = standardise(scaler, fleet.readings)
    in_use = scaler.gain.max(0) > 0
    usual = _usual_range(scaler)
    found: dict[str, PerUnit] = {}
    for i, name in enumerate(fleet.columns):
        if not in_use[i]:  # it standardises to 0, so hold it against the known conditions
            found[f"{name} out of range"] = _strays(fleet, fleet.readings[:, i], *usual[:, i])
            continue
        patience = max(time_scale / 10, 3 * envelope.spacing[i])
        found[f"{name} out of range"] = _strays(fleet, sensors[:, i], *envelope.readings[:, i])
        found[f"{name} not read lately"] = _silence(fleet, sensors[:, i]) > patience
    if needs_history:
        start = _first_channels(scaler, fleet, sensors)
        starts_worn = ((start < envelope.start[0]) | (start > envelope.start[1])).any(1)
        starts_late = fleet.start > envelope.latest_start + time_scale / 10
        is_new = fleet.start <= envelope.latest_start if envelope.latest_start < np.inf else False
        found["early history missing"] = starts_late | (starts_worn & np.logical_not(is_new))
        found["first readings unlike those of any new unit in training"] = starts_worn & is_new
    reasons = np.array(list(found))
    return ["; ".join(reasons[applies]) for applies in np.transpose(list(found.values()))]


def _range_with_slack(values: np.ndarray, units: int) -> np.ndarray:
    """Fresh units stray past old extremes, the more so if those came from few units."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    slack = (high - low) * max(0.25, 4 / units) + 1e-3
    return np.stack([low - slack, high + slack])


def _usual_range(scaler: Scaler) -> Float[np.ndarray, "2 columns"]:
    reach = 6 * scaler.spread + 0.05 * np.ptp(scaler.mean, axis=0) + 0.01 * abs(scaler.mean).max(0)
    return np.stack([scaler.mean.min(0) - reach, scaler.mean.max(0) + reach])


def _first_channels(scaler: Scaler, fleet: Fleet, sensors: np.ndarray) -> np.ndarray:
    return np.nan_to_num(sensors[fleet.first]) @ scaler.projection


def _strays(fleet: Fleet, values: np.ndarray, low: float, high: float) -> PerUnit:
    return np.logical_or.reduceat((values < low) | (values > high), fleet.first)


def _silence(fleet: Fleet, values: np.ndarray) -> Float[np.ndarray, " units"]:
    """The time since each unit's last reading."""
    read_at = np.where(np.isnan(values), -np.inf, fleet.age)
    return fleet.age[fleet.last] - np.maximum.reduceat(read_at, fleet.first)
