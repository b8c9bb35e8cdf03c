"""How the RUL task and the health-state task are put together."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rul_jax.training import gaba
from rul_jax.training.constants import Constants, constants_of

HEALTH_STATES = ("normal", "degrading", "critical")


class Objective(NamedTuple):
    """What sets one objective apart from the others."""

    tasks: int = 1
    failure_biased: bool = False
    """The RUL term is weighted by `losses.failure_weights`."""
    adaptive: bool = False
    """`gaba` sets the task weights."""

    def defaults(self) -> dict[str, float | None]:
        """The constants that balance the tasks."""
        if self.adaptive:
            return constants_of(gaba.update, after=2)
        return {"task_weight": 0.5} if self.tasks > 1 else {}

    def fixed_weights(self, constants: Constants) -> Array:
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
