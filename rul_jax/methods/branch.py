"""``branch``: train one trunk, and solve four numbers on its outputs for every point."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rul_jax.methods.base import (
    Effort,
    Outcome,
    Stage,
    Trainer,
    for_trunks,
    logged_steps,
    outcome_of,
    trunks_of,
)
from rul_jax.methods.checks import health_metrics
from rul_jax.methods.fine_tune import FineTune
from rul_jax.methods.points import Start, point_task
from rul_jax.settings import require_count, require_positive
from rul_jax.sweep import Fold, Members, Sweep, Task, as_constants
from rul_jax.sweep.warm_start import named_leaves
from rul_jax.sweep.work import Work
from rul_jax.training import (
    Constants,
    ExpectileHead,
    Fitted,
    PointHead,
    Recipe,
    Rows,
    Trace,
    Weights,
    fit,
)
from rul_jax.training.combination import (
    Outputs,
    combined_network,
    solve_combination,
    with_derivatives,
)
from rul_jax.training.network import objective_weights, raw_outputs
from rul_jax.training.sample import sample_pool

_SAMPLE = 2048

Leaves = Mapping[str, np.ndarray]
"""The `named_leaves` of trunks, each ``[trunk, fold, seed]``."""


class Trunk(NamedTuple):
    """A trained model with three outputs, and all that its points need to know of it."""

    fitted: Fitted
    sample: Outputs
    outputs: list[Float[Array, "queries size"]]
    """Each task's raw outputs at `Problem.queries`."""


@dataclass(frozen=True)
class Branch(Trainer):
    """Train a trunk that predicts a middle, a low and a high RUL, and combine those for each point.

    There is a trunk for each fold and seed, and for each value of the cap and of the optimiser's
    and the objective's constants. The MSE point is solved like any other.
    """

    steps: int | None = None
    """Giving this turns ``fine_tune`` on, with so many steps in place of 30, or on windows 200."""
    rows: int | None = None
    """The size of the sample that stands for all training rows: 2,048, or to fine-tune 4,096."""
    failure_weight: float = 2.0
    """How much more the trunk's error counts at failure than at the cap."""
    fine_tune: bool = False
    """Give each point a copy of an MSE trunk, with gradient steps and a last layer of its own."""

    name = "branch"

    def __post_init__(self) -> None:
        for name, count in {"steps": self.steps, "rows": self.rows}.items():
            if count is not None:
                require_count(f"a branch's {name}", count)
        require_positive("failure_weight", self.failure_weight)

    @property
    def _tuner(self) -> FineTune | None:
        if not (self.fine_tune or self.steps):
            return None
        return FineTune(self.steps, self.rows or 2 * _SAMPLE, self.failure_weight, self.name)

    def grow_trunk(
        self,
        recipe: Recipe,
        constants: Constants,
        key: PRNGKeyArray,
        fold: Fold,
        start: Weights | None = None,
    ) -> Trunk:
        """One trunk. The point's own loss and its constants play no part in it."""
        rows, own = fold.rows, trunk_recipe(recipe, self.failure_weight)
        fitted = fit(own, constants._replace(loss={}), key, rows, start)
        # One pass over the pool and the queries together, so that the network is compiled once.
        outputs = raw_outputs(own, fitted.weights, rows, jnp.concatenate([rows.pool, fold.queries]))
        on_pool = outputs[0][: len(rows.pool)]
        places, weights, error = sample_pool(recipe, on_pool, constants, rows, self.rows or _SAMPLE)
        labels = rows.labels(rows.pool[places])
        weights *= objective_weights(recipe, constants, labels)
        sample = Outputs(on_pool[places].T, *labels, weights, error)
        return Trunk(fitted, sample, [values[len(rows.pool) :] for values in outputs])

    def fit_one(
        self, recipe: Recipe, constants: Constants, key: PRNGKeyArray, rows: Rows
    ) -> Weights:
        if self._tuner:
            return self._tuner.fit_one(recipe, constants, key, rows)
        assert isinstance(recipe.head, PointHead)
        trunk = self.grow_trunk(recipe, constants, key, Fold(rows, rows.pool[:0]))
        solved = solve_combination(recipe.head, constants, trunk.sample).coefficients
        coefficients = with_derivatives(recipe.head, constants, trunk.sample, solved)
        return combined_network(trunk.fitted.weights, coefficients)

    def __call__(self, sweep: Sweep, points: pd.DataFrame) -> Outcome:
        sweep.require_room(len(points))
        if self._tuner:
            return self._tuner(sweep, points)
        firsts, group = trunks_of(sweep.recipe, points)
        trunks, training = self._prepare_trunks(for_trunks(sweep, self.name), firsts)
        task = point_task(self.name, sweep, points, start_of(trunks), group)
        solving = functools.cache(lambda: sweep.prepare(task))
        seconds = training.run(meanwhile=solving) if training else 0.0
        seconds += solving().run()

        solved = solving().results
        members = Members(solved.fitted, solved.predictions)
        outcome = outcome_of(self.name, sweep, points, members, seconds)
        outputs = [trunks[name] for name in ("outputs/0", "outputs/1") if name in trunks]
        health = pd.DataFrame(health_metrics(sweep, firsts, outputs), range(len(firsts)))
        steps = trunks["fitted/stalled"].size * sweep.recipe.steps
        return Outcome(
            outcome.rows.join(health.iloc[group].reset_index(drop=True)),
            outcome.predictions,
            {self.name: _stage(sweep.recipe, trunks, solved.fitted.weights.params, group)},
            Effort(outcome.effort.members, steps, seconds),
        ).scored(solved.means.mean((1, 2), dtype=float))

    def _prepare_trunks(self, sweep: Sweep, firsts: pd.DataFrame) -> tuple[Leaves, Work | None]:
        """The trunks' arrays, and the work that fills them, unless all are known."""
        if known := sweep.warm_start.get("trunk"):
            places = known.find(firsts)
            if places.min() >= 0 and known.seeds == sweep.seeds:  # so no features are needed
                return {name: values[places] for name, values in known.leaves.items()}, None
        recipe = sweep.recipe

        def trunk(constants: Constants, key: PRNGKeyArray, fold: Fold, start: Weights) -> Trunk:
            return self.grow_trunk(recipe, constants, key, fold, start)

        # With no constant of a loss among its inputs, all losses share this program.
        constants = as_constants(recipe, firsts)
        work = sweep.prepare(Task("trunk", trunk, constants, firsts, fresh=trunk_recipe(recipe)))
        return named_leaves(work.results), work


def trunk_recipe(recipe: Recipe, failure_weight: float = Branch.failure_weight) -> Recipe:
    """The recipe of a sweep's trunks."""
    assert isinstance(recipe.head, PointHead)
    shared = {name: value for name, value in vars(recipe.head).items() if name != "losses"}
    return dataclasses.replace(recipe, head=ExpectileHead(failure_weight, **shared))


def start_of(trunks: Leaves) -> Start:
    """What the trunks' points start from."""
    sample = Outputs(*(trunks[f"sample/{name}"] for name in Outputs._fields))
    return Start(sample, trunks["outputs/0"], trunks["fitted/stalled"])


def _stage(
    recipe: Recipe, trunks: Leaves, coefficients: np.ndarray, group: Int[np.ndarray, " points"]
) -> Stage:
    trace = Trace(*(trunks[f"fitted/trace/{name}"].mean((1, 2))[group] for name in Trace._fields))
    weights = {"coefficients": coefficients, "trunk": group}
    return Stage(weights, trace, logged_steps(recipe.steps), trunks=trunks)
