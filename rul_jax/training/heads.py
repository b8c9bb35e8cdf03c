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


BINS = np.linspace(-0.06, 1.06, 57, dtype=np.float32)
"""Bin centres as shares of the cap. They overhang both ends, so smoothing moves no label's mean."""


@dataclass(frozen=True)
class DistributionHead:
    """Predicts a probability for each of `BINS`, trained on labels smoothed over one bin."""

    size: ClassVar[int] = len(BINS)

    def read(self, outputs: Outputs, constants: Constants) -> Outputs:
        """Probabilities."""
        return jax.nn.softmax(outputs)

    def loss(
        self, outputs: Outputs, rul: PerRow, censored: Bool[Array, " batch"], constants: Constants
    ) -> PerRow:
        """Cross-entropy. A censored row spreads its label over the bins that it allows."""
        log_p = jax.nn.log_softmax(outputs.T, axis=0)
        distance = (BINS[:, None] - jnp.minimum(rul / constants["cap"], 1)) / (BINS[1] - BINS[0])
        # Taking the model's own belief above the bound gives the censored likelihood's gradient.
        allowed = jnp.where(distance > -0.5, jax.lax.stop_gradient(log_p), -jnp.inf)
        logits = jnp.where(censored & (rul < constants["cap"]), allowed, -0.5 * distance**2)
        return -jnp.sum(jax.nn.softmax(logits, axis=0) * log_p, axis=0)


Head = PointHead | DistributionHead
