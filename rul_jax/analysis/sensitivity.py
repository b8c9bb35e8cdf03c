"""How the score and the ranking of models move with constants."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from rul_jax import metrics
from rul_jax._arrays import errors, exact, floats, sum_by_group
from rul_jax.analysis.uncertainty import resample, seed_deviations

_HIGHEST_EXPONENT = 75.0  # float32 ends at exp(88), so a million such terms have a finite sum
_BLOCK = 8192  # errors whose terms stay in cache


def score_surface(
    predictions: ArrayLike, targets: ArrayLike, early_scales: ArrayLike, late_scales: ArrayLike
) -> Float[Array, "early late"]:
    """The summed NASA score at every pair of scales.

    >>> float(score_surface([0, 20], [10, 10], [13], [10])[0, 0])  # doctest: +NUMBER
    2.876
    """
    d = errors(predictions, targets).ravel()
    return _surface(d, floats(early_scales), floats(late_scales))


@jax.jit
def _surface(d: Array, early_scales: Array, late_scales: Array) -> Array:
    # The score is an early sum plus a late sum, and each error is in just one of them. So one
    # exponential per error serves an early and a late scale at once, and the grid is their sums.
    count = max(len(early_scales), len(late_scales))
    early, late = (
        1 / jnp.resize(scales, (count,))[:, None] for scales in (early_scales, late_scales)
    )

    def sums(d: Array) -> Array:
        terms = jnp.exp(d * jnp.where(d < 0, -early, late)) - 1
        return jnp.stack([terms.sum(1, where=d < 0), terms.sum(1, where=~(d < 0))])

    block = min(len(d), _BLOCK)
    early_sum, late_sum = jax.lax.map(
        sums, jnp.pad(d, (0, -len(d) % block)).reshape(-1, block)
    ).sum(0)
    return early_sum[: len(early_scales), None] + late_sum[: len(late_scales)]


def elasticities(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    early_scale: float = 13.0,
    late_scale: float = 10.0,
) -> dict[str, Array]:
    """Percent change in the score per percent change in each scale."""
    scales = {"early_scale": early_scale, "late_scale": late_scale}
    return _elasticities(jnp.asarray(predictions), jnp.asarray(targets), scales)


@jax.jit
def _elasticities(predictions: Array, targets: Array, scales: dict) -> dict[str, Array]:
    def log_score(log_scales: dict[str, Array]) -> Array:
        scales = jax.tree.map(jnp.exp, log_scales)
        return jnp.log(metrics.nasa_score(predictions, targets, **scales))

    return jax.grad(log_score)(jax.tree.map(jnp.log, scales))


def winners(
    predictions: Float[np.ndarray, "models ..."],
    targets: ArrayLike,
    early_scales: ArrayLike,
    late_scales: ArrayLike,
) -> Int[np.ndarray, "early late"]:
    """The index of the model with the lowest score at every pair of scales."""
    surfaces = [score_surface(p, targets, early_scales, late_scales) for p in predictions]
    return np.argmin(surfaces, axis=0)


def scores_by_side(
    errors: Float[np.ndarray, "seeds repeats cases"],
    weights: Float[np.ndarray, " cases"],
    groups: Int[np.ndarray, " cases"],
    scales: tuple[Float[np.ndarray, " scales"], Float[np.ndarray, " scales"]],
) -> Float[np.ndarray, "2 scales seeds groups"]:
    """Each group's part of the mean score, from early and from late errors, at each scale.

    ``scales`` holds the early ones and the late ones. The mean over groups is that over cases.
    """
    count = int(groups.max()) + 1
    with exact():  # so that the order of the cases cannot decide a tie
        totals = np.asarray(_by_side(errors.astype(float), weights, groups, scales, count), float)
    return totals * count / len(groups)


@functools.partial(jax.jit, static_argnames="count")
def _by_side(errors: Array, weights: Array, groups: Array, scales: tuple, count: int) -> Array:
    is_early = errors < 0

    def at(pair: tuple[Array, Array]) -> Array:
        exponent = errors * jnp.where(is_early, -1 / pair[0], 1 / pair[1])
        terms = weights * (jnp.exp(jnp.minimum(exponent, _HIGHEST_EXPONENT)) - 1)
        sides = jnp.stack([terms * is_early, terms * ~is_early]).mean(2)
        return sum_by_group(sides, groups, count)

    return jax.lax.map(at, scales).swapaxes(0, 1)


def win_probabilities(
    by_side: Sequence[Float[np.ndarray, "2 scales seeds units"]], resamples: int = 400
) -> Float[np.ndarray, "models early late"]:
    """The share of resamples of units and seeds in which each model has the lowest score.

    ``by_side`` holds each model's `scores_by_side`. Models that tie share a resample.
    """
    rng = np.random.default_rng(0)
    by_unit = np.array([own.mean(2) for own in by_side])
    by_seed = np.zeros((max(own.shape[2] for own in by_side), *by_unit.shape[:-1]))
    for model, own in enumerate(by_side):
        by_seed[: own.shape[2], model] = seed_deviations(np.moveaxis(own.mean(3), 2, 0))

    models, _, scales, units = by_unit.shape
    wins = np.zeros((models, scales, scales))
    for counts in resample(units, resamples, rng):
        freedom = max(len(by_seed) - 1, 1)
        shocks = rng.normal(size=(len(counts), len(by_seed)))
        shocks /= np.sqrt(rng.chisquare(freedom, (len(counts), 1)) / freedom)  # Student's, by seed
        drawn = np.tensordot(counts / units, by_unit, (1, 3)) + np.tensordot(shocks, by_seed, 1)
        for early, late in drawn.swapaxes(1, 2):
            scores = early[:, :, None] + late[:, None, :]
            lowest = scores.min(0)
            is_lowest = scores <= lowest + 1e-9 * np.abs(lowest)
            wins += is_lowest / is_lowest.sum(0)
    return wins / wins.sum(0)


def sobol_indices(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """First-order and total indices (Sobol, 2001) of each axis of a full factorial grid.

    On a full grid they are exact, with each axis uniform over its own values.

    >>> first, total = sobol_indices(np.array([[0, 1], [2, 3]]))
    >>> first.tolist()
    [0.8, 0.2]
    """
    axes = range(values.ndim)
    first = [values.mean(tuple(a for a in axes if a != axis)).var() for axis in axes]
    total = [values.var(axis).mean() for axis in axes]
    variance = values.var() or np.inf
    return np.array(first) / variance, np.array(total) / variance
