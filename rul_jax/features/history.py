"""The default features: a few running summaries of a unit's whole past."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from rul_jax._arrays import on_host
from rul_jax.features.base import Features, FeatureSet, Units
from rul_jax.fleet import Fleet, Scaler
from rul_jax.fleet.scaling import alike, channels, rows_to_fit, standardise

# As shares of the time scale: 5, 12 and 30 cycles, and 75 cycles, on C-MAPSS.
MEMORIES = (0.04, 0.096, 0.24)
_EARLY_LIFE = 0.6

_MAX_MIXTURES = 24
_LEAST_SIGNAL = 1.1  # a mixture's variance over that of its noise


class History(FeatureSet):
    """Per mixture of sensors: its early baseline, its level above that, and three slopes."""

    name = "history"
    needs_history = True

    def fit(self, fleet: Fleet, folds: Sequence[Units]) -> list[Scaler]:
        """Scalers whose channels are the slow mixtures of the sensors."""
        return alike([self._fit_one(fleet, units) for units in folds])

    def _fit_one(self, fleet: Fleet, units: Units) -> Scaler:
        scaler = self.scaling.fit(fleet, units)
        rows = rows_to_fit(fleet, units)
        sensors = standardise(scaler, fleet.readings[rows])
        if np.isnan(sensors).any():
            sensors = pd.DataFrame(sensors).ffill().fillna(0).to_numpy()
        same_unit = (np.diff(rows) == 1) & (fleet.age[rows[1:]] > 0)
        mixtures = _slow_mixtures(sensors @ scaler.projection, same_unit)
        return scaler._replace(projection=scaler.projection @ mixtures)

    def apply(self, scaler: Scaler, fleet: Fleet) -> Features:
        """Five features a channel, and then the unit's age."""
        since_last = np.where(fleet.age > 0, np.diff(fleet.age, prepend=0), np.inf)
        rows = _Row(
            channels=channels(scaler, fleet),
            since_last=(since_last / self.time_scale).astype(np.float32),
            age=(fleet.age / self.time_scale).astype(np.float32),
            scaled_age=((fleet.age - scaler.age[0]) / scaler.age[1]).astype(np.float32),
        )
        with on_host():  # a long scan of tiny steps
            return np.asarray(_summarise(rows))


def _slow_mixtures(sensors: np.ndarray, same_unit: np.ndarray) -> np.ndarray:
    """The mixtures of sensors that vary most in relation to their row-to-row noise.

    These are the maximum autocorrelation factors of Switzer and Green (1984).
    Wear moves many sensors along a few directions while their noise is independent, so these few
    mixtures are far cleaner than any sensor. Each is scaled by its share of signal.
    """
    steps = np.diff(sensors, axis=0)[same_unit]
    noise = steps.T @ steps / max(2 * len(steps), 1) + 1e-3 * np.eye(sensors.shape[1])
    whiten = np.linalg.inv(np.linalg.cholesky(noise)).T
    ratios, directions = np.linalg.eigh(whiten.T @ np.atleast_2d(np.cov(sensors.T)) @ whiten)

    count = np.clip(np.sum(ratios > _LEAST_SIGNAL), 1, _MAX_MIXTURES)
    strongest = np.argsort(-ratios)[:count]
    ratios = np.maximum(ratios[strongest], _LEAST_SIGNAL)
    mixtures = whiten @ directions[:, strongest]
    signs = np.sign(mixtures[np.abs(mixtures).argmax(0), np.arange(count)])
    return mixtures * signs * (1 - 1 / ratios) / np.sqrt(ratios)


class _Row(NamedTuple):
    channels: Float[np.ndarray, "... channels"]
    since_last: Float[np.ndarray, "..."]
    """Infinite at a unit's first row."""
    age: Float[np.ndarray, "..."]
    scaled_age: Float[np.ndarray, "..."]


@jax.jit
def _summarise(rows: _Row) -> Array:
    """Keep five weighted means: three that forget, the mean so far, and that of the early life."""
    memories = jnp.array([*MEMORIES, jnp.inf, jnp.inf], jnp.float32)

    def step(state: tuple[Array, Array], row: _Row) -> tuple[tuple, Array]:
        means, totals = state
        kept = jnp.where(row.since_last < jnp.inf, jnp.exp(-row.since_last / memories), 0)
        weights = jnp.ones_like(totals).at[-1].set(jnp.exp(-((row.age / _EARLY_LIFE) ** 2)))
        totals = kept * totals + weights
        share = (weights / totals)[:, None]
        means = (1 - share) * means + share * row.channels

        baseline = means[-1]
        level = means[1] - baseline
        slopes = means[:-2] - means[1:-1]
        features: list = [baseline / 2, level, 3 * slopes.ravel(), row.scaled_age[None]]
        return (means, totals), jnp.concatenate(features)

    means = jnp.zeros((len(memories), rows.channels.shape[1]), jnp.float32)
    return jax.lax.scan(step, (means, jnp.zeros_like(memories)), rows)[1]
