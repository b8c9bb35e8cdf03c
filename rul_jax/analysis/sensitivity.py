"""How the score and the ranking of models move with constants."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from rul_jax import metrics
from rul_jax._arrays import errors, floats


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

    block = min(len(d), 8192)  # its terms stay in cache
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

    def log_score(log_scales: dict[str, Array]) -> Array:
        scales = jax.tree.map(jnp.exp, log_scales)
        return jnp.log(metrics.nasa_score(predictions, targets, **scales))

    scales = {"early_scale": jnp.log(early_scale), "late_scale": jnp.log(late_scale)}
    return jax.jit(jax.grad(log_score))(scales)


def winners(
    predictions: Float[np.ndarray, "models ..."],
    targets: ArrayLike,
    early_scales: ArrayLike,
    late_scales: ArrayLike,
) -> Int[np.ndarray, "early late"]:
    """The index of the model with the lowest score at every pair of scales."""
    surfaces = [score_surface(p, targets, early_scales, late_scales) for p in predictions]
    return np.argmin(surfaces, axis=0)


def sobol_indices(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """First-order and total Sobol indices of each axis of a full factorial grid.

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
