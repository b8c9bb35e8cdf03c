"""The shipped backbones. All take and return batch-first arrays, like any Flax module.

A model carries its own defaults, and a custom one may too. With ``reads_sequences`` it is given
windows, and ``window_weight_decay`` is its weight decay on windows of readings (else 1).
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rul_jax.errors import require
from rul_jax.models.layers import ConvRelu, Dense, GRULayer, LSTMLayer, cubic_swish, lecun

Windows = Float[Array, "batch time channels"]
Features = Float[Array, "batch features"]


class MLP(nn.Module):
    """Dense layers with `cubic_swish`. A window is flattened."""

    hidden: Sequence[int] = (64, 32)
    dropout: float = 0.0
    reads_sequences: ClassVar[bool] = False
    window_weight_decay: ClassVar[float] = 2.0

    @nn.compact
    def __call__(self, x: Float[Array, "batch ..."], train: bool = False) -> Features:
        x = x.reshape(x.shape[0], -1).T
        for width in self.hidden:
            x = Dense(width)(x)
            x = nn.Dropout(self.dropout, deterministic=not train)(cubic_swish(x))
        return x.T


class CNN(nn.Module):
    """Convolutions of width 5 with ReLU; the last of ``hidden`` is a dense layer."""

    hidden: Sequence[int] = (32, 32, 32)
    dropout: float = 0.0
    reads_sequences: ClassVar[bool] = True
    window_weight_decay: ClassVar[float] = 3.0

    @nn.compact
    def __call__(self, x: Windows, train: bool = False) -> Features:
        shortest = 4 * len(self.hidden) - 3
        require(x.shape[1] >= shortest, f"this cnn needs a window of at least {shortest} rows")
        x = x.transpose(1, 2, 0)
        for width in self.hidden[:-1]:
            x = ConvRelu(width)(x)
        x = nn.Dropout(self.dropout, deterministic=not train)(x.reshape(-1, x.shape[-1]))
        return nn.relu(Dense(self.hidden[-1])(x)).T


class LSTM(nn.Module):
    """Stacked LSTM layers (Hochreiter and Schmidhuber, 1997), read at the last row."""

    hidden: Sequence[int] = (32,)
    dropout: float = 0.0
    reads_sequences: ClassVar[bool] = True
    layer = LSTMLayer  # type: type[LSTMLayer | GRULayer]

    @nn.compact
    def __call__(self, x: Windows, train: bool = False) -> Features:
        x = x.transpose(1, 2, 0)
        for width in self.hidden:
            last, x = self.layer(width)(x)
        return nn.Dropout(self.dropout, deterministic=not train)(last).T


class GRU(LSTM):
    """Stacked GRU layers (Cho et al., 2014), read at the last row."""

    layer = GRULayer


class Attention(nn.Module):
    """A linear embedding with learned positions, then one post-norm Transformer encoder block.

    ``hidden`` is the model width and the feed-forward width. The block is read at the last row,
    so only that row has a query. From Vaswani et al. (2017).
    """

    hidden: Sequence[int] = (32, 64)
    dropout: float = 0.0
    heads: int = 2
    reads_sequences: ClassVar[bool] = True

    @nn.compact
    def __call__(self, x: Windows, train: bool = False) -> Features:
        require(
            len(self.hidden) == 2 and self.hidden[0] % self.heads == 0,
            f"attention takes two hidden widths, the first a multiple of {self.heads}",
        )
        width, wide = self.hidden
        x = x.transpose(1, 2, 0)
        time, channels, batch = x.shape
        embed = self.param("embed", lecun, (width, channels))
        position = self.param("position", nn.initializers.normal(0.5), (time, width))
        key, value = (
            self.param(name, lecun, (width, width)).reshape(self.heads, -1, width)
            for name in ("key", "value")
        )
        last = embed @ x[-1] + position[-1, :, None]

        # With one query, every linear map moves to the query's side of the sum over time, and no
        # row is ever embedded. Key and value biases would cancel or merge, so there are none.
        query = Dense(width, name="query")(last).reshape(self.heads, -1, batch)
        probe = key.mT @ query / jnp.sqrt(key.shape[1])
        logits = ((embed.T @ probe)[:, None] * x).sum(2) + position @ probe
        weights = nn.softmax(logits, axis=1)
        pooled = embed @ (weights[:, :, None] * x).sum(1) + position.T @ weights
        attended = Dense(width, name="out")((value @ pooled).reshape(width, batch))

        drop = nn.Dropout(self.dropout, deterministic=not train)
        h = nn.LayerNorm(reduction_axes=0, feature_axes=0)(last + drop(attended))
        fed = Dense(width, name="down")(nn.relu(Dense(wide, name="up")(h)))
        return nn.LayerNorm(reduction_axes=0, feature_axes=0)(h + drop(fed)).T


NETWORKS: dict[str, Any] = {
    "mlp": MLP,
    "cnn": CNN,
    "lstm": LSTM,
    "gru": GRU,
    "attention": Attention,
}
