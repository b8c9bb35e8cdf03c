"""``branch`` with gradient steps: a trunk on squared error, and a copy of it for every point."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import optax
import pandas as pd
from jaxtyping import PRNGKeyArray

from rul_jax import losses
from rul_jax.methods.base import (
    Effort,
    Outcome,
    Trainer,
    for_trunks,
    logged_steps,
    outcome_of,
    trunks_of,
)
from rul_jax.sweep import Fold, Members, Sweep, Task, as_constants, workers
from rul_jax.sweep.warm_start import named_leaves
from rul_jax.training import (
    Constants,
    Fitted,
    Recipe,
    Rows,
    Sample,
    Trace,
    Weights,
    adamw,
    fit,
    sample_rows,
    solve_last_layer,
)
from rul_jax.training.optimizer import one_cycle

_ALL_ROWS = 2**16  # a fleet of over twice as many is thinned evenly
_UNTIL_CONVERGED = 500
_SCRATCH_A_ROW = 1024  # bytes that solving the last layer takes, for an ordinary width


class Finish(NamedTuple):
    """How a branch is finished."""

    steps: int
    lr_multiplier: float
    """Its peak learning rate, as a share of the trunk's."""
    ridge: float
    """That of `solve_last_layer`."""


ON_ROWS = Finish(steps=30, lr_multiplier=0.5, ridge=0.01)
ON_WINDOWS = Finish(steps=200, lr_multiplier=0.3, ridge=5.0)
"""A model of windows leans on its weight decay, which an exact last layer would undo. So it gets
more and gentler steps, and only the layer's strong directions are solved."""


class Trunk(NamedTuple):
    """A trained model, and the rows on which its branches solve their last layers."""

    fitted: Fitted
    sample: Sample


@dataclass(frozen=True)
class FineTune(Trainer):
    """Fine-tune a shared trunk for each point, and then refit its last layer by Newton's method.

    The fields are those of `Branch`. The MSE point is finished like any other.
    """

    steps: int | None
    rows: int
    failure_weight: float
    name: str  # type: ignore[misc]

    def finish_for(self, recipe: Recipe, rows: Rows) -> Finish:
        """The finish that suits a model's inputs. It is no longer than a fifth of the trunk."""
        sees_windows = recipe.window is not None or rows.features.ndim > 2
        usual = ON_WINDOWS if sees_windows else ON_ROWS
        most = max(recipe.steps // 5, ON_ROWS.steps)
        return usual._replace(steps=self.steps or min(usual.steps, most))

    def grow_trunk(
        self,
        recipe: Recipe,
        constants: Constants,
        key: PRNGKeyArray,
        rows: Rows,
        start: Weights | None = None,
    ) -> Trunk:
        """One trunk. The point's own loss and its constants play no part in it."""
        weighting = {"max_rul": recipe.head.span(constants.cap), "w_max": self.failure_weight}
        symmetric = constants._replace(loss=weighting | {"alpha_late": 1.0}, loss_index=0)
        fitted = fit(recipe.with_loss(losses.weighted_asymmetric_mse), symmetric, key, rows, start)
        return Trunk(fitted, sample_rows(recipe, fitted.weights, constants, rows, self.rows))

    def finish(
        self,
        recipe: Recipe,
        constants: Constants,
        key: PRNGKeyArray,
        rows: Rows,
        trunk: Trunk,
        solve: Callable[..., Weights],
    ) -> Fitted:
        """One branch, with its last layer from ``solve``. Its trace goes on from the trunk's."""
        finish = self.finish_for(recipe, rows)
        short = _shortened(recipe, finish)
        fitted = fit(short, constants, jax.random.fold_in(key, 1), rows, start=trunk.fitted)
        ridge = jax.numpy.where(rows.has_trees, ON_WINDOWS.ridge, finish.ridge)
        curves = zip(trunk.fitted.trace, fitted.trace, strict=True)
        return fitted._replace(
            weights=solve(fitted.weights, constants, rows, trunk.sample, ridge),
            trace=Trace(*(jax.numpy.concatenate(pair) for pair in curves)),
            stalled=fitted.stalled | trunk.fitted.stalled,
        )

    def fit_one(
        self, recipe: Recipe, constants: Constants, key: PRNGKeyArray, rows: Rows
    ) -> Weights:
        trunk = self.grow_trunk(recipe, constants, key, rows)
        # Which rows are sampled jumps with the constants, so solve on what the sample stands for.
        places = np.arange(0, len(rows.pool), max(len(rows.pool) // _ALL_ROWS, 1))
        is_real = places < rows.size
        everyone = Sample(rows.pool[places], is_real / is_real.sum(), trunk.sample.error)
        # JAX differentiates a solve as if it had converged, and one cut short amplifies rounding.
        solve = functools.partial(solve_last_layer, recipe, cg_steps=_UNTIL_CONVERGED)
        trunk = trunk._replace(sample=everyone)
        return self.finish(recipe, constants, key, rows, trunk, solve).weights

    def __call__(self, sweep: Sweep, points: pd.DataFrame) -> Outcome:
        recipe = sweep.recipe
        solve: Callable[..., Weights] = functools.partial(solve_last_layer, recipe)
        if workers()[0].platform == "cpu":  # where one member after another is faster
            solve = jax.custom_batching.sequential_vmap(solve)

        def trunk(constants: Constants, key: PRNGKeyArray, fold: Fold, start: Weights) -> Trunk:
            return self.grow_trunk(recipe, constants, key, fold.rows, start)

        def branch(constants: Constants, key: PRNGKeyArray, fold: Fold, start: Trunk) -> Members:
            fitted = self.finish(recipe, constants, key, fold.rows, start, solve)
            return Members.of(recipe, constants, fitted, fold)

        firsts, group = trunks_of(recipe, points)
        shared = as_constants(recipe, firsts)
        trunks = for_trunks(sweep, self.name).prepare(
            Task("trunk", trunk, shared, firsts, fresh=recipe)
        )
        constants, scratch = as_constants(recipe, points), _SCRATCH_A_ROW * self.rows
        task = Task(self.name, branch, constants, points, trunks.results, group, scratch)
        branches = sweep.prepare(task)  # now, so that both stages compile at once

        trunk_steps = trunks.results.fitted.stalled.size * recipe.steps
        trunk_effort = Effort(0, trunk_steps, trunks.run())
        seconds = branches.run()
        own = self.finish_for(recipe, sweep.problem.rows(sweep.problem.folds.count - 1)).steps
        outcome = outcome_of(self.name, sweep, points, branches.results, seconds, steps=own)
        steps = np.r_[logged_steps(recipe.steps), recipe.steps + logged_steps(own)]
        kept = named_leaves(trunks.results)
        stages = {self.name: outcome.stages[self.name]._replace(steps=steps, trunks=kept)}
        return dataclasses.replace(outcome, stages=stages, effort=outcome.effort.plus(trunk_effort))


def _shortened(recipe: Recipe, finish: Finish) -> Recipe:
    """The recipe of a branch's steps, whose learning rate rises to a lower peak and falls again."""
    short = dataclasses.replace(recipe, steps=finish.steps)
    if getattr(recipe.optimizer, "func", recipe.optimizer) is adamw:
        return dataclasses.replace(
            short, lr_multiplier=optax.constant_schedule(finish.lr_multiplier)
        )
    # Another's schedule may not fit into so few steps, so it keeps its length, under our cycle.
    cycle = one_cycle(finish.steps, finish.lr_multiplier)
    return dataclasses.replace(short, lr_multiplier=cycle, schedule_steps=recipe.steps)
