"""What a method is, and what it hands back."""

import abc
import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rul_jax.methods.checks import health_metrics, status_of
from rul_jax.scoring import Means, Predictions, Scoring, unknown_means
from rul_jax.sweep import Members, Sweep
from rul_jax.sweep.warm_start import named_leaves
from rul_jax.training import Constants, Recipe, Rows, Trace, Weights
from rul_jax.training.fit import log_interval


class Effort(NamedTuple):
    """What training cost."""

    members: int = 0
    member_steps: int = 0
    train_seconds: float = 0.0
    """Training and prediction, less compilation."""

    def plus(self, other: "Effort") -> "Effort":
        """Both together."""
        return Effort(*map(operator.add, self, other))


class Normals(NamedTuple):
    """A distribution member's means and spreads, from which any loss can be decoded."""

    validation: Float[np.ndarray, "members seeds units cuts 2"]
    test: Float[np.ndarray, "members folds seeds cases 2"]
    widening: Float[np.ndarray, "members folds+1"]
    """The factor on the spread: one per fold, and then that for the test units."""


class Stage(NamedTuple):
    """The members that one method trained. A row's ``member`` column indexes them."""

    weights: dict[str, Float[np.ndarray, "members folds seeds ..."]]
    """By `named_leaves`. A point of `Branch` has just its ``coefficients`` and its ``trunk``."""
    trace: Trace
    """``[member, interval, task]``, averaged over folds and seeds."""
    steps: Int[np.ndarray, " intervals"]
    """The step at which each interval begins."""
    normals: Normals | None = None
    trunks: Mapping[str, np.ndarray] = {}
    """What the members branched from, ``[trunk, fold, seed]``, so that more points can."""

    @property
    def is_solved(self) -> bool:
        """Whether each member is a combination of its trunk's outputs, and not a network."""
        return "coefficients" in self.weights


@dataclass(frozen=True, eq=False)
class Outcome:
    """Rows of a table, their predictions, and the members behind them."""

    rows: pd.DataFrame
    """A point's columns, and its ``method``, ``member`` and ``status``."""
    predictions: Predictions
    """A method leaves them unclipped; `combine` clips them."""
    stages: dict[str, Stage] = field(default_factory=dict)
    effort: Effort = Effort()
    unclipped: Float[np.ndarray, "1 seeds *cases"] | None = None
    """The MSE model's validation predictions before they were clipped, beside its baselines."""
    means: Means = field(init=False)
    """What the device has scored already. A copy by `dataclasses.replace` starts without."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "means", unknown_means(len(self.rows)))

    def scored(self, means: Means) -> "Outcome":
        """This outcome, with the `means` of its clipped predictions."""
        self.means[:] = means
        return self

    def take(self, rows: Any) -> "Outcome":
        """Some of the rows, by position."""
        taken = self.rows.iloc[rows].reset_index(drop=True)
        part = dataclasses.replace(self, rows=taken, predictions=self.predictions.take(rows))
        return part.scored(self.means[rows])


Readout = Callable[[Float[Array, "... size"]], Float[Array, "..."]]


class Method(abc.ABC):
    """A way from points to predictions."""

    name: ClassVar[str]

    @abc.abstractmethod
    def __call__(self, sweep: Sweep, points: pd.DataFrame) -> Outcome:
        """Predictions for the points."""

    def recipe(self, recipe: Recipe) -> Recipe:
        """The recipe of this method's members, given the sweep's."""
        return recipe

    def readout(self, recipe: Recipe, row: pd.DataFrame, stage: Stage) -> Readout:
        """How one row turns the outputs of its members' heads into RUL."""
        return lambda outputs: outputs[..., 0]


class Trainer(Method):
    """A method that gives each point a model of its own, trained on that point's loss."""

    @abc.abstractmethod
    def fit_one(
        self, recipe: Recipe, constants: Constants, key: PRNGKeyArray, rows: Rows
    ) -> Weights:
        """One member from start to finish, as a pure function that derivatives can go through."""


def trunks_of(
    recipe: Recipe, points: pd.DataFrame
) -> tuple[pd.DataFrame, Int[np.ndarray, " points"]]:
    """The distinct values of the constants that all losses share, and which is each point's."""
    shared = points[recipe.shared_columns]
    group = shared.groupby(recipe.shared_columns, sort=False).ngroup().to_numpy()
    return shared.drop_duplicates(), group


def for_trunks(sweep: Sweep, method: str) -> Sweep:
    """The sweep, whose ``trunk`` task may take over only the trunks that this method grew."""
    known = sweep.warm_start.get(f"{method}-trunk")
    return dataclasses.replace(sweep, warm_start={"trunk": known} if known else {})


def logged_steps(steps: int) -> Int[np.ndarray, " intervals"]:
    """`Stage.steps` for one run of `training.fit`."""
    return np.arange(0, steps, log_interval(steps))


def outcome_of(
    name: str,
    sweep: Sweep,
    points: pd.DataFrame,
    members: Members,
    seconds: float,
    *,
    steps: int | None = None,
) -> Outcome:
    """The outcome of members that were trained for ``steps`` each, one per point."""
    steps = sweep.recipe.steps if steps is None else steps
    fitted = members.fitted
    rows = points.reset_index(drop=True).assign(
        method=name,
        member=np.arange(len(points)),
        status=status_of(sweep, points, members),
        **health_metrics(sweep, points, members.predictions),
    )
    trace = Trace(*(curve.mean((1, 2)) for curve in fitted.trace))
    stage = Stage(named_leaves(fitted.weights), trace, logged_steps(steps))
    effort = Effort(fitted.stalled.size, fitted.stalled.size * steps, seconds)
    return Outcome(rows, sweep.problem.split(members.predictions[0][..., 0]), {name: stage}, effort)


def combine(outcomes: Sequence[Outcome], scoring: Scoring) -> Outcome:
    """The outcomes one after another, with their predictions clipped as the scoring asks."""
    rows = pd.concat([outcome.rows for outcome in outcomes], ignore_index=True)
    predictions = Predictions.concatenate([outcome.predictions for outcome in outcomes])
    low, high = scoring.bounds(rows.cap.to_numpy())
    for values in predictions:
        np.clip(values, low, high[:, None, None, None], out=values)
    stages: dict[str, Stage] = {}
    effort = Effort()
    for outcome in outcomes:
        stages |= outcome.stages
        effort = effort.plus(outcome.effort)
    means = np.concatenate([outcome.means for outcome in outcomes])
    return Outcome(rows, predictions, stages, effort).scored(means)
