"""Use a finished run on today's fleet: predictions, lower bounds and what to replace."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd

from rul_jax.errors import require
from rul_jax.fleet import Fleet
from rul_jax.fleet.novelty import novelties
from rul_jax.maintenance.bounds import lower_bound, safety_margins
from rul_jax.maintenance.policy import Decision
from rul_jax.run.folder import open_run
from rul_jax.run.run import Run
from rul_jax.settings import Columns
from rul_jax.survival import share_outliving
from rul_jax.tables import Roles, Table
from rul_jax.tables.later import read_in_service

_UNITS_AT_ONCE = 512


def predict(
    run: Run | str | Path,
    table: Table | Fleet,
    *,
    pick: str | int | None = None,
    level: float = 0.9,
    decision: Decision | None = None,
    columns: Columns | None = None,
) -> pd.DataFrame:
    """One row per unit in service, most urgent first, from each unit's whole history so far."""
    run = open_run(run)
    require(0 < level < 1, f"level must be between 0 and 1, not {level}")
    require(run.data.columns, "this run was trained on prepared arrays; call run.model() on those")
    row = decision.row if decision else run.recommended if pick is None else run.row(pick)
    model = run.model(row)
    fleet = table if isinstance(table, Fleet) else _read(run, table, columns or Columns())

    inputs, apply = model.inputs(fleet), jax.jit(model.apply)
    batches = np.split(inputs, range(_UNITS_AT_ONCE, len(inputs), _UNITS_AT_ONCE))
    predictions = np.concatenate([apply(model.params, batch) for batch in batches])
    reasons, age = np.array(_novelties(run, row, fleet)), _ages(run, fleet)
    starts_vary = run.is_validated and np.ptp(run.units.lives.entry) > 0
    frame = pd.DataFrame(
        {
            "unit": fleet.units,
            "prediction": predictions,
            # Calibration says nothing about a unit that is unlike those it saw.
            "lower_bound": np.where(reasons == "", _lower_bounds(run, row, predictions, level), 0),
            "age": age if starts_vary else fleet.age[fleet.last],
            "out_of_range": reasons != "",
            "reason": reasons,
        }
    )
    frame = frame.sort_values(["prediction", "lower_bound"], kind="stable")
    if decision and decision.threshold is not None:
        frame["replace"] = pd.Series((predictions <= decision.threshold) | (age >= decision.age))
        frame = frame.sort_values("replace", ascending=False, kind="stable")
    return frame.reset_index(drop=True)


def _read(run: Run, table: Table, columns: Columns) -> Fleet:
    origin = run.data.origin
    trained = Roles(**origin["roles"]) if "roles" in origin else run.data.columns
    fleet = read_in_service(table, trained, columns, renewed=origin.get("renewed", False))
    in_service = fleet.censored | (fleet.left > 0)
    require(in_service.any(), "every unit in the table has failed, so there is none to rank")
    return fleet.take(in_service)


def can_bound(run: Run, level: float) -> bool:
    """Whether the run held out enough failures for a lower bound at that level."""
    return run.failures / (run.failures + 1) >= level


def ceiling(run: Run, row: int) -> float:
    """The highest label that a row can speak for: its training cap, or the size of the labels."""
    return min(run.table.cap[row], run.scoring.span)


def _lower_bounds(run: Run, row: int, predictions: np.ndarray, level: float) -> np.ndarray:
    # Members of every seed calibrate together; the ensemble tends to err less than they do.
    def for_all_seeds(values: np.ndarray) -> np.ndarray:
        return np.tile(values, run.seeds)

    if not can_bound(run, level):
        return np.zeros_like(predictions)
    weights, cap = run.truth.weights, ceiling(run, row)
    margins = safety_margins(
        np.hstack(run.members.validation[row]),
        for_all_seeds(run.truth.validation),
        cap,
        level,
        weights=None if weights is None else for_all_seeds(weights),
        ages=None if weights is None else for_all_seeds(run.units.ages),
    )
    return lower_bound(predictions, margins, cap).astype(np.float32)


def _ages(run: Run, fleet: Fleet) -> np.ndarray:
    """Each unit's age, counted as the run's lives are."""
    return (fleet.true_age if run.units.lives.entry.any() else fleet.age)[fleet.last]


def _oldest(run: Run) -> float:
    """Where most units outlive the records, only failures have a known label in their last cap."""
    lives = run.units.lives
    if not run.is_validated:
        return np.inf
    most_outlive = share_outliving(lives) > 0.5
    return lives.oldest - (run.scoring.time_scale if most_outlive else 0)


def _novelties(run: Run, row: int, fleet: Fleet) -> list[str]:
    variant = run.variant_of(row)
    assert variant.design.features and variant.envelope
    needs_history = variant.design.features.needs_history
    found = novelties(variant.envelope, fleet, run.scoring.time_scale, needs_history=needs_history)
    too_old = np.where(_ages(run, fleet) > _oldest(run), "older than the records speak for", "")
    return ["; ".join(filter(None, reasons)) for reasons in zip(found, too_old, strict=True)]
