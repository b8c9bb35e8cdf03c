"""Choices that are judged fairly: each fold is predicted by what the other folds chose."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from rul_jax.results.affine import Correction, Limit, Sample, bounds_of, fit
from rul_jax.results.custom import mean_by_unit
from rul_jax.results.inference import Choice, Side
from rul_jax.results.record import Record
from rul_jax.results.splits import Cases, Split
from rul_jax.results.table import Role, valid, variant_of

_NEARBY = np.linspace(-3, 3, 9)  # standard errors, within which a resample's fit is looked for


def as_given(split: Split, row: int) -> Side:
    """A row that the split's labels did not choose."""
    return Side(split.alone(split.predictions[row]), row)


def cross_fitted(choice: Choice, row: int | None = None, like: Cases | None = None) -> Side:
    """The rows that are chosen, in the split's own folds or in those of cases ``like`` its own.

    ``row`` is the choice of all units, where that is known.
    """
    split, rows = choice.split, np.array(choice.rows)
    if len(rows) == 1:
        return as_given(split, int(rows[0]))
    cases = split.cases.with_folds_of(like) if like else split.cases
    by_fold = rows[(choice.criterion @ cases.other_folds.T).argmin(0)]
    chosen = by_fold[cases.folds[cases.unit]]
    predictions = np.take_along_axis(split.predictions, chosen[None, None, None], 0)[0]
    overall = int(rows[choice.criterion.mean(1).argmin()]) if row is None else row
    return Side(split.alone(predictions), overall, choice=choice)


def lowest(split: Split, metric: str, rows: Sequence[int], *, clipped: bool = False) -> Choice:
    """The choice of the row with the lowest of one of the built-in metrics."""
    return Choice(split, rows, split.by_unit(metric, clipped=clipped)[rows].mean(1))


def corrected(
    record: Record,
    models: Sequence[int],
    role: Role,
    metric: str,
    equal: tuple[str, Side] | None = None,
) -> Side:
    """The best of some MSE models with a shift or affine, fitted for a metric on the other folds.

    With ``equal``, it may be no worse than another side in a second metric.
    """
    split, has_slope = record.validation, role == Role.AFFINE
    cases, scoring = split.cases, split.scoring
    targets = scoring.weighted(cases.rul, cases.weights)

    def sample(row: int, units: Bool[np.ndarray, " units"]) -> Sample:
        raw, bounds = _unclipped(record, row)
        return Sample.of(raw, targets, units[cases.unit], scoring, bounds)

    def fit_on(units: Bool[np.ndarray, " units"]) -> tuple[int, Correction]:
        limit = None
        if equal:
            name, ours = equal
            own = Sample.of(ours.split.predictions, targets, units[cases.unit], scoring)
            limit = Limit(name, own.metrics(name)(Correction([1.0], [0.0])).item())
        fits = {row: fit(sample(row, units), metric, limit, has_slope=has_slope) for row in models}
        row = min(fits, key=lambda row: fits[row].rank)
        return row, fits[row].correction

    with ThreadPoolExecutor() as pool:
        (row, correction), *by_fold = pool.map(fit_on, [cases.folds >= 0, *cases.other_folds])
    each = np.stack([_moved(record, *found) for found in by_fold])
    predictions = np.take_along_axis(each, cases.folds[cases.unit][None, None, None], 0)[0]

    steps = _NEARBY / np.sqrt(cases.groups.max() + 1)
    nearby = sample(row, cases.folds >= 0).around(correction, steps, has_slope=has_slope)
    others = replace(split, predictions=np.stack([_moved(record, row, x) for x in nearby]))
    choice = _choice(others, metric, equal)
    return Side(
        split.alone(predictions), _nearest(record, row, role, correction), correction, choice
    )


def _unclipped(record: Record, mse: int) -> tuple[np.ndarray, tuple[float, float]]:
    """An MSE model's raw predictions, in the shape of a split's row; and their bounds."""
    table = record.table
    raw = record.unclipped[table.index[table.role == Role.MSE].get_loc(mse)]
    return raw.reshape(len(raw), 1, -1), bounds_of(table.loc[mse], record.scoring)


def _moved(record: Record, mse: int, correction: Correction) -> np.ndarray:
    raw, bounds = _unclipped(record, mse)
    return correction.apply(raw).clip(*bounds)


def _choice(split: Split, metric: str, equal: tuple[str, Side] | None) -> Choice | None:
    """`corrected`'s choice, as one among a split's rows; ``None`` if a metric is not a mean."""
    rows = list(range(len(split.predictions)))
    criterion = mean_by_unit(split, metric, rows, clipped=True)
    if criterion is None:
        return None
    if equal is None:
        return Choice(split, rows, criterion)
    name, ours = equal
    theirs = mean_by_unit(split, name, rows, clipped=True)
    limit = mean_by_unit(ours.split, name, [0], clipped=True)
    return (
        None if theirs is None or limit is None else Choice(split, rows, criterion, theirs - limit)
    )


def _nearest(record: Record, mse: int, role: Role, correction: Correction) -> int | None:
    """The row that stands for a correction of one MSE model, if the table has any."""
    rows = valid(variant_of(record.table, mse), role)
    distance = (rows["shift"] - correction.offset).abs().fillna(0)
    return int(distance.idxmin()) if len(rows) else None
