"""Asymmetric losses for remaining useful life.

Each function takes ``(predictions, targets, *, constants)`` and returns one value per sample.
The error is ``d = prediction - target``: negative is early, positive is late. Every constant may
be a traced array, so ``jit``, ``grad`` and ``vmap`` work over constants too. A constant's
annotation gives its limits, and `sweeps` gives the grid that a sweep tries by default.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rul_jax._arrays import Scalar, errors, floats
from rul_jax.constants import (
    EarlyScale,
    LateScale,
    NonNegative,
    Positive,
    Quantile,
    Share,
    Time,
    sweeps,
)

# Past this exponent the squared gradient, which Adam keeps, heads for float32 overflow.
_MAX_EXPONENT = 15.0
_FAR = 1e20  # beyond any error

ASYMMETRY = {"symmetric": 1.0, "mild": 1.3, "strong": 2.0}
"""Named values of ``alpha_late`` for `asymmetric_mse`."""

_EARLY_SCALES = (8, 9.5, 11, 13, 15, 18, 22, 30)
_LATE_SCALES = (6, 7, 8.5, 10, 12, 15, 19, 25)
_ALPHAS = (0.7, 1, 1.3, 1.6, 2, 3, 5, 8)


@jax.custom_jvp
def _exp_then_tangent(x: Array, knee: Scalar) -> Array:
    """``exp(x) - 1`` up to ``knee``, and its tangent from there on."""
    inside = jnp.minimum(x, knee)
    curve = jnp.expm1(inside)
    return jnp.where(x <= knee, curve, curve + (curve + 1) * (x - inside))


@_exp_then_tangent.defjvp
def _exp_then_tangent_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # With an exponential of its own the slope fuses into one pass, and nothing is stored for it.
    (x, knee), (dx, d_knee) = primals, tangents
    inside = jnp.minimum(x, knee)
    return _exp_then_tangent(x, knee), jnp.exp(inside) * (dx + (x - inside) * d_knee)


@jax.jit
def _nasa(d: Array, early_scale: Scalar, late_scale: Scalar, beyond: Scalar) -> Array:
    # Select the scale before exponentiating: `where` would pass on the other branch's NaN gradient.
    rate = jnp.where(d < 0, -1 / early_scale, 1 / late_scale)
    finite = jnp.minimum(beyond, _FAR)  # an infinite factor would turn a zero gradient into NaN
    return _exp_then_tangent(d * rate, jnp.minimum(finite * jnp.abs(rate), _MAX_EXPONENT))


def mse(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """Squared error ``d**2``, the symmetric baseline."""
    return errors(predictions, targets) ** 2


@sweeps(early_scale=_EARLY_SCALES, late_scale=_LATE_SCALES)
def nasa(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    early_scale: EarlyScale = 13.0,
    late_scale: LateScale = 10.0,
    linear_beyond: Time = 50.0,
) -> Array:
    """NASA's score as a loss: ``exp(-d/early_scale) - 1`` early, ``exp(d/late_scale) - 1`` late.

    It goes on along its tangent past an error of ``linear_beyond``, or sooner where the exponent
    would pass 15, so the gradient is always finite and never zero. From Saxena et al. (2008).

    >>> nasa(jnp.array([90, 110]), jnp.array([100, 100])).round(3).tolist()  # doctest: +NUMBER
    [1.158, 1.718]
    """
    return _nasa(errors(predictions, targets), early_scale, late_scale, linear_beyond)


@sweeps(early_scale=_EARLY_SCALES, late_scale=_LATE_SCALES)
def nasa_clipped(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    early_scale: EarlyScale = 13.0,
    late_scale: LateScale = 10.0,
    clip_error: Time = 50.0,
) -> Array:
    """The textbook form: NASA's exponential of the clipped error. No gradient past the clip."""
    d = jnp.clip(errors(predictions, targets), -clip_error, clip_error)
    return jnp.expm1(d / jnp.where(d < 0, -early_scale, late_scale))


@sweeps(alpha_late=_ALPHAS)
def asymmetric_mse(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    alpha_early: Positive = 1.0,
    alpha_late: Positive = ASYMMETRY["mild"],
) -> Array:
    """``alpha * d**2``: the asymmetric least squares of Newey and Powell (1987).

    Its minimiser is the ``alpha_early / (alpha_early + alpha_late)`` expectile.

    >>> asymmetric_mse(jnp.array([8, 12]), jnp.array([10, 10]), alpha_late=2).tolist()
    [4.0, 8.0]
    """
    d = errors(predictions, targets)
    return jnp.where(d < 0, alpha_early, alpha_late) * d**2


@sweeps(late_penalty=(0.1, 0.3, 0.6, 1, 1.5, 2, 4, 7))
def hybrid(predictions: ArrayLike, targets: ArrayLike, *, late_penalty: NonNegative = 1.0) -> Array:
    """``d**2 + late_penalty * max(d, 0)**2``."""
    return asymmetric_mse(predictions, targets, alpha_late=1 + late_penalty)


def failure_weights(
    targets: ArrayLike,
    *,
    max_rul: Time = 125.0,
    w_min: NonNegative = 1.0,
    w_max: Positive = 2.0,
) -> Array:
    """Weights that rise in a line from ``w_min`` at ``max_rul`` to ``w_max`` at failure."""
    return w_min + (w_max - w_min) * jnp.clip(1 - floats(targets) / max_rul, 0, 1)


@sweeps(alpha_late=_ALPHAS)
def weighted_asymmetric_mse(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    max_rul: Time = 125.0,
    w_min: NonNegative = 1.0,
    w_max: Positive = 2.0,
    alpha_early: Positive = 1.0,
    alpha_late: Positive = ASYMMETRY["mild"],
) -> Array:
    """``w / mean(w) * alpha * d**2``, with ``w`` from `failure_weights`."""
    w = failure_weights(targets, max_rul=max_rul, w_min=w_min, w_max=w_max)
    loss = asymmetric_mse(predictions, targets, alpha_early=alpha_early, alpha_late=alpha_late)
    return w / w.mean() * loss


@sweeps(weight=(0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1))
def blend(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    weight: Share = 0.5,
    early_scale: EarlyScale = 13.0,
    late_scale: LateScale = 10.0,
    linear_beyond: Time = 50.0,
) -> Array:
    """``(1 - weight) * (e - 1) * d**2 / (early_scale * late_scale) + weight * nasa``.

    The factor makes the two terms about equal at an error of one scale.
    """
    d = errors(predictions, targets)
    squared = (jnp.e - 1) * d**2 / (early_scale * late_scale)
    return (1 - weight) * squared + weight * _nasa(d, early_scale, late_scale, linear_beyond)


@sweeps(quantile=(0.1, 0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6))
def pinball(predictions: ArrayLike, targets: ArrayLike, *, quantile: Quantile = 0.4) -> Array:
    """``quantile * |d|`` early, ``(1 - quantile) * d`` late. Its minimiser is that quantile.

    It is the check loss of quantile regression (Koenker and Bassett, 1978).

    >>> pinball(jnp.array([6, 14]), jnp.array([10, 10]), quantile=0.25).tolist()
    [1.0, 3.0]
    """
    d = errors(predictions, targets)
    return d * jnp.where(d < 0, -quantile, 1 - quantile)


@sweeps(late_scale=(5, 7, 10, 15, 25, 40, 70, 120))
def linex(predictions: ArrayLike, targets: ArrayLike, *, late_scale: LateScale = 10.0) -> Array:
    """``exp(x) - x - 1`` with ``x = d / late_scale``: linear early, exponential late.

    From Varian (1975). Like `nasa`, it follows its tangent once the exponent passes 15.
    """
    x = errors(predictions, targets) / late_scale
    return _exp_then_tangent(x, _MAX_EXPONENT) - x


@sweeps(alpha_late=_ALPHAS)
def asymmetric_huber(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    delta: Time = 10.0,
    alpha_early: Positive = 1.0,
    alpha_late: Positive = ASYMMETRY["mild"],
) -> Array:
    """``alpha`` times the loss of Huber (1964): ``d**2 / 2`` within ``delta``, then linear."""
    d = errors(predictions, targets)
    inside = jnp.clip(d, -delta, delta)
    return jnp.where(d < 0, alpha_early, alpha_late) * inside * (d - inside / 2)


def focal(logits: ArrayLike, labels: ArrayLike, *, gamma: NonNegative = 2.0) -> Array:
    """``-(1 - p)**gamma * log p``, where ``p`` is the softmax probability of the integer label.

    ``gamma=0`` is cross-entropy, and a label that is no class gives NaN. From Lin et al. (2017).

    >>> float(focal(jnp.zeros(2), 1))  # doctest: +NUMBER
    0.1733
    """
    logits, labels = floats(logits), jnp.asarray(labels)
    if logits.shape[:-1] != labels.shape:
        raise ValueError(f"logits {logits.shape} need one more axis than labels {labels.shape}")
    chosen = labels[..., None] == jnp.arange(logits.shape[-1])
    log_p = jnp.sum(jax.nn.log_softmax(logits), axis=-1, where=chosen)
    # The floor keeps the gradient finite at p = 1 when gamma < 1.
    loss = -(jnp.maximum(-jnp.expm1(log_p), 1e-12) ** gamma) * log_p
    return jnp.where(chosen.any(-1), loss, jnp.nan)


LOSSES: dict[str, Callable] = {
    loss.__name__: loss
    for loss in (
        mse,
        nasa,
        nasa_clipped,
        asymmetric_mse,
        hybrid,
        weighted_asymmetric_mse,
        blend,
        pinball,
        linex,
        asymmetric_huber,
    )
}
"""The RUL losses that a sweep knows by name."""
