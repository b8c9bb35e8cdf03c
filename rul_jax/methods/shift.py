"""``shift``: the MSE model plus a constant, which is the baseline to beat."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rul_jax.errors import require
from rul_jax.methods.base import Method, Outcome, Readout, Stage, Trainer, combine
from rul_jax.methods.branch import Branch
from rul_jax.results.affine import Correction
from rul_jax.results.table import shifts_of
from rul_jax.sweep import Sweep
from rul_jax.training import Recipe


@dataclass(frozen=True)
class Shift(Method):
    """Move the MSE model's predictions by each of some constants."""

    shifts: Sequence[float] | None = None
    """By default those of the sweep's grid, or else 41 that reach a quarter of the cap."""
    trainer: Trainer | None = None
    """What trains the MSE model if no other method does. By default it is the protocol's method."""

    name = "shift"

    def __call__(self, sweep: Sweep, points: pd.DataFrame) -> Outcome:
        trained = self.train(sweep, points)
        moved = self.of(sweep, trained.take([best_mse(sweep, trained)]))
        return dataclasses.replace(moved, stages=trained.stages, effort=trained.effort)

    def train(self, sweep: Sweep, points: pd.DataFrame) -> Outcome:
        """The MSE models among the points."""
        return dataclasses.replace((self.trainer or Branch())(sweep, _mse_points(points)))

    def of(self, sweep: Sweep, model: Outcome) -> Outcome:
        """The shifts of an outcome with one row."""
        cap = model.rows.cap.item()
        span = cap if np.isfinite(cap) else sweep.scoring.time_scale
        moved = Outcome(*shifts_of(model.rows, model.predictions, self.shifts, span))
        moved.means[moved.rows["shift"].to_numpy() == 0] = model.means  # a tie, to the last digit
        return moved

    def readout(self, recipe: Recipe, row: pd.DataFrame, stage: Stage) -> Readout:
        correction = Correction.of(row.iloc[0])
        return lambda outputs: correction.apply(outputs[..., 0])


def _mse_points(points: pd.DataFrame) -> pd.DataFrame:
    """The points of the MSE model, of which there are several if a shared constant is swept."""
    require((points.loss == "mse").any(), "the baselines need mse among the recipe's losses")
    return points[points.loss == "mse"]


def best_mse(sweep: Sweep, trained: Outcome) -> int:
    """The position of the valid MSE row with the least validation error, or else of the first."""
    positions = _mse_points(trained.rows).index.to_numpy()
    (rul, _, weights), scoring = sweep.problem.truth, sweep.scoring
    error = np.zeros(len(positions))
    if rul.size and len(positions) > 1:
        predictions = combine([trained.take(positions)], scoring).predictions.validation
        error = scoring.by_unit(predictions, rul, weights).mse.mean((1, 2))
    is_flagged = trained.rows.status[positions] != "ok"
    return int(positions[np.lexsort((error, is_flagged))[0]])
