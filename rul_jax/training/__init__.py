"""Fit one member: a pure function of its constants, its key and its fold's rows."""

from rul_jax.training.fit import Fitted, Recipe, Rows, fit, forward
from rul_jax.training.heads import DistributionHead, PointHead
from rul_jax.training.objectives import OBJECTIVES, Objective
from rul_jax.training.optimizer import adamw

__all__ = [
    "OBJECTIVES",
    "DistributionHead",
    "Fitted",
    "Objective",
    "PointHead",
    "Recipe",
    "Rows",
    "adamw",
    "fit",
    "forward",
]
