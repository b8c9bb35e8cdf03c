"""What a network's last layer means: one RUL, some expectiles of it, or a distribution."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from jaxtyping import Array, Float

from rul_jax import losses
from rul_jax._arrays import Scalar
from rul_jax.constants import call, constants_of
from rul_jax.errors import InputError, name_of, require
from rul_jax.settings import REFERENCE_CAP
from rul_jax.training.rows import Labels

Outputs = Float[Array, "batch size"]
PerRow = Float[Array, " batch"]

_SPREAD = 0.064  # an untrained network's, as a share of the cap

# Of the middle, the low and the high output. Heavier outer ones cost the middle one accuracy.
_LEVELS = np.array([[0.5], [0.05], [0.95]], np.float32)
_SHARES = np.array([[0.8], [0.1], [0.1]], np.float32)
_ABSOLUTE = np.array([[0.08], [0.16], [0.16]], np.float32)  # as shares of the cap


class Constants(NamedTuple):
    """All that may differ between members that share a compilation. Any leaf may be traced.

    Each part has a branch of its own, so a loss's ``eps`` is never taken for the optimiser's.
    """

    cap: Scalar = REFERENCE_CAP
    loss: Mapping[str, Any] = {}
    optimizer: Mapping[str, Any] = {}
    objective: Mapping[str, Any] = {}
    loss_index: int | Array = 0
    """Which of the head's losses to train with."""


@dataclass(frozen=True, kw_only=True)
class _Head:
    scale_output: bool = True
    longest: float = REFERENCE_CAP
    """The highest label, which stands in for the cap where that is infinite."""

    def span(self, cap: Scalar) -> Array:
        """The size of the labels."""
        return jnp.where(jnp.isfinite(cap), cap, self.longest)

    def rul(self, outputs: Array, cap: Scalar) -> Array:
        """RUL before any clipping. Scaled, an untrained network starts at a typical label."""
        return self.span(cap) * (0.64 + 0.32 * outputs) if self.scale_output else outputs


@dataclass(frozen=True, kw_only=True)
class _RulHead(_Head):
    free_overshoot: bool = True
    """A capped label says only "at least this", so going over it costs nothing."""

    def read(self, outputs: Outputs, cap: Scalar) -> Outputs:
        """RUL."""
        return self.rul(outputs, cap)

    def against(self, outputs: Array, labels: Labels, cap: Scalar) -> tuple[Array, PerRow]:
        """The predictions and the targets that a loss sees. Rows are along the last axis."""
        predictions, targets = self.rul(outputs, cap), jnp.minimum(labels.rul, cap)
        at_least = labels.censored
        if self.free_overshoot:
            at_least |= labels.rul >= cap
        return jnp.where(at_least & (predictions > targets), targets, predictions), targets


@dataclass(frozen=True)
class PointHead(_RulHead):
    """Predicts RUL. Its losses are branches of one ``switch``, so they share a compilation."""

    losses: tuple[Callable, ...] = (losses.nasa,)
    size: ClassVar[int] = 1

    def loss(self, outputs: Outputs, labels: Labels, constants: Constants) -> PerRow:
        """The chosen loss against capped labels."""
        predictions, targets = self.against(outputs[:, 0], labels, constants.cap)
        branches = [functools.partial(per_row, loss, constants.loss) for loss in self.losses]
        return jax.lax.switch(constants.loss_index, branches, predictions, targets)


@dataclass(frozen=True)
class ExpectileHead(_RulHead):
    """Predicts a middle, a low and a high RUL, so that the network learns where errors are wide.

    Each is trained on the asymmetric squared error of an expectile (Newey and Powell, 1987), plus
    an absolute term that keeps it precise where errors are narrow. That makes it an M-quantile
    (Breckling and Chambers, 1988).
    """

    failure_weight: float = 2.0
    """How much more an error counts at failure than at the cap."""
    losses: ClassVar[tuple[Callable, ...]] = ()
    size: ClassVar[int] = 3

    def loss(self, outputs: Outputs, labels: Labels, constants: Constants) -> PerRow:
        """The weighted mean of the three outputs' losses."""
        predictions, targets = self.against(outputs.T, labels, constants.cap)
        errors, span = predictions - targets, self.span(constants.cap)
        sides = jnp.where(errors < 0, _LEVELS, 1 - _LEVELS) / np.sqrt(_LEVELS * (1 - _LEVELS))
        each = sides * (errors**2 + _ABSOLUTE * span * jnp.abs(errors))
        weights = losses.failure_weights(targets, max_rul=span, w_max=self.failure_weight)
        return weights / weights.mean() * (_SHARES * each).sum(0)


def per_row(loss: Callable, constants: Mapping, predictions: PerRow, targets: PerRow) -> PerRow:
    """One loss value per row. A loss that returns its batch's mean is given one row at a time."""

    def of_batch(predictions: PerRow, targets: PerRow) -> Array:
        return jnp.asarray(call(loss, predictions, targets, constants=constants), predictions.dtype)

    try:
        values = of_batch(predictions, targets)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        advice = "write it with jax.numpy, and with jnp.where in place of if"
        raise InputError(f"JAX cannot trace the loss {name_of(loss)}; {advice}") from error
    if values.ndim == 0 and _is_mean_or_sum(loss):
        return jax.vmap(of_batch)(predictions[:, None], targets[:, None])
    require(values.shape == targets.shape, f"{name_of(loss)} must return one value per sample")
    return values


def _is_mean_or_sum(loss: Callable) -> bool:
    """Whether a batch's one number is made of its rows' own. An RMSE, for one, is not."""
    constants = constants_of(loss, after=2)
    with jax.ensure_compile_time_eval():
        trial = {
            k: jnp.array(1.0 if c.default is None else c.default) for k, c in constants.items()
        }
        predictions, targets = jnp.array([[9.0, 52, 71], [20, 50, 60]])
        whole = loss(predictions, targets, **trial)
        rows = [loss(p[None], t[None], **trial) for p, t in zip(predictions, targets, strict=True)]
        return bool(jnp.isclose(whole, jnp.array([sum(rows), sum(rows) / 3]), rtol=1e-4).any())


@dataclass(frozen=True)
class DistributionHead(_Head):
    """Predicts a normal distribution over RUL, whose mass beyond the cap means "at least"."""

    losses: ClassVar[tuple[Callable, ...]] = ()
    size: ClassVar[int] = 2

    def read(self, outputs: Outputs, cap: Scalar) -> Outputs:
        """Mean and standard deviation."""
        spread = _SPREAD * self.span(cap) * jnp.exp(jnp.clip(outputs[:, 1:] / 2, -2.5, 2.5))
        return jnp.hstack([self.rul(outputs[:, :1], cap), spread])

    def loss(self, outputs: Outputs, labels: Labels, constants: Constants) -> PerRow:
        """The censored negative log-likelihood, weighted by the variance.

        The weight gives the mean the gradient of MSE. Without it, a wide spread excuses a bad mean.
        This is the beta-NLL of Seitzer et al. (2022), with beta = 1.
        """
        mean, spread = self.read(outputs, constants.cap).T
        z = (jnp.minimum(labels.rul, constants.cap) - mean) / spread
        width = spread / (_SPREAD * self.span(constants.cap))
        exactly = z**2 / 2 + jnp.log(width) + 2.5  # from the spread's floor, so it stays positive
        at_least = labels.censored | (labels.rul >= constants.cap)
        surprise = jnp.where(at_least, -log_ndtr(-z), exactly)
        return 5 * surprise * jax.lax.stop_gradient(width) ** 2


Head = PointHead | ExpectileHead | DistributionHead
