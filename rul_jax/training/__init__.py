"""Fit one member: a pure function of its recipe, its constants, its key and its fold's rows."""

from rul_jax.training import gaba
from rul_jax.training.fit import Fitted, Trace, fit
from rul_jax.training.heads import DistributionHead, ExpectileHead, PointHead
from rul_jax.training.last_layer import solve_last_layer
from rul_jax.training.network import Weights, forward, initialise, predict
from rul_jax.training.objectives import OBJECTIVES, Objective
from rul_jax.training.optimizer import adamw
from rul_jax.training.recipe import Constants, Recipe
from rul_jax.training.rows import Rows
from rul_jax.training.sample import Sample, sample_rows

__all__ = [
    "OBJECTIVES",
    "Constants",
    "DistributionHead",
    "ExpectileHead",
    "Fitted",
    "Objective",
    "PointHead",
    "Recipe",
    "Rows",
    "Sample",
    "Trace",
    "Weights",
    "adamw",
    "fit",
    "forward",
    "gaba",
    "initialise",
    "predict",
    "sample_rows",
    "solve_last_layer",
]
