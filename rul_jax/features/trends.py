"""Each sensor's own recent past, for trees to split on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rul_jax._arrays import on_host
from rul_jax.fleet import Fleet
from rul_jax.fleet.scaling import fill_forward

_MEMORIES = (0.05, 0.2, 0.6)  # as shares of the time scale
_ROWS_AS_NEW = 10
_EXTRAPOLATED = 3
_BLOCK = 8192


class Gauges(NamedTuple):
    """What is learned about each column from the training units."""

    columns: Int[np.ndarray, " columns"]
    centre: Float[np.ndarray, " columns"]
    spread: Float[np.ndarray, " columns"]
    at_failure: Float[np.ndarray, " columns"]
    """The usual level, compressed, near the end of life."""
    wearing: Int[np.ndarray, " few"]
    """The columns whose straight line to that level foretells failure best."""


def fit_gauges(fleet: Fleet, columns: np.ndarray, rows: np.ndarray, time_scale: float) -> Gauges:
    """Measure some columns on a sample of ``rows``."""
    readings = np.ma.masked_invalid(fleet.readings[rows][:, columns].astype(float))
    centre = np.ma.median(readings, axis=0).filled(0)
    # A count of errors is mostly 0, so its spread is that of the readings that are not.
    spread = 1.5 * np.ma.median(np.ma.masked_equal(np.abs(readings - centre), 0), axis=0).filled(1)
    gauges = Gauges(columns, centre, spread, 0 * centre, np.zeros(0, int))

    levels, failed = _levels(gauges, fleet), fleet.per_row(~fleet.censored)
    near_end = failed & (
        fleet.rul <= np.quantile(fleet.left[~fleet.censored], 0.3) + time_scale / 50
    )
    at_failure = np.median(levels[near_end], axis=0)
    new = levels[fleet.per_row(fleet.first)[rows]]
    guesses = _time_to(at_failure, levels[rows], new, fleet.age[rows, None] / time_scale)
    labels = np.minimum(fleet.rul[rows] / time_scale, 1)
    guesses = guesses.clip(0, 1.5) - guesses.clip(0, 1.5).mean(0)
    merit = (labels - labels.mean()) @ guesses / (np.linalg.norm(guesses, axis=0) + 1e-9)
    return gauges._replace(at_failure=at_failure, wearing=np.argsort(-merit)[:_EXTRAPOLATED])


def _levels(gauges: Gauges, fleet: Fleet) -> Float[np.ndarray, "rows columns"]:
    """Readings that are linear in their bulk and logarithmic beyond it, with gaps filled."""
    scaled = (fleet.readings[:, gauges.columns] - gauges.centre) / (3 * gauges.spread)
    levels = 3 * np.arcsinh(scaled.astype(np.float32))
    fill_forward(levels, fleet.per_row(fleet.first))
    return levels


def _time_to(level: Any, now: Any, new: Any, age: Any) -> Any:
    """When a straight line from the first reading through the present one reaches a level."""
    xp, way = now.__array_namespace__(), level - new  # NumPy to fit, and JAX to apply
    share = xp.clip((now - new) * way / (way**2 + 1e-12), 0.01, 1.5)
    return xp.where(age > 0, xp.clip(age * (1 - share) / share, -0.5, 3), 3)


class _Row(NamedTuple):
    levels: Float[Any, "... columns"]
    since_last: Float[Any, "..."]
    """Infinite at a unit's first row."""
    is_new: Bool[Any, "..."]
    age: Float[Any, "..."]
    true_age: Float[Any, "..."]


class _Memory(NamedTuple):
    means: Float[Any, "memories+1 columns"]
    """Three that forget, and that of the first rows."""
    totals: Float[Any, " memories+1"]
    first: Float[Any, " columns"]


def trends(gauges: Gauges, fleet: Fleet, time_scale: float) -> Iterator[Float[Array, "block _"]]:
    """Every row's features, in blocks of one size. The age and the latest readings come first.

    Then come three exponential means, their differences, the change since new, and a few times
    to failure by extrapolation.
    """
    rows = _Row(
        levels=_levels(gauges, fleet),
        since_last=np.where(fleet.age > 0, np.diff(fleet.age, prepend=0), np.inf) / time_scale,
        is_new=np.arange(fleet.size) - fleet.per_row(fleet.first) < _ROWS_AS_NEW,
        age=fleet.age / time_scale,
        true_age=fleet.true_age / time_scale,
    )
    means = np.zeros((len(_MEMORIES) + 1, len(gauges.columns)), np.float32)
    memory = _Memory(means, means[:, 0], means[0])
    size = _BLOCK if fleet.size > _BLOCK // 8 else _BLOCK // 8
    for start in range(0, fleet.size, size):
        places = np.minimum(np.arange(start, start + size), fleet.size - 1)
        block = _Row(*(values[places].astype(np.float32) for values in rows))
        with on_host():  # a long scan of tiny steps
            memory, features = _scan(
                gauges.at_failure.astype(np.float32), gauges.wearing, memory, block
            )
        yield features


@jax.jit
def _scan(at_failure: Array, wearing: Array, memory: _Memory, rows: _Row) -> tuple[_Memory, Array]:
    memories = jnp.array([*_MEMORIES, jnp.inf], jnp.float32)

    def step(before: _Memory, row: _Row) -> tuple[_Memory, _Memory]:
        goes_on = row.since_last < jnp.inf
        weights = jnp.ones_like(before.totals).at[-1].set(row.is_new)
        totals = (
            jnp.where(goes_on, jnp.exp(-row.since_last / memories), 0) * before.totals + weights
        )
        means = before.means + (weights / totals)[:, None] * (row.levels - before.means)
        now = _Memory(means, totals, jnp.where(goes_on, before.first, row.levels))
        return now, now

    memory, each = jax.lax.scan(step, memory, rows)
    *recent, as_new = each.means.swapaxes(0, 1)
    times = _time_to(at_failure, recent[0], each.first, rows.age[:, None])[:, wearing]
    slopes = [recent[0] - recent[1], recent[1] - recent[2]]
    parts = [rows.true_age[:, None], rows.levels, *recent, *slopes, rows.levels - as_new, times]
    return memory, jnp.hstack(parts)
