"""Causal features: a row's features depend on that row and on its unit's earlier rows alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int

from rul_jax.data.conditions import find_conditions
from rul_jax.data.fleet import Fleet
from rul_jax.errors import require

_FIT_ROWS = 200_000  # a scaler gains nothing from more
_BLOCK = 65_536  # rows standardised at a time, which bounds the float64 scratch space
_MAX_COMPONENTS = 24

# Time scales, as shares of the RUL cap: 5, 12 and 30 cycles, and 75 cycles, at a cap of 125.
MEMORIES = (0.04, 0.096, 0.24, np.inf)
_BASELINE = 0.6


class Scaler(NamedTuple):
    """What is learned from training units in order to turn readings into features."""

    mean: Float[np.ndarray, "conditions columns"]
    gain: Float[np.ndarray, "conditions columns"]
    """One over the standard deviation; 0 for a setting or a dead sensor."""
    spread: Float[np.ndarray, " columns"]
    """Deviation within conditions, which weighs the columns when a row's condition is found."""
    projection: Float[np.ndarray, "columns channels"]
    age: Float[np.ndarray, "2"]
    """Mean and standard deviation."""

    def widen(self, channels: int) -> "Scaler":
        """Add empty channels, so that all folds have one shape and share one compilation."""
        padding = ((0, 0), (0, channels - self.projection.shape[1]))
        return self._replace(projection=np.pad(self.projection, padding))


def fit_scaler(fleet: Fleet, units: Bool[np.ndarray, " units"], kind: str) -> Scaler:
    """Fit on the rows of ``units`` alone, for ``history`` or ``window`` features."""
    rows = np.flatnonzero(fleet.per_row(units))
    # Thin a large fleet in runs of consecutive rows, since noise is measured from row to row.
    rows = rows[np.arange(len(rows)) // 100 % -(-len(rows) // _FIT_ROWS) == 0]
    frame = pd.DataFrame(fleet.readings[rows].astype(float))
    readings = frame.to_numpy()

    is_setting = np.isin(fleet.columns, fleet.settings)
    candidates = np.flatnonzero(is_setting if fleet.settings else ~is_setting).tolist()
    # A gap filled from another condition would look like a jump, so prefer complete rows.
    sample = frame.dropna(axis=1, how="all").dropna()
    sample = sample if len(sample) >= len(frame) / 20 else frame.ffill().bfill()
    sample = sample.reindex(columns=frame.columns).fillna(0)
    by_condition = sample.groupby(find_conditions(sample.to_numpy(), candidates))
    mean, std = by_condition.mean().to_numpy(), by_condition.std(ddof=0).to_numpy()
    live = (std > 1e-7 * np.abs(mean)) & ~is_setting
    require(live.any(), "no sensor varies over the training units, so there is nothing to learn")

    spread = np.maximum(std.mean(0), 1e-3 * mean.std(0))
    age = np.array([fleet.age[rows].mean(), fleet.age[rows].std() or 1])
    projection = np.eye(len(fleet.columns))[:, live.any(0)]
    scaler = Scaler(mean, live / np.where(live, std, 1), spread, projection, age)
    if kind == "window":
        return scaler
    sensors = pd.DataFrame(standardise(scaler, readings)).ffill().fillna(0).to_numpy() @ projection
    same_unit = (np.diff(rows) == 1) & (fleet.age[rows[1:]] > 0)
    return scaler._replace(projection=projection @ _slow_components(sensors, same_unit))


def _slow_components(sensors: np.ndarray, same_unit: np.ndarray) -> np.ndarray:
    """The mixtures of sensors that vary most in relation to their row-to-row noise.

    Wear moves many sensors along a few directions while their noise is independent, so these few
    mixtures are far cleaner than any sensor. Each is scaled by its share of signal.
    """
    steps = np.diff(sensors, axis=0)[same_unit]
    noise = steps.T @ steps / max(2 * len(steps), 1) + 1e-3 * np.eye(sensors.shape[1])
    whiten = np.linalg.inv(np.linalg.cholesky(noise)).T
    ratios, directions = np.linalg.eigh(whiten.T @ np.atleast_2d(np.cov(sensors.T)) @ whiten)
    keep = np.argsort(-ratios)[: np.clip(np.sum(ratios > 1.1), 1, _MAX_COMPONENTS)]
    ratios, mixtures = np.maximum(ratios[keep], 1.1), whiten @ directions[:, keep]
    signs = np.sign(mixtures[np.abs(mixtures).argmax(0), np.arange(len(keep))])
    return mixtures * signs * (1 - 1 / ratios) / np.sqrt(ratios)


def standardise(
    scaler: Scaler, readings: Float[np.ndarray, "rows columns"]
) -> Float[np.ndarray, "rows columns"]:
    """Standardise each row within its nearest operating condition. Missing values stay NaN."""
    centre, weight = scaler.mean.mean(0), 1 / np.where(scaler.spread > 0, scaler.spread, np.inf)
    centroids = (scaler.mean - centre) * weight
    result = np.empty(readings.shape, np.float32)
    for start in range(0, len(readings), _BLOCK):
        block = readings[start : start + _BLOCK]
        seen = ~np.isnan(block)
        position = np.where(seen, (block - centre) * weight, 0)
        nearest = np.argmax(2 * position @ centroids.T - seen @ centroids.T**2, axis=1)
        result[start : start + _BLOCK] = (block - scaler.mean[nearest]) * scaler.gain[nearest]
    return result


def featurise(scaler: Scaler, fleet: Fleet, kind: str, cap: float) -> Float[Array, "rows features"]:
    """Features for every row. Windows are not stored: `training.Rows` gathers them per batch."""
    sensors = standardise(scaler, fleet.readings)
    _fill_forward(sensors, fleet.per_row(fleet.first))
    channels = sensors @ scaler.projection.astype(np.float32)
    del sensors
    with jax.default_device(jax.local_devices(backend="cpu")[0]):  # a long scan of tiny steps
        if kind == "window":
            return jnp.asarray(channels)
        elapsed = np.where(fleet.age > 0, np.diff(fleet.age, prepend=0), np.inf)
        scaled_age = (fleet.age - scaler.age[0]) / scaler.age[1]
        times = (t.astype(np.float32) for t in (elapsed / cap, fleet.age / cap, scaled_age))
        return _history(channels, *times)


def _fill_forward(sensors: np.ndarray, first: Int[np.ndarray, " rows"]) -> None:
    """Fill gaps from the unit's past, and with the fleet's mean before its first reading.

    This comes after standardising, because the earlier row may be under another condition.
    """
    for column in np.flatnonzero(np.isnan(sensors).any(0)):
        values = sensors[:, column]
        source = np.maximum.accumulate(np.where(np.isnan(values), first, np.arange(len(first))))
        sensors[:, column] = np.nan_to_num(values[source])


@jax.jit
def _history(channels: Array, elapsed: Array, age: Array, scaled_age: Array) -> Array:
    """Per channel: a baseline of the early life, the level above it, and three slopes; then age."""

    def step(state: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple, Array]:
        (means, totals), (x, elapsed, age, scaled_age) = state, row
        # Weighted running means: four that forget the past, and one that stops taking in rows.
        kept = jnp.exp(-elapsed / jnp.array([*MEMORIES, jnp.inf], jnp.float32))
        weights = jnp.ones_like(totals).at[-1].set(jnp.exp(-((age / _BASELINE) ** 2)))
        totals = jnp.where(elapsed < jnp.inf, kept * totals, 0) + weights
        share = (weights / totals)[:, None]
        means = (1 - share) * means + share * x
        baseline, slopes = means[-1], means[:-2] - means[1:-1]
        parts = [baseline / 2, means[1] - baseline, 3 * slopes.ravel(), scaled_age[None]]
        return (means, totals), jnp.concatenate(parts)

    totals = jnp.zeros(len(MEMORIES) + 1, channels.dtype)
    start = jnp.zeros((len(totals), channels.shape[1]), channels.dtype), totals
    return jax.lax.scan(step, start, (channels, elapsed, age, scaled_age))[1]
