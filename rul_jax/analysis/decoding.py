"""From a distribution over RUL to the prediction with the least expected loss."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_BLOCK = 512  # rows whose expected losses stay in cache


@jax.jit
def normal_bins(
    mean: Array, spread: Array, bins: Float[Array, " bins"]
) -> Float[Array, "... bins"]:
    """A normal distribution's mass nearest to each bin, so the end bins take the tails."""
    below = jax.scipy.special.ndtr(
        ((bins[1:] + bins[:-1]) / 2 - mean[..., None]) / spread[..., None]
    )
    return jnp.diff(below, prepend=0.0, append=1.0)


def loss_table(loss: Callable, bins: Float[Array, " bins"]) -> Float[Array, "bins bins"]:
    """The loss of predicting each bin (rows) when each bin (columns) is true."""
    predictions, targets = jnp.meshgrid(bins, bins, indexing="ij")
    return jnp.minimum(loss(predictions.ravel(), targets.ravel()), 1e30).reshape(targets.shape)


@jax.jit
def bayes_decode(
    probabilities: Float[Array, "rows bins"],
    tables: Float[Array, "points bins bins"],
    bins: Float[Array, " bins"],
) -> Float[Array, "points rows"]:
    """The Bayes estimate for every row under every `loss_table`, between evenly spaced bins."""

    def best(table: Array, p: Array) -> Array:
        # A GPU's default precision would drown the small differences between neighbouring bins.
        expected = jnp.matmul(table, p, precision="highest")
        index = jnp.arange(len(bins), dtype=p.dtype)[:, None]
        # Two plain minima vectorise, where argmin does not.
        at = jnp.min(jnp.where(expected == expected.min(0), index, len(bins)), axis=0)
        at = jnp.clip(at, 1, len(bins) - 2).astype(int)
        before, middle, after = jnp.take_along_axis(expected, at + jnp.arange(-1, 2)[:, None], 0)
        # The vertex of the parabola through the best bin and its neighbours.
        offset = (before - after) / jnp.maximum(2 * (before - 2 * middle + after), 1e-30)
        return bins[at] + jnp.clip(offset, -1, 1) * (bins[1] - bins[0])

    rows = probabilities.shape[0]
    count = rows // _BLOCK + 1
    padded = jnp.pad(probabilities, ((0, count * _BLOCK - rows), (0, 0)))
    blocks = padded.reshape(count, _BLOCK, len(bins)).mT
    each = jax.lax.map(lambda p: jax.lax.map(lambda t: best(t, p), tables, batch_size=8), blocks)
    return each.swapaxes(0, 1).reshape(len(tables), padded.shape[0])[:, :rows]
