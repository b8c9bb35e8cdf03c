"""Choose sensors and scale them, with statistics that come from training units alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from rul_jax.errors import require, require_known
from rul_jax.fleet.conditions import find_conditions
from rul_jax.fleet.records import Fleet
from rul_jax.settings import SCALERS, SENSOR_SETS

_FIT_ROWS = 200_000  # a mean and a spread gain nothing from more
_BLOCK = 65_536  # rows standardised at a time, which bounds the float64 scratch space


class Scaler(NamedTuple):
    """What is learned from training units in order to turn readings into features."""

    mean: Float[np.ndarray, "conditions columns"]
    gain: Float[np.ndarray, "conditions columns"]
    """The factor on a reading less its ``mean``; 0 for a column that is left out."""
    spread: Float[np.ndarray, " columns"]
    """Deviation within conditions, which weighs the columns when a row's condition is found."""
    projection: Float[np.ndarray, "columns channels"]
    """From scaled columns to channels: a choice of sensors, or mixtures of them."""
    age: Float[np.ndarray, "2"]
    """Mean and standard deviation."""
    output: Float[np.ndarray, "2 features"]
    """The same for the features of a user's function; otherwise empty."""
    learned: Mapping[str, Any] = {}
    """Whatever more a feature set learns, as arrays that have one shape in all folds."""


@dataclass(frozen=True)
class Scaling:
    """Which sensors to keep, and how to scale them. `rul_jax.Protocol` lists the choices."""

    sensors: str | Sequence[str] = "varying"
    scaler: str = "conditions"

    def __post_init__(self) -> None:
        require_known("scaler", self.scaler, SCALERS)

    def fit(self, fleet: Fleet, units: Bool[np.ndarray, " units"]) -> Scaler:
        """Fit on the rows of ``units`` alone."""
        rows = rows_to_fit(fleet, units)
        readings = _complete(fleet.readings[rows])
        condition = np.zeros(len(readings), int)
        if self.scaler == "conditions":
            condition = find_conditions(readings, _may_mark_conditions(fleet))
        by_condition = pd.DataFrame(readings).groupby(condition)
        mean = by_condition.mean().to_numpy()
        std = by_condition.std(ddof=0).to_numpy()
        varies = std > 1e-7 * np.abs(mean)

        kept = self._kept_columns(fleet, varies.any(0))
        nothing = "no sensor varies over the training units, so there is nothing to learn"
        require(varies[:, kept].any(), nothing)
        is_kept = np.isin(np.arange(len(fleet.columns)), kept)
        centre, gain = self._centre_and_gain(fleet, units, mean, np.where(varies, std, np.inf))
        return Scaler(
            mean=np.where(is_kept, centre, mean),
            gain=np.where(is_kept, gain, 0),
            spread=np.maximum(std.mean(0), 1e-3 * mean.std(0)),
            projection=np.eye(len(fleet.columns))[:, kept],
            age=np.array([fleet.age[rows].mean(), fleet.age[rows].std() or 1]),
            output=np.zeros((2, 0)),
        )

    def named_columns(self, fleet: Fleet) -> Int[np.ndarray, " columns"]:
        """The columns that ``sensors`` allows, whether they vary or not."""
        everything = np.ones(len(fleet.columns), bool)
        return np.array(self._kept_columns(replace(fleet, settings=()), everything))

    def _kept_columns(self, fleet: Fleet, varies: np.ndarray) -> list[int]:
        names: Sequence[str]
        if self.sensors == "all":
            names = fleet.columns
        elif self.sensors == "standard" and fleet.standard_sensors:
            names = fleet.standard_sensors
        elif self.sensors in SENSOR_SETS:
            names = [name for name in np.array(fleet.columns)[varies] if name not in fleet.settings]
        else:
            names = [self.sensors] if isinstance(self.sensors, str) else self.sensors
        for name in names:
            require_known("sensor", name, fleet.columns)
        return [fleet.columns.index(name) for name in names]

    def _centre_and_gain(
        self, fleet: Fleet, units: np.ndarray, mean: np.ndarray, std: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.scaler == "none":
            return np.zeros_like(mean), np.ones_like(mean)
        if self.scaler == "minmax":
            readings = fleet.readings[fleet.per_row(units)]
            low = np.fmin.reduce(readings, keepdims=True).astype(float)
            high = np.fmax.reduce(readings, keepdims=True).astype(float)
            return np.nan_to_num(low + high) / 2, 2 / np.where(high > low, high - low, np.inf)
        return mean, 1 / std


def rows_to_fit(fleet: Fleet, units: Bool[np.ndarray, " units"]) -> Int[np.ndarray, " rows"]:
    """The units' rows. A large fleet is thinned in runs, as noise is measured from row to row."""
    rows = np.flatnonzero(fleet.per_row(units))
    every = -(-len(rows) // _FIT_ROWS)
    run = np.arange(len(rows)) // 100
    return rows[run % every == 0]


def _may_mark_conditions(fleet: Fleet) -> list[int]:
    return [fleet.columns.index(name) for name in fleet.settings or fleet.columns]


def _complete(readings: np.ndarray) -> np.ndarray:
    """Rows with no gaps. A gap filled from another condition would look like a jump."""
    frame = pd.DataFrame(readings.astype(float))
    if not np.isnan(readings).any():
        return frame.to_numpy()
    whole = frame.dropna(axis=1, how="all").dropna()
    if len(whole) < len(frame) / 20:
        whole = frame.ffill().bfill()
    return whole.reindex(columns=frame.columns).fillna(0).to_numpy()


def alike(scalers: Sequence[Scaler]) -> list[Scaler]:
    """The folds' scalers padded to one shape, so that all folds share one compilation."""
    channels = max(scaler.projection.shape[1] for scaler in scalers)
    conditions = max(len(scaler.mean) for scaler in scalers)

    def pad(scaler: Scaler) -> Scaler:
        repeated = np.minimum(np.arange(conditions), len(scaler.mean) - 1)
        empty_channels = (0, 0), (0, channels - scaler.projection.shape[1])
        return scaler._replace(
            mean=scaler.mean[repeated],
            gain=scaler.gain[repeated],
            projection=np.pad(scaler.projection, empty_channels),
        )

    return [pad(scaler) for scaler in scalers]


def standardise(
    scaler: Scaler, readings: Float[np.ndarray, "rows columns"]
) -> Float[np.ndarray, "rows columns"]:
    """Scale each row within its nearest operating condition. Missing values stay NaN."""
    result = np.empty(readings.shape, np.float32)
    for start in range(0, len(readings), _BLOCK):
        block = readings[start : start + _BLOCK]
        nearest = _nearest_condition(scaler, block) if len(scaler.mean) > 1 else 0
        result[start : start + _BLOCK] = (block - scaler.mean[nearest]) * scaler.gain[nearest]
    return result


def _nearest_condition(scaler: Scaler, readings: np.ndarray) -> Int[np.ndarray, " rows"]:
    """By the distance over the columns that each row has, in units of their spread."""
    centre = scaler.mean.mean(0)
    weight = 1 / np.where(scaler.spread > 0, scaler.spread, np.inf)
    centroids = (scaler.mean - centre) * weight
    seen = ~np.isnan(readings)
    position = np.where(seen, (readings - centre) * weight, 0)
    return np.argmax(2 * position @ centroids.T - seen @ centroids.T**2, axis=1)


def channels(scaler: Scaler, fleet: Fleet) -> Float[np.ndarray, "rows channels"]:
    """Every row's readings: scaled, with gaps filled from the past, and projected."""
    sensors = standardise(scaler, fleet.readings)
    fill_forward(sensors, fleet.per_row(fleet.first))
    return sensors @ scaler.projection.astype(np.float32)


def fill_forward(sensors: np.ndarray, first: Int[np.ndarray, " rows"]) -> None:
    """Fill gaps from the unit's past, and with 0 before its first reading.

    This comes after scaling, because the earlier row may be under another condition.
    """
    for column in np.flatnonzero(np.isnan(sensors).any(0)):
        values = sensors[:, column]
        source = np.maximum.accumulate(np.where(np.isnan(values), first, np.arange(len(first))))
        sensors[:, column] = np.nan_to_num(values[source])
