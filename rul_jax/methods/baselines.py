"""Run the chosen methods beside the two baselines: the MSE model, and its shifts."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from rul_jax.methods.base import Method, Outcome, Trainer, combine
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
    asked = [method.name for method in methods]
    shift = next((method for method in methods if isinstance(method, Shift)), shift or Shift())
    first = next((method for method in methods if isinstance(method, Trainer)), None)
    trained = first(sweep, points) if first else shift.trainer(sweep, mse_points(points))
    mse_row = best_mse(sweep, trained)

    outcomes = [trained]
    if sweep.problem.folds.held_out.size or shift.name in asked:  # else no shift can be chosen
        outcomes.append(shift.of(sweep, trained.take([mse_row])))
    outcomes += [method(sweep, points) for method in methods if method not in (first, shift)]
    together = combine(outcomes, sweep.scoring)
    together.rows["candidate"] = together.rows.method.isin(asked)
    return Compared(together, mse_row)
