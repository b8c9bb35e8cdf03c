"""Run the chosen methods beside the baselines: the MSE model, its corrections, and the rules."""

import dataclasses
from collections.abc import Sequence

import pandas as pd

from rul_jax.fleet import Fleet
from rul_jax.methods.base import Method, Outcome, Trainer, combine
from rul_jax.methods.branch import Branch
from rul_jax.methods.rules import rules_for
from rul_jax.methods.shift import Shift, best_mse
from rul_jax.results.affine import affine_of
from rul_jax.results.table import Role
from rul_jax.sweep import Sweep


def with_baselines(
    methods: Sequence[Method], sweep: Sweep, points: pd.DataFrame, shift: Shift | None = None
) -> Outcome:
    """Every method's rows, each with its ``role``, and whether it was asked for as a ``candidate``.

    The first trainer among the methods also provides the MSE model.
    """
    trainers = [method for method in methods if isinstance(method, Trainer)]
    shifts = [method for method in methods if isinstance(method, Shift)]
    shift = shifts[0] if shifts else shift or Shift()
    trained = _run(trainers[0], sweep, points) if trainers else shift.train(sweep, points)
    mse_row = best_mse(sweep, trained)
    mse = trained.take([mse_row])

    outcomes = [trained]
    is_validated = sweep.problem.folds.held_out.size > 0
    if is_validated or shifts:
        outcomes.append(shift.of(sweep, mse))
    done = [*trainers[:1], *shifts]
    outcomes += [_run(method, sweep, points) for method in methods if method not in done]
    if is_validated:
        affine = affine_of(mse.rows, mse.predictions, sweep.problem.truth, sweep.scoring)
        outcomes.append(Outcome(*affine))
    data = sweep.problem.data
    if is_validated and isinstance(data.train, Fleet):
        outcomes += [rule(sweep) for rule in rules_for(data.threshold)]
    together = combine(outcomes, sweep.scoring)
    rows = together.rows
    rows["role"] = rows.get("role", pd.Series(None, rows.index, str)).fillna(Role.MODEL.value)
    rows.loc[mse_row, "role"] = Role.MSE.value
    rows["candidate"] = rows.method.isin([method.name for method in methods])
    unclipped = mse.predictions.validation
    return dataclasses.replace(together, unclipped=unclipped).scored(together.means)


def _run(method: Method, sweep: Sweep, points: pd.DataFrame) -> Outcome:
    """A user's method may have changed predictions in place, so they are scored afresh."""
    outcome = method(sweep, points)
    return outcome if type(method) is Branch else dataclasses.replace(outcome)
