"""How losses and metrics take their inputs."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Scalar = float | Array
"""A constant, which may be traced."""


def floats(values: ArrayLike) -> Array:
    """At least float32, so that unsigned labels cannot wrap nor half precision overflow."""
    values = jnp.asarray(values)
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def errors(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """``prediction - target``, refusing the silent broadcast of ``(N, 1)`` against ``(N,)``."""
    predictions, targets = floats(predictions), floats(targets)
    if predictions.shape != targets.shape:
        raise ValueError(
            f"predictions have shape {predictions.shape} but targets have shape {targets.shape}"
        )
    return predictions - targets
