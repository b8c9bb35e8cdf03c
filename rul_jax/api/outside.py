"""Predictions from a table, which become `Results` on test units."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from rul_jax.errors import InputError, require
from rul_jax.results.results import Results
from rul_jax.results.splits import Source, Units, as_names
from rul_jax.results.table import Role
from rul_jax.scoring import Predictions, Scoring, Truth
from rul_jax.settings import require_positive
from rul_jax.study.contenders import pairs
from rul_jax.study.scores import Scores, scores_of
from rul_jax.tables import Table
from rul_jax.tables.predictions import Predicted, read_predictions


def score(
    table: Table,
    *,
    target: str | None = None,
    prediction: str | list[str] | None = None,
    unit: str | None = None,
    cap: float | None = None,
    early_scale: float = 13.0,
    late_scale: float = 10.0,
) -> Scores:
    """Score each prediction column of a table against its target column, capped if asked."""
    for name, value in {"early_scale": early_scale, "late_scale": late_scale, "cap": cap}.items():
        require_positive(name, value, infinite=name == "cap")
    found = read_predictions(table, target=target, prediction=prediction, unit=unit)
    require(
        found.targets is not None, "no column of the table holds the true RUL; give --target COLUMN"
    )
    scoring = Scoring(cap or math.inf, early_scale, late_scale, clip=False)
    scores = scores_of(_as_results(found, scoring, "your predictions"))
    return scores._replace(notes=[*_how_read(found, scores.results), *scores.notes])


def _how_read(found: Predicted, results: Results) -> Iterator[str]:
    columns, scoring = found.columns, results.scoring
    assert columns
    capped = f"capped at {scoring.cap:g}" if math.isfinite(scoring.cap) else "as given"
    yield (
        f"Target {columns.target!r}, {capped}; predictions {', '.join(map(repr, found.names))}; "
        f"{results.data.rows:,} rows; scales {scoring.early_scale:g} early and "
        f"{scoring.late_scale:g} late."
    )
    how = (
        f" by {columns.unit!r}" if columns.unit else ": with no unit column, each row counts as one"
    )
    yield f"Intervals are 95%, over {results.data.units:,} units{how}."
    yield from columns.notes()


def _as_results(found: Predicted, scoring: Scoring, name: str) -> Results:
    """With a row for each model, and no validation units."""
    models, rows = found.predictions.shape
    assert found.targets is not None
    ids, nothing = np.arange(1, rows + 1) if found.units is None else found.units, np.zeros(0, int)
    points = pd.DataFrame({"model": found.names, "method": "", "loss": "", "status": "ok"})
    return Results.from_points(
        points.assign(role=Role.MODEL.value, candidate=True),
        members=Predictions(np.zeros((models, 1, 0)), found.predictions[:, None, None]),
        unclipped=np.zeros((0, 1, 0)),
        truth=Truth(nothing, found.targets),
        units=Units.from_ids(nothing, nothing, nothing, ids),
        scoring=scoring,
        data=Source(name, int(found.groups.max()) + 1, rows),
        static_parameters=["model"],
    )


def results_beside(name: str, found: Predicted, others: Sequence[Results]) -> dict[str, Results]:
    """Each of the table's models by name, on the test units of those ``others`` that it fits."""
    fits = [(x, aligned) for x in others if (aligned := _aligned(name, found, x))]
    if fits:
        like, found = fits[0]
        is_clear = all(pairs(like, other, "test") for other, _ in fits)
        require(is_clear, f"{name} fits the test units of several runs; add a target column")
        scoring = dataclasses.replace(like.scoring, metrics={}, axes=("rmse", "score"))
    elif found.targets is None or any(len(other.table) > 1 for other in others):
        has_test = any(other.truth.test.size for other in others)
        require(has_test or not others, f"{name} is taken as test predictions, but no run has any")
        raise InputError(
            f"{name} does not fit any run's test units: it needs a prediction for each, by "
            "a unit column or in their order, and any targets must be the run's"
        )
    else:
        scoring = Scoring(cap=math.inf, clip=False)
    each = {}
    for column, values in zip(found.names, found.predictions, strict=True):
        model = name if len(found.names) == 1 else f"{name}, {column}"
        alone = found._replace(names=[column], predictions=values[None])
        each[model] = _as_results(alone, scoring, f"targets of {name}")
    return each


def _aligned(name: str, found: Predicted, like: Results) -> Predicted | None:
    """The predictions with the test cases of other results, if they are of those."""
    rul, scoring = like.truth.test, like.scoring
    if found.predictions.shape[1] != len(rul):
        return None
    order = _order_of(name, found, like)
    if order is None:
        return None
    known = scoring.targets(rul)
    if found.targets is not None and not np.allclose(
        scoring.targets(found.targets[order]), known, 1e-4
    ):
        return None
    # The run's own predictions stop at the cap, so these must not count as late for passing it.
    clipped = np.clip(found.predictions[:, order], *scoring.bounds(scoring.cap))
    return found._replace(predictions=clipped, targets=rul, units=list(like.units.test))


def _order_of(name: str, found: Predicted, like: Results) -> np.ndarray | None:
    """The table's row for each test case: by unit, and within a unit by label."""
    order = np.arange(len(like.truth.test))
    if found.units is None:
        require(
            found.targets is not None or not like.data.test_reordered,
            f"{name} has no unit ids, and the run sorted its test table's units, so their order is "
            "not known; give a table with a unit column",
        )
        return order
    ours, theirs = np.array(as_names(like.units.test)), np.array(as_names(found.units))
    if not np.array_equal(np.sort(ours), np.sort(theirs)):
        return None
    require(
        found.targets is not None or len(set(ours)) == len(ours),
        f"{name} has several rows for a unit; add a target column to tell them apart",
    )
    labels = order if found.targets is None else found.targets
    order[np.lexsort((like.truth.test, ours))] = np.lexsort((labels, theirs))
    return order
