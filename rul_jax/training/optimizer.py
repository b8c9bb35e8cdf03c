"""The default optimiser."""

import jax.numpy as jnp
import optax
from jax import Array

from rul_jax._arrays import Scalar


def adamw(
    *, steps: int, learning_rate: Scalar = 3e-3, weight_decay: Scalar = 0.3
) -> optax.GradientTransformation:
    """AdamW on clipped gradients, rising to ``learning_rate`` over 30% of the steps, then to 0."""

    def schedule(step: Array) -> Array:
        phase = jnp.interp((step + 0.5) / steps, jnp.array([0.0, 0.3, 1.0]), jnp.array([0.1, 1, 2]))
        return learning_rate * jnp.sin(jnp.pi / 2 * phase) ** 2

    return optax.chain(
        optax.clip_by_global_norm(1.0),
        # eps_root keeps derivatives through training finite where a gradient is exactly zero.
        optax.adamw(schedule, weight_decay=weight_decay, eps_root=1e-16),
    )
