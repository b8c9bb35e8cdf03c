"""What a network's last layer means: one RUL, or a distribution over RUL."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from rul_jax import losses
from rul_jax.training.constants import Constants, call

Outputs = Float[Array, "batch size"]
PerRow = Float[Array, " batch"]


@dataclass(frozen=True)
class PointHead:
    """Predicts RUL. ``constants["loss"]`` indexes ``losses``, so they share one compilation."""

    losses: tuple[Callable, ...] = (losses.nasa,)
    size: ClassVar[int] = 1

    def read(self, outputs: Outputs, constants: Constants) -> Outputs:
        """RUL before it is clipped to the cap. An untrained network starts at a typical label."""
        return constants["cap"] * (0.64 + 0.32 * outputs)

    def loss(
        self, outputs: Outputs, rul: PerRow, censored: Bool[Array, " batch"], constants: Constants
    ) -> PerRow:
        """The chosen loss against capped labels."""
        predictions = self.read(outputs, constants)[:, 0]
        targets = jnp.minimum(rul, constants["cap"])
        # A capped or censored label says only "at least this", so going over it costs nothing.
        at_least = censored | (rul >= constants["cap"])
        predictions = jnp.where(at_least & (predictions > targets), targets, predictions)
        branches = [
            lambda p, t, loss=loss: jnp.broadcast_to(call(loss, p, t, constants=constants), p.shape)
            for loss in self.losses
        ]
        index = jnp.asarray(constants.get("loss", 0), int)
        return jax.lax.switch(index, branches, predictions, targets)


_THRESHOLDS = (np.arange(50, dtype=np.float32)[:, None] + 0.5) / 50  # as shares of the cap


@dataclass(frozen=True)
class DistributionHead:
    """Predicts a normal distribution over RUL, whose mass beyond the cap means "at least"."""

    size: ClassVar[int] = 2

    def read(self, outputs: Outputs, constants: Constants) -> Outputs:
        """Mean and standard deviation."""
        spread = 0.064 * constants["cap"] * jnp.exp(jnp.clip(outputs[:, 1:] / 2, -2.5, 2.5))
        return jnp.hstack([PointHead().read(outputs[:, :1], constants), spread])

    def loss(
        self, outputs: Outputs, rul: PerRow, censored: Bool[Array, " batch"], constants: Constants
    ) -> PerRow:
        """Log loss of "RUL is under this threshold", summed over thresholds up to the cap.

        Unlike the likelihood, this cannot excuse a bad mean with a wide spread.
        """
        mean, spread = self.read(outputs, constants).T / constants["cap"]
        z = (_THRESHOLDS - mean) / spread
        logits = jnp.clip(1.5976 * z + 0.070566 * z**3, -14, 14)  # of the normal CDF, within 2e-4
        under = jnp.clip((_THRESHOLDS - rul / constants["cap"]) * len(_THRESHOLDS) + 0.5, 0, 1)
        known = ~censored | (under == 0)
        return jnp.sum(jax.nn.softplus(logits) - under * logits, axis=0, where=known)


Head = PointHead | DistributionHead
