"""The data that one member trains on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rul_jax._windows import window_rows


class Labels(NamedTuple):
    """Some rows' uncapped RUL, and whether it is only a lower bound."""

    rul: Float[Array, " batch"]
    censored: Bool[Array, " batch"]


class Rows(NamedTuple):
    """A fleet's features and labels under one fold's scaler, and which rows to train on."""

    features: Float[Array, "rows ..."]
    first: Int[Array, " rows"]
    """The first row of each row's unit."""
    rul: Float[Array, " rows"]
    censored: Bool[Array, " rows"]
    pool: Int[Array, " pool"]
    """The first ``size`` entries are the training rows; padding gives all folds one shape."""
    size: Int[Array, ""]
    has_trees: Any = np.False_
    """Whether the features hold a forest's prediction, which the network should only refine."""

    def draw(self, key: PRNGKeyArray, count: int) -> Int[Array, " batch"]:
        """Training rows at random, with replacement."""
        # A random fraction of 32 bits times the size. A float32 could not reach every row.
        fractions = jax.random.bits(key, (count,), jnp.uint32)
        return self.pool[jax.lax.mulhi(fractions, jnp.asarray(self.size, jnp.uint32))]

    def inputs(self, rows: Int[Array, " batch"], window: int | None) -> Array:
        """The rows' features, or the windows that end at them, padded with the unit's first row."""
        if window is not None:
            rows = window_rows(rows, jnp.asarray(self.first), window)
        return jnp.asarray(self.features)[rows]

    def labels(self, rows: Int[Array, " batch"]) -> Labels:
        """The rows' labels."""
        return Labels(self.rul[rows], self.censored[rows])
