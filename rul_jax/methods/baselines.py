"""Run the chosen methods beside the baselines: the MSE model, its shifts, and the rules."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from rul_jax.data import Fleet
from rul_jax.methods.base import Method, Outcome, Trainer, combine
from rul_jax.methods.rules import rules_for
from rul_jax.methods.shift import Shift, best_mse, mse_points
from rul_jax.sweep import Sweep


class Compared(NamedTuple):
    """What `with_baselines` returns."""

    outcome: Outcome
    """Its ``candidate`` column tells the rows that were asked for from the baselines."""
    mse_row: int


def with_baselines(
    methods: Sequence[Method], sweep: Sweep, points: pd.DataFrame, shift: Shift | None = None
) -> Compared:
    """Every method's rows. The first trainer among them also provides the MSE model."""
    trainers = [method for method in methods if isinstance(method, Trainer)]
    shifts = [method for method in methods if isinstance(method, Shift)]
    shift = shifts[0] if shifts else shift or Shift()
    trained = trainers[0](sweep, points) if trainers else shift.trainer(sweep, mse_points(points))
    mse_row = best_mse(sweep, trained)

    outcomes = [trained]
    can_choose_a_shift = sweep.problem.folds.held_out.size > 0
    if can_choose_a_shift or shifts:
        outcomes.append(shift.of(sweep, trained.take([mse_row])))
    done = [*trainers[:1], *shifts]
    outcomes += [method(sweep, points) for method in methods if method not in done]
    data = sweep.problem.data
    if can_choose_a_shift and isinstance(data.train, Fleet):
        outcomes += [rule(sweep) for rule in rules_for(data.threshold)]
    together = combine(outcomes, sweep.scoring)
    together.rows["candidate"] = together.rows.method.isin([method.name for method in methods])
    return Compared(together, mse_row)
