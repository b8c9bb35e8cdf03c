"""The default optimiser."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rul_jax._arrays import Scalar
from rul_jax.constants import NonNegative, Positive

LEARNING_RATE = 3e-3


def adamw(
    *, steps: int, learning_rate: Positive = LEARNING_RATE, weight_decay: NonNegative = 0.3
) -> optax.GradientTransformation:
    """AdamW (Loshchilov and Hutter, 2019) after `scale_by_ema_norm`, under `one_cycle`."""
    schedule = one_cycle(steps, learning_rate)
    # eps_root keeps derivatives through training finite where a gradient is exactly zero.
    return optax.chain(
        scale_by_ema_norm(), optax.adamw(schedule, weight_decay=weight_decay, eps_root=1e-16)
    )


def one_cycle(steps: int, peak: Scalar) -> optax.Schedule:
    """The one-cycle policy (Smith, 2018): up to ``peak`` in 30% of the steps, then down to 0."""

    def schedule(step: Any) -> Array:
        progress = (step + 0.5) / steps
        phase = jnp.where(progress < 0.3, 0.1 + 3 * progress, 1 + (progress - 0.3) / 0.7)
        return peak * jnp.sin(jnp.pi / 2 * phase) ** 2

    return schedule


def scale_by_ema_norm(memory: float = 0.98) -> optax.GradientTransformation:
    """Divide each gradient by the exponential moving average of the norms before it.

    The first gradients are huge, and Adam would remember them and crawl. Clipping cures that too,
    but it mutes the rare batch with a very late error, and so changes what is minimised. Here a
    batch has no say in its own scale, so each keeps its full weight.
    """

    def update(grads: optax.Updates, usual: Any, params: Any = None) -> tuple[optax.Updates, Any]:
        norm = optax.tree.norm(grads)
        usual = jnp.where(usual > 0, usual, norm)
        scale = 1 / jnp.maximum(usual, 1e-30)
        return jax.tree.map(lambda g: scale * g, grads), memory * usual + (1 - memory) * norm

    return optax.GradientTransformation(lambda params: jnp.zeros(()), update)
