"""Score a sweep's outcome, mark its frontier, and put its `Run` together."""

import numpy as np
import pandas as pd

from rul_jax.data import Dataset
from rul_jax.data.novelty import fit_envelope
from rul_jax.errors import InputError, require
from rul_jax.features import Auto
from rul_jax.methods import Outcome
from rul_jax.methods.baselines import Compared
from rul_jax.run.design import Design
from rul_jax.run.record import Platform, Source, Units
from rul_jax.run.run import Run
from rul_jax.scoring import Scoring, Truth, evaluate, on_frontier
from rul_jax.sweep import Problem


class NothingSound(InputError):
    """Every candidate was flagged, so there is no run to keep."""


def tabulate(
    outcome: Outcome, truth: Truth, scoring: Scoring, constants: list[str]
) -> pd.DataFrame:
    """A run's table: each row's point, figures and status, and whether it is on the frontier."""
    first = ["method", "loss", *constants, "shift"]
    figures = evaluate(outcome.predictions, truth, scoring)
    rest = outcome.rows.drop(columns=first, errors="ignore")
    table = pd.concat([outcome.rows.reindex(columns=first), figures, rest], axis=1)

    if truth.validation.size:
        overflown = (table.status == "ok") & ~np.isfinite(table.val_score)
        table.loc[overflown, "status"] = "diverged"
    eligible = table.candidate & (table.status == "ok")
    table["on_frontier"] = on_frontier(figures.where(eligible), scoring)
    if not eligible.any():
        raise NothingSound(
            f"every grid point was flagged ({', '.join(table.status[table.candidate].unique())}); "
            "check the learning rate, the epochs, the score's scales and that the sensors show wear"
        )
    has_frontier = table.on_frontier.any() or not truth.validation.size
    require(has_frontier, f"no point has finite {' and '.join(scoring.axes)}; targets may be 0")
    return table


def digests(data: Dataset) -> dict[str, str]:
    """`Source.sha256`."""
    parts = {"train": data.train, "test": data.test}
    return {name: records.digest() for name, records in parts.items() if records is not None}


def assemble(design: Design, problem: Problem, compared: Compared) -> Run:
    """The run of a finished sweep."""
    data, outcome = problem.data, compared.outcome
    constants = list(design.points.columns.drop("loss"))
    return Run(
        settings=design.settings,
        data=_source(design, problem),
        units=_units(problem),
        truth=problem.truth,
        table=tabulate(outcome, problem.truth, design.scoring, constants),
        constants=constants,
        mse_row=compared.mse_row,
        members=outcome.predictions,
        stages=outcome.stages,
        scalers=problem.scalers,
        envelope=fit_envelope(problem.scalers[0], data.train) if problem.scalers else None,
        steps=design.recipe.steps,
        effort=outcome.effort,
        platform=Platform.here(),
    )


def _source(design: Design, problem: Problem) -> Source:
    data = problem.data
    return Source(
        name=data.name,
        sha256=digests(data),
        units=len(data.train.units),
        rows=data.train.size,
        columns=list(data.train.columns),
        time_unit=data.time_unit,
        notes=[*data.notes, *_on_features(problem)],
        feature_shape=list(problem.rows(problem.folds.count - 1).features.shape[1:]),
        extent=design.extent,
        origin=data.origin,
    )


def _on_features(problem: Problem) -> list[str]:
    if not isinstance(problem.features, Auto):
        return []
    trees = sum(bool(scaler.learned["uses_trees"]) for scaler in problem.scalers)
    return [
        f"Folds that chose trees as features: {trees}; history: {len(problem.scalers) - trees}."
    ]


def _units(problem: Problem) -> Units:
    train, test, folds = problem.data.train, problem.data.test, problem.folds
    return Units(
        validation=train.units[folds.validated].tolist(),
        life=train.life[folds.validated],
        fold=folds.held_out,
        test=[] if test is None else test.per_row(test.units)[test.scored].tolist(),
        lives=problem.lives,
        ages=train.true_age[folds.cuts].astype(np.float32),
    )
