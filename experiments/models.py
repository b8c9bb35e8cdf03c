"""Models as a user would write them."""

import flax.linen as nn
import jax


class StockConv(nn.Module):
    """The shipped ``cnn``, as a user would write it."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(2):
            x = nn.relu(nn.Conv(32, 5, padding="VALID")(x))
        return nn.relu(nn.Dense(32)(x.reshape(len(x), -1)))


class OneNumber(nn.Module):
    """A user's model that has no features to put heads on."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.Dense(1)(nn.gelu(nn.Dense(32)(nn.gelu(nn.Dense(64)(x)))))
