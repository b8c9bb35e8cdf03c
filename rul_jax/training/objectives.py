"""How the RUL task and the health-state task are put together."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rul_jax import losses
from rul_jax.constants import NON_NEGATIVE, POSITIVE, SHARE, Constant, constants_of
from rul_jax.training import gaba
from rul_jax.training.rows import Labels

HEALTH_STATES = ("normal", "degrading", "critical")


class Objective(NamedTuple):
    """What sets one objective apart from the others."""

    tasks: int = 1
    failure_biased: bool = False
    """The RUL term is weighted by `losses.failure_weights`."""
    adaptive: bool = False
    """`gaba` sets the task weights."""

    # The defaults of the health task's constants.
    gamma: float = 0.0
    degrading: float = 80.0
    critical: float = 30.0

    def constants(self) -> dict[str, Constant]:
        """Those that balance the tasks, and those of the health task."""
        if self.tasks == 1:
            return {}
        fixed = {"task_weight": Constant(0.5, SHARE)}
        balance = constants_of(gaba.update, after=2) if self.adaptive else fixed
        return balance | {
            "gamma": Constant(self.gamma, NON_NEGATIVE),
            "degrading": Constant(self.degrading, POSITIVE),
            "critical": Constant(self.critical, POSITIVE),
        }

    def fixed_weights(self, constants: Mapping[str, Any]) -> Array:
        """The task weights when they are not adaptive. ``task_weight`` is that of RUL."""
        if self.tasks == 1:
            return jnp.ones(1)
        return jnp.array([constants["task_weight"], 1 - constants["task_weight"]])


OBJECTIVES = {
    "single": Objective(),
    "fixed": Objective(tasks=2),
    "amnl": Objective(tasks=2, failure_biased=True),
    "gaba": Objective(tasks=2, adaptive=True),
    "grace": Objective(tasks=2, failure_biased=True, adaptive=True),
}


def health_state(rul: ArrayLike, degrading: ArrayLike, critical: ArrayLike) -> Array:
    """The index into `HEALTH_STATES`.

    >>> health_state(jnp.array([81, 80, 31, 30]), 80, 30).tolist()
    [0, 1, 1, 2]
    """
    return jnp.less_equal(rul, degrading).astype(int) + jnp.less_equal(rul, critical)


def health_losses(logits: Array, labels: Labels, constants: Mapping[str, Any]) -> Array:
    """Each row's loss in the health task. A censored row counts only while it is surely normal."""
    state = health_state(labels.rul, constants["degrading"], constants["critical"])
    known = ~labels.censored | (state == 0)
    return known * losses.focal(logits, state, gamma=constants["gamma"])
