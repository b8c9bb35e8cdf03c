"""``train``: every point's model from scratch."""

from dataclasses import dataclass

import pandas as pd
from jaxtyping import PRNGKeyArray

from rul_jax.methods.base import Outcome, Trainer, outcome_of
from rul_jax.sweep import Sweep, Task, as_constants, from_scratch
from rul_jax.training import Constants, Recipe, Rows, Weights, fit


@dataclass(frozen=True)
class Train(Trainer):
    """Train each point from scratch on its own loss."""

    name = "train"

    def __call__(self, sweep: Sweep, points: pd.DataFrame) -> Outcome:
        recipe, constants = sweep.recipe, as_constants(sweep.recipe, points)
        task = Task(self.name, from_scratch(recipe), constants, points, fresh=recipe)
        members, seconds = sweep.map(task)
        return outcome_of(self.name, sweep, points, members, seconds)

    def fit_one(
        self, recipe: Recipe, constants: Constants, key: PRNGKeyArray, rows: Rows
    ) -> Weights:
        return fit(recipe, constants, key, rows).weights
