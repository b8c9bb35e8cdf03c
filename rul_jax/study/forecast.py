"""Use a finished run on today's fleet: predictions, lower bounds and a replacement policy."""

import math
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from rul_jax.analysis import decisions
from rul_jax.data import Fleet
from rul_jax.data.novelty import doubts
from rul_jax.data.tables import Roles, Table
from rul_jax.data.tables.later import read_in_service
from rul_jax.errors import require
from rul_jax.run.design import features_of
from rul_jax.run.folder import open_run
from rul_jax.run.run import Run
from rul_jax.settings import Columns

_UNITS_AT_ONCE = 512


class Costs(NamedTuple):
    """What maintenance costs, and how long a planned replacement takes to arrange."""

    failure: float
    replacement: float
    lead_time: float = 0.0


class Decision(NamedTuple):
    """Order a replacement once the prediction of ``row`` is at most ``threshold``."""

    row: int
    threshold: float
    comparison: pd.DataFrame
    """That policy beside fixed-age replacement and perfect foresight, on validation units."""


def decide(run: Run | str | Path, costs: Costs) -> Decision:
    """The frontier point and threshold with the lowest cost per unit of time."""
    run = open_run(run)
    run.require_validation()
    require(
        0 < costs.replacement <= costs.failure < math.inf,
        "costs must be positive, and a failure must cost at least as much as a replacement",
    )
    within_cap = 0 <= costs.lead_time < run.span
    require(within_cap, f"lead time must be from 0 to under the cap, {run.span:g}")
    life, rows = run.units.life, run.frontier.index
    thresholds = np.linspace(0, run.span, 100, endpoint=False)
    ages = np.linspace(0, life.max() * 1.005, 202)[1:]

    def cheapest(life_left: np.ndarray) -> decisions.Policy:
        return decisions.cheapest_policy(life_left, life, costs.failure, costs.replacement)

    predictions = run.members.validation[rows].mean(1)
    alarms = [
        decisions.life_left_at_alarm(p, run.truth.validation, thresholds) for p in predictions
    ]
    by_model = cheapest(np.concatenate(alarms) - costs.lead_time)
    by_age = cheapest(life - ages[:, None])
    point, level = divmod(by_model.option, len(thresholds))
    policies = {
        f"order when the prediction is at most {thresholds[level]:.4g}": by_model,
        f"replace at age {ages[by_age.option]:.4g}": by_age,
        "perfect foresight": cheapest(np.zeros((1, len(life)))),
    }
    comparison = pd.DataFrame(
        [(name, found.cost_rate, found.missed, found.wasted) for name, found in policies.items()],
        columns=["policy", "cost per unit of time", "missed failures", "mean wasted life"],
    )
    return Decision(int(rows[point]), float(thresholds[level]), comparison)


def predict(
    run: Run | str | Path,
    table: Table | Fleet,
    *,
    pick: str | int | None = None,
    level: float = 0.9,
    decision: Decision | None = None,
    columns: Columns | None = None,
) -> pd.DataFrame:
    """One row per unit, most urgent first, from each unit's whole history so far."""
    run = open_run(run)
    require(0 < level < 1, f"level must be between 0 and 1, not {level}")
    require(run.scalers, "this run was trained on prepared arrays; call run.model() on such arrays")
    row = decision.row if decision else run.row(pick)
    model = run.model(row)
    fleet = table if isinstance(table, Fleet) else _read(run, table, columns or Columns())

    inputs, apply = model.inputs(fleet), jax.jit(model.apply)
    batches = np.split(inputs, range(_UNITS_AT_ONCE, len(inputs), _UNITS_AT_ONCE))
    predictions = np.concatenate([apply(model.params, batch) for batch in batches])
    reasons = np.array(_doubts(run, fleet))
    frame = pd.DataFrame(
        {
            "unit": fleet.units,
            "prediction": predictions,
            # Calibration says nothing about a unit that is unlike those it saw.
            "lower_bound": np.where(reasons == "", _lower_bounds(run, row, predictions, level), 0),
            "age": fleet.age[fleet.last],
            "out_of_range": reasons != "",
            "reason": reasons,
        }
    )
    if decision:
        frame["replace"] = predictions <= decision.threshold
    return frame.sort_values(["prediction", "lower_bound"], kind="stable", ignore_index=True)


def _read(run: Run, table: Table, columns: Columns) -> Fleet:
    origin = run.data.origin
    trained = Roles(**origin["roles"]) if "roles" in origin else run.data.columns
    return read_in_service(table, trained, columns, renewed=origin.get("renewed", False))


def _lower_bounds(run: Run, row: int, predictions: np.ndarray, level: float) -> np.ndarray:
    # Members of every seed calibrate together; the ensemble tends to err less than they do.
    calibration = np.hstack(run.members.validation[row])
    targets = np.tile(run.truth.validation, run.settings.seeds)
    margins = decisions.safety_margins(calibration, targets, run.ceiling(row), level)
    return decisions.lower_bound(predictions, margins, run.ceiling(row)).astype(np.float32)


def _doubts(run: Run, fleet: Fleet) -> list[str]:
    features = features_of(run.settings, run.scoring)
    assert features and run.envelope
    time_scale = run.scoring.time_scale
    return doubts(
        run.envelope, run.scalers[0], fleet, time_scale, needs_history=features.needs_history
    )
