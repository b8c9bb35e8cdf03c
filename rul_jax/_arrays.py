"""How losses and metrics take their inputs, and where small exact work runs."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

Scalar = float | Array
"""A constant, which may be traced."""


def floats(values: ArrayLike) -> Array:
    """At least float32, so that integer labels cannot wrap nor half precision overflow."""
    if not isinstance(values, Array):  # JAX would first cut 64-bit integers down to 32
        values = jnp.asarray(values, float)
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def errors(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """``prediction - target``, refusing the silent broadcast of ``(N, 1)`` against ``(N,)``."""
    p, t = floats(predictions), floats(targets)
    require_same_shape(p, t)
    if any(isinstance(leaf, Array) for leaf in jax.tree.leaves((predictions, targets))):
        return p - t
    # Subtracting before the rounding to float32 keeps the small errors of large labels.
    return floats(np.asarray(predictions, float) - np.asarray(targets, float))


def require_same_shape(predictions: Array, targets: Array) -> None:
    """Raise `ValueError` unless the shapes are equal."""
    if predictions.shape != targets.shape:
        raise ValueError(
            f"predictions have shape {predictions.shape} but targets have shape {targets.shape}"
        )


def sum_by_group(values: Array, groups: Array, count: int) -> Array:
    """Add up the last axis within each of ``count`` groups."""
    return jax.ops.segment_sum(values.T, groups, count).T


def on_host() -> contextlib.AbstractContextManager:
    """Compute on the CPU within a block, unless ``JAX_PLATFORMS`` has left JAX without one."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:
        return contextlib.nullcontext()


@contextlib.contextmanager
def exact() -> Iterator[None]:
    """Float64 `on_host`, for this thread and block only. In float32 the score can overflow."""
    with jax.enable_x64(True), on_host():
        yield
