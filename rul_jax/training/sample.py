"""A few weighted rows that stand for all training rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rul_jax import losses
from rul_jax.training.heads import Constants
from rul_jax.training.network import Weights, raw_outputs, rul_losses
from rul_jax.training.recipe import Recipe
from rul_jax.training.rows import Rows


class Sample(NamedTuple):
    """Weighted rows that stand for all training rows."""

    rows: Int[Array, " sample"]
    weights: Float[Array, " sample"]
    error: Float[Array, ""]
    """A typical error, in the units of the network's output."""


def sample_rows(
    recipe: Recipe, weights: Weights, constants: Constants, data: Rows, count: int
) -> Sample:
    """Thin the training rows to ``count``, keeping every row that the model gets badly wrong."""
    outputs = raw_outputs(recipe, weights, data, data.pool)[0]
    sample = sample_pool(recipe, outputs, constants, data, count)
    return sample._replace(rows=data.pool[sample.rows])


def sample_pool(
    recipe: Recipe, outputs: Float[Array, "pool size"], constants: Constants, data: Rows, count: int
) -> Sample:
    """`sample_rows` from a model's outputs on the pool. Its ``rows`` are places in the pool.

    This is importance sampling: half of the draws are spread evenly, and half in proportion to the
    squared error. The weights are those of Horvitz and Thompson (1952), so a weighted sum is
    unbiased for any loss's mean over all rows.
    """
    on_mse, plain = recipe.with_loss(losses.mse), Constants(constants.cap)
    squared = rul_losses(on_mse, plain, outputs, data.labels(data.pool))
    is_real = jnp.arange(len(data.pool)) < data.size
    mean_squared = squared.mean(where=is_real) + 1e-30
    importance = jax.lax.stop_gradient(jnp.where(is_real, 1 + squared / mean_squared, 0))
    expected = count * importance / importance.sum()

    drawn = jnp.searchsorted(jnp.cumsum(expected), jnp.arange(count) + 0.5)
    drawn = jnp.minimum(drawn, data.size - 1)
    # A row that was sure to be drawn counts exactly once, however often it came up.
    times = jnp.bincount(drawn, length=len(expected))
    stands_for = 1 / jnp.where(expected >= 1, times, expected)[drawn]
    at_zero, at_one = recipe.head.rul(jnp.arange(2.0), constants.cap)
    return Sample(drawn, stands_for / data.size, jnp.sqrt(mean_squared) / (at_one - at_zero))
