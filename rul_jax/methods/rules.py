"""Baselines that train nothing: a unit's age alone, and a straight line to a threshold."""

import abc
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from rul_jax.fleet import Fleet
from rul_jax.methods.base import Outcome
from rul_jax.results.table import Role
from rul_jax.survival import Lives, residual_life
from rul_jax.sweep import Sweep

_KNOTS = 257


class Lookup(NamedTuple):
    """RUL as a piecewise linear function of one number."""

    knots: Float[np.ndarray, " knots"]
    rul: Float[np.ndarray, " knots"]


class Rule(abc.ABC):
    """A prediction from one number for each row."""

    name: str

    @abc.abstractmethod
    def reading(self, fleet: Fleet) -> Float[np.ndarray, " rows"]:
        """That number, from each row and the ones before it."""

    @abc.abstractmethod
    def lookup(self, lives: Lives, training: np.ndarray, span: float) -> Lookup:
        """RUL as a function of that number, learned from the ``training`` lives."""

    def __call__(self, sweep: Sweep) -> Outcome:
        """One row of predictions, out of fold like any other."""
        problem, cap = sweep.problem, sweep.scoring.cap
        reading, span = self.reading(problem.records), min(cap, sweep.recipe.head.longest)
        predictions = [
            np.interp(
                reading[problem.queries(fold)],
                *self.lookup(problem.lives, problem.folds.held_out != fold, span),
            )
            for fold in range(problem.folds.count)
        ]
        by_seed = np.repeat(np.array(predictions, np.float32)[None, :, None], sweep.seeds, axis=2)
        row = {"method": self.name, "loss": "none", "cap": cap, "member": -1, "status": "ok"}
        return Outcome(pd.DataFrame([row]).assign(role=Role.RULE.value), problem.split(by_seed))


class AgeAlone(Rule):
    """The mean residual life at a unit's age, from the survival curve."""

    name = "age"

    def reading(self, fleet: Fleet) -> np.ndarray:
        return fleet.true_age

    def lookup(self, lives: Lives, training: np.ndarray, span: float) -> Lookup:
        ages = np.linspace(0, lives.exit.max(), _KNOTS)
        return Lookup(ages, residual_life(lives.take(training), ages, span))


@dataclass(frozen=True)
class StraightLine(Rule):
    """When the least-squares line through a unit's readings so far reaches the threshold."""

    column: str
    limit: float
    rises: bool

    name = "threshold"

    def reading(self, fleet: Fleet) -> np.ndarray:
        values = fleet.readings[:, fleet.columns.index(self.column)].astype(float)
        gap = (self.limit - values) * (1 if self.rises else -1)
        age = np.where(np.isnan(gap), np.nan, fleet.age)
        terms = pd.DataFrame({"n": age * 0 + 1, "t": age, "y": gap, "tt": age**2, "ty": age * gap})
        sums = terms.fillna(0).groupby(fleet.per_row(fleet.first)).cumsum()
        slope = (sums.n * sums.ty - sums.t * sums.y) / (sums.n * sums.tt - sums.t**2)
        gap_now = (sums.y - slope * sums.t) / sums.n + slope * fleet.age
        return np.where(slope < 0, gap_now / -slope, 1e30).clip(0, 1e30)

    def lookup(self, lives: Lives, training: np.ndarray, span: float) -> Lookup:
        return Lookup(np.array([0, span]), np.array([0, span]))


def rules_for(threshold: tuple[str, float, bool] | None) -> list[Rule]:
    """The baselines for a fleet, given its `Dataset.threshold`."""
    return [AgeAlone(), StraightLine(*threshold)] if threshold else [AgeAlone()]
