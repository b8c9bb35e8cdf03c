"""``branch``: train one trunk on MSE, and finish a copy of it for every point."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from rul_jax import losses
from rul_jax.methods.base import Effort, Outcome, Trainer, outcome_of, stretch_starts
from rul_jax.settings import require_count
from rul_jax.sweep import Fold, Members, Sweep, Task, as_constants
from rul_jax.training import (
    Constants,
    Fitted,
    PointHead,
    Recipe,
    Rows,
    Sample,
    Trace,
    Weights,
    fit,
    sample_rows,
    solve_last_layer,
)

_PACE = 0.5  # the branch's learning rate, as a share of the trunk's
_SCRATCH_A_ROW = 1024  # bytes that solving the last layer takes, for an ordinary width


class Trunk(NamedTuple):
    """An MSE model, and the rows on which its branches solve their last layers."""

    fitted: Fitted
    sample: Sample


@dataclass(frozen=True)
class Branch(Trainer):
    """Give each point a few steps from a shared MSE model, and then solve its last layer.

    There is a trunk for each fold and seed, and for each value of the cap and of the optimiser's
    and the objective's constants. The MSE point is finished like any other.
    """

    steps: int = 30
    """Gradient steps on the point's own loss, for all layers."""
    rows: int = 4096
    """The size of the sample that stands for all training rows when the last layer is solved."""

    name = "branch"

    def __post_init__(self) -> None:
        require_count("a branch's steps", self.steps)
        require_count("a branch's rows", self.rows)

    def grow_trunk(
        self, recipe: Recipe, constants: Constants, key: PRNGKeyArray, rows: Rows
    ) -> Trunk:
        """One trunk. The loss's constants play no part in it."""
        assert isinstance(recipe.head, PointHead)
        on_mse = dataclasses.replace(recipe.head, losses=(losses.mse,))
        recipe = dataclasses.replace(recipe, head=on_mse)
        constants = constants._replace(loss={}, loss_index=0)
        fitted = fit(recipe, constants, key, rows)
        return Trunk(fitted, sample_rows(recipe, fitted.weights, constants, rows, self.rows))

    def finish(
        self,
        recipe: Recipe,
        constants: Constants,
        key: PRNGKeyArray,
        rows: Rows,
        trunk: Trunk,
        *,
        in_turn: bool = False,
    ) -> Fitted:
        """One branch. Its trace goes on from the trunk's.

        Under ``vmap``, ``in_turn`` solves the members' last layers one by one, which suits a CPU.
        """
        short = dataclasses.replace(recipe, steps=self.steps, pace=recipe.pace * _PACE)
        fitted = fit(short, constants, jax.random.fold_in(key, 1), rows, start=trunk.fitted)
        solve = functools.partial(solve_last_layer, recipe)
        if in_turn:
            solve = jax.custom_batching.sequential_vmap(solve)
        curves = zip(trunk.fitted.trace, fitted.trace, strict=True)
        return fitted._replace(
            weights=solve(fitted.weights, constants, rows, trunk.sample),
            trace=Trace(*(jax.numpy.concatenate(pair) for pair in curves)),
            frozen=fitted.frozen | trunk.fitted.frozen,
        )

    def fit_one(
        self, recipe: Recipe, constants: Constants, key: PRNGKeyArray, rows: Rows
    ) -> Weights:
        trunk = self.grow_trunk(recipe, constants, key, rows)
        return self.finish(recipe, constants, key, rows, trunk).weights

    def __call__(self, sweep: Sweep, points: pd.DataFrame) -> Outcome:
        recipe, on_cpu = sweep.recipe, jax.default_backend() == "cpu"
        sweep.require_room(len(points))

        def trunk(constants: Constants, key: PRNGKeyArray, fold: Fold, start: None) -> Trunk:
            return self.grow_trunk(recipe, constants, key, fold.rows)

        def branch(constants: Constants, key: PRNGKeyArray, fold: Fold, start: Trunk) -> Members:
            fitted = self.finish(recipe, constants, key, fold.rows, start, in_turn=on_cpu)
            return Members.asked(recipe, constants, fitted, fold)

        group = points.groupby(recipe.shared_columns, sort=False).ngroup().to_numpy()
        firsts = points.drop_duplicates(recipe.shared_columns)
        of_trunks = as_constants(recipe, firsts)._replace(loss={}, loss_index=0)
        trunks, trunk_seconds = sweep.map(
            Task("trunk", trunk, of_trunks, firsts[recipe.shared_columns])
        )

        constants, scratch = as_constants(recipe, points), _SCRATCH_A_ROW * self.rows
        members, seconds = sweep.map(
            Task(self.name, branch, constants, points, trunks, group, scratch)
        )
        outcome = outcome_of(self.name, sweep, points, members, seconds, steps=self.steps)

        steps = np.r_[stretch_starts(recipe.steps), recipe.steps + stretch_starts(self.steps)]
        trunk_effort = Effort(0, trunks.fitted.frozen.size * recipe.steps, trunk_seconds)
        return dataclasses.replace(
            outcome,
            stages={self.name: outcome.stages[self.name]._replace(steps=steps)},
            effort=outcome.effort.plus(trunk_effort),
        )
