"""What a network's last layer means: one RUL, or a distribution over RUL."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import log_ndtr
from jaxtyping import Array, Bool, Float

from rul_jax import losses
from rul_jax.training.constants import Constants, call

Outputs = Float[Array, "batch size"]
PerRow = Float[Array, " batch"]

_SPREAD = 0.064  # an untrained network's, as a share of the cap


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


@dataclass(frozen=True)
class DistributionHead:
    """Predicts a normal distribution over RUL, whose mass beyond the cap means "at least"."""

    size: ClassVar[int] = 2

    def read(self, outputs: Outputs, constants: Constants) -> Outputs:
        """Mean and standard deviation."""
        spread = _SPREAD * constants["cap"] * jnp.exp(jnp.clip(outputs[:, 1:] / 2, -2.5, 2.5))
        return jnp.hstack([PointHead().read(outputs[:, :1], constants), spread])

    def loss(
        self, outputs: Outputs, rul: PerRow, censored: Bool[Array, " batch"], constants: Constants
    ) -> PerRow:
        """The censored negative log-likelihood, weighted by the variance.

        The weight gives the mean the gradient of MSE. Without it, a wide spread excuses a bad mean.
        """
        mean, spread = self.read(outputs, constants).T / constants["cap"]
        z = (jnp.minimum(rul / constants["cap"], 1) - mean) / spread
        at_least = censored | (rul >= constants["cap"])
        # Measuring the spread from its floor keeps the loss positive.
        surprise = jnp.where(at_least, -log_ndtr(-z), z**2 / 2 + jnp.log(spread / _SPREAD) + 2.5)
        return 5 * surprise * jax.lax.stop_gradient(spread / _SPREAD) ** 2


Head = PointHead | DistributionHead
