"""Metrics, as pure functions. Each takes ``(predictions, targets)`` and reduces them to one number.

The trajectory metrics of Saxena et al. (2010) take one unit's rows in time order; ``vmap`` them
over units.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rul_jax._arrays import Scalar, errors, floats, require_same_shape


def rmse(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """Root mean squared error."""
    return jnp.sqrt(jnp.mean(errors(predictions, targets) ** 2))


def mae(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """Mean absolute error."""
    return jnp.mean(jnp.abs(errors(predictions, targets)))


def bias(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """Mean error; positive is late."""
    return jnp.mean(errors(predictions, targets))


def late_share(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """Share of predictions above their target. An exact one, as at the cap, is not counted."""
    return jnp.mean(jnp.heaviside(errors(predictions, targets), 0))


def nasa_terms(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    early_scale: Scalar = 13.0,
    late_scale: Scalar = 10.0,
) -> Array:
    """Each prediction's part of NASA's score: exact, never clipped."""
    d = errors(predictions, targets)
    return jnp.expm1(d / jnp.where(d < 0, -early_scale, late_scale))


def nasa_score(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    early_scale: Scalar = 13.0,
    late_scale: Scalar = 10.0,
) -> Array:
    """NASA's score (PHM 2008), summed over predictions. Lower is better.

    >>> float(nasa_score(jnp.array([90, 110]), jnp.array([100, 100])))  # doctest: +NUMBER
    2.876
    """
    return nasa_terms(predictions, targets, early_scale=early_scale, late_scale=late_scale).sum()


def mean_nasa_score(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    early_scale: Scalar = 13.0,
    late_scale: Scalar = 10.0,
) -> Array:
    """NASA's score per prediction, which compares across fleets of different sizes."""
    return nasa_terms(predictions, targets, early_scale=early_scale, late_scale=late_scale).mean()


def phm2012_score(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """Mean accuracy in (0, 1], which halves with each 5% late or 20% early. Higher is better.

    The percentage is undefined at a target of 0; such a row earns 1 if exact and 0 otherwise.
    """
    d = errors(predictions, targets)
    percent = 100 * d / jnp.where(d == 0, 1, floats(targets))
    return jnp.mean(0.5 ** (percent / jnp.where(d < 0, -20, 5)))


def phm2021_score(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """``(RMSE + mean(exp(|d| / scale) - 1)) / 2`` with NASA's scales. Lower is better."""
    return (rmse(predictions, targets) + mean_nasa_score(predictions, targets)) / 2


def _trajectory(predictions: ArrayLike, targets: ArrayLike) -> tuple[Array, Array]:
    """One unit's errors and its true RUL."""
    d = errors(predictions, targets)
    if d.ndim != 1:
        raise ValueError(f"a trajectory metric takes one unit's rows, not shape {d.shape}")
    return d, floats(targets)


def prognostic_horizon(
    predictions: ArrayLike, targets: ArrayLike, *, band: Scalar, first_entry: bool = False
) -> Array:
    """The true RUL from which every later error stays within ``band``; 0 if the last does not.

    With ``first_entry`` it is the true RUL at which an error is first within the band, whatever
    follows. That is the variant which progpy reports.

    >>> errors, rul = jnp.array([1, 9, 1, 1]), jnp.array([30, 20, 10, 0])
    >>> [int(prognostic_horizon(rul + errors, rul, band=2, first_entry=x)) for x in (False, True)]
    [10, 30]
    """
    d, targets = _trajectory(predictions, targets)
    outside = jnp.abs(d) > band
    stays_inside = jnp.cumsum(outside[::-1])[::-1] == 0
    horizon = jnp.max(targets, where=~outside if first_entry else stays_inside, initial=0)
    return jnp.where(jnp.isnan(d).any(), jnp.nan, horizon)


def relative_accuracy(predictions: ArrayLike, targets: ArrayLike, *, at: Scalar = 0.5) -> Array:
    """``1 - |d| / target`` at the share ``at`` (lambda) of the way from first row to failure."""
    d, targets = _trajectory(predictions, targets)
    row = jnp.argmin(jnp.where(targets > 0, jnp.abs(targets - (1 - at) * targets[0]), jnp.inf))
    return 1 - jnp.abs(d[row]) / targets[row]


def alpha_lambda(
    predictions: ArrayLike, targets: ArrayLike, *, alpha: Scalar = 0.2, at: Scalar = 0.5
) -> Array:
    """Whether the prediction at ``at`` (lambda) lies within ``alpha`` of the true RUL."""
    return relative_accuracy(predictions, targets, at=at) >= 1 - alpha


def convergence(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """Distance from the first row to the centroid of the area under ``|d|``. Lower is faster."""
    d, targets = _trajectory(predictions, targets)
    height, time = jnp.abs(d[:-1]), targets[0] - targets
    area = height * jnp.diff(time)
    moments = jnp.array([area @ (time[1:] + time[:-1]), area @ height]) / 2
    return jnp.linalg.norm(moments) / jnp.where(area.sum() > 0, area.sum(), 1)


def macro_f1(predictions: ArrayLike, targets: ArrayLike, *, classes: int) -> Array:
    """Mean F1 over the integer classes that occur in either argument; NaN if one is no class."""
    predicted, true = (floats(x)[..., None] == jnp.arange(classes) for x in (predictions, targets))
    require_same_shape(predicted[..., 0], true[..., 0])
    hits, seen = (x.reshape(-1, classes).sum(0) for x in (predicted & true, 1 * predicted + true))
    f1 = jnp.mean(2 * hits / jnp.maximum(seen, 1), where=seen > 0)
    return jnp.where((predicted.any(-1) & true.any(-1)).all(), f1, jnp.nan)
