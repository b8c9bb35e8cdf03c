"""GABA: weigh tasks in inverse proportion to their gradient norms on a shared backbone.

>>> state = init(tasks=2)
>>> weights, state = update(jnp.array([3.0, 1.0]), state, smoothing=0.0, warmup=0)
>>> weights.round(2).tolist()
[0.25, 0.75]
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rul_jax.constants import NonNegative, Share


class GabaState(NamedTuple):
    """The controller's memory."""

    step: Int[Array, ""]
    average: Float[Array, " tasks"]


def init(tasks: int) -> GabaState:
    """Start from equal weights."""
    return GabaState(jnp.zeros((), int), jnp.ones(tasks) / tasks)


def update(
    norms: Float[Array, " tasks"],
    state: GabaState,
    *,
    smoothing: Share = 0.99,
    floor: Share = 0.05,
    warmup: NonNegative = 100,
) -> tuple[Float[Array, " tasks"], GabaState]:
    """This step's task weights, which sum to 1 and carry no gradient, and the next state.

    The moving average holds still during the warm-up. The floor applies to the weights handed
    out, not to the average.
    """
    chex.assert_equal_shape([norms, state.average])
    norms = jnp.clip(jax.lax.stop_gradient(norms), 1e-30, 1e30)
    inverse = norms.min() / norms
    moved = smoothing * state.average + (1 - smoothing) * inverse / inverse.sum()
    average = jnp.where(state.step < warmup, state.average, moved)
    weights = jnp.maximum(average, floor)
    return jax.lax.stop_gradient(weights / weights.sum()), GabaState(state.step + 1, average)
