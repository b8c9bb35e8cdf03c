"""Choices that are judged fairly: each fold is predicted by what the other folds chose."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Bool

from rul_jax.results.affine import Correction, Limit, Sample, bounds_of, fit
from rul_jax.results.inference import Side
from rul_jax.results.record import Record
from rul_jax.results.splits import Split
from rul_jax.results.table import Role, valid, variant_of

Mask = Bool[np.ndarray, " units"]
Rule = Callable[[Mask], int]
"""From some of the validation units to the row that they choose."""


def as_given(split: Split, row: int) -> Side:
    """A row that the split's labels did not choose."""
    return Side(split.alone(split.predictions[row]), row)


def cross_fitted(split: Split, rule: Rule, row: int | None = None) -> Side:
    """The rows that a rule chooses. ``row`` is its choice on all units, where that is known."""
    cases = split.cases
    chosen = np.array([rule(units) for units in cases.other_folds])[cases.folds[cases.unit]]
    predictions = np.take_along_axis(split.predictions, chosen[None, None, None], 0)[0]
    return Side(split.alone(predictions), rule(cases.folds >= 0) if row is None else row)


def best(split: Split, metric: str, rows: Sequence[int], *, clipped: bool = False) -> Rule:
    """The rule that takes the row with the lowest metric."""

    def rule(units: Mask) -> int:
        values = split.values(metric, rows, units, clipped=clipped)
        return int(rows[np.nan_to_num(values, nan=np.inf).argmin()])

    return rule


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
    split, table = record.validation, record.table
    cases, scoring = split.cases, split.scoring
    targets = scoring.weighted(cases.rul, cases.weights)
    unclipped = dict(zip(table.index[table.role == Role.MSE], record.unclipped, strict=True))

    def fit_on(units: Mask) -> tuple[int, Correction, np.ndarray]:
        where, limit, found = units[cases.unit], None, []
        if equal:
            name, ours = equal
            measure = Sample.of(ours.split.predictions, targets, where, scoring).metrics(name)
            limit = Limit(name, measure(Correction([1.0], [0.0])).item())
        for row in models:
            raw, bounds = unclipped[row], bounds_of(table.loc[row], scoring)
            sample = Sample.of(raw, targets, where, scoring, bounds)
            correction, rank = fit(sample, metric, limit, has_slope=role == Role.AFFINE)
            found.append((rank, row, correction, correction.apply(raw).clip(*bounds)))
        return min(found, key=lambda each: each[0])[1:]

    with ThreadPoolExecutor() as pool:
        (row, correction, _), *by_fold = pool.map(fit_on, [cases.folds >= 0, *cases.other_folds])
    predictions = np.empty_like(split.predictions[0])
    for fold, (*_, moved) in enumerate(by_fold):
        where = cases.folds[cases.unit] == fold
        predictions[..., where] = moved.reshape(predictions.shape)[..., where]
    return Side(split.alone(predictions), _nearest(record, row, role, correction), correction)


def _nearest(record: Record, mse: int, role: Role, correction: Correction) -> int | None:
    """The row that stands for a correction of one MSE model, if the table has any."""
    rows = valid(variant_of(record.table, mse), role)
    distance = (rows["shift"] - correction.offset).abs().fillna(0)
    return int(distance.idxmin()) if len(rows) else None
