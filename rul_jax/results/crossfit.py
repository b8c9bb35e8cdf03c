"""Choices that are judged fairly: each fold is predicted by what the other folds chose."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from rul_jax.analysis import non_dominated
from rul_jax.results.affine import Correction, Fitted, Limit, Sample, bounds_of, fit
from rul_jax.results.custom import mean_by_unit
from rul_jax.results.inference import Choice, Side
from rul_jax.results.record import Record
from rul_jax.results.splits import Cases, Split
from rul_jax.results.table import Role, valid, variant_of

_NEARBY = np.linspace(-3, 3, 9)  # standard errors, within which a resample's fit is looked for


class Equal(NamedTuple):
    """A second metric, in which a baseline may be no worse than the other side."""

    metric: str
    ours: Side

    def limit_on(self, units: Bool[np.ndarray, " units"]) -> Limit:
        """What the other side has on some of the units."""
        split = self.ours.split
        own = _Unclipped(split.predictions[0], (-np.inf, np.inf), split).on(units)
        return Limit(self.metric, own.metrics(self.metric)(Correction([1.0], [0.0])).item())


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
    predictions = _for_each_fold(split.predictions, by_fold, cases)
    overall = int(rows[choice.criterion.mean(1).argmin()]) if row is None else row
    return Side(split.alone(predictions), overall, choice=choice)


def lowest(split: Split, metric: str, rows: Sequence[int], *, clipped: bool = False) -> Choice:
    """The choice of the row with the lowest of one of the built-in metrics."""
    return Choice(split, rows, split.by_unit(metric, clipped=clipped)[rows].mean(1))


def trading_off(split: Split, rows: pd.DataFrame, row: int) -> Choice | None:
    """The choice of a point on the rows' frontier, as the best at the trade-off that holds there.

    That is the slope between its neighbours. ``None`` if an axis is not a mean.
    """
    scoring, index = split.scoring, rows.index.tolist()
    is_at_hand = all(scoring.metrics.get(axis, True) for axis in scoring.axes)
    x, y = (mean_by_unit(split, axis, index) if is_at_hand else None for axis in scoring.axes)
    if x is None or y is None:
        return None
    means, own = np.c_[x.mean(1), y.mean(1)], index.index(row)
    front = np.union1d(np.flatnonzero(non_dominated(means)), own)
    front = front[np.argsort(means[front, 0])].tolist()
    place = front.index(own)
    neighbours = means[front[max(place - 1, 0) : place + 2]]
    of_y, of_x = np.ptp(neighbours, axis=0) if len(neighbours) > 1 else np.abs(means[own])
    criterion = of_x * x + of_y * y
    # A point in a hollow of the frontier is best at no slope, and needs a head start.
    criterion[own] -= (1 + 1e-6) * (criterion[own].mean() - criterion.mean(1).min())
    return Choice(split, index, criterion)


class _Unclipped(NamedTuple):
    """An MSE model's raw validation predictions."""

    predictions: Float[np.ndarray, "seeds 1 cases"]
    bounds: tuple[float, float]
    split: Split

    @classmethod
    def of(cls, record: Record, row: int) -> "_Unclipped":
        table = record.table
        raw = record.unclipped[table.index[table.role == Role.MSE].get_loc(row)]
        bounds = bounds_of(table.loc[row], record.scoring)
        return cls(raw.reshape(len(raw), 1, -1), bounds, record.validation)

    def on(self, units: Bool[np.ndarray, " units"]) -> Sample:
        cases, scoring = self.split.cases, self.split.scoring
        targets = scoring.weighted(cases.rul, cases.weights)
        return Sample.of(self.predictions, targets, units[cases.unit], scoring, self.bounds)

    def moved(self, correction: Correction) -> Float[np.ndarray, "seeds 1 cases"]:
        return correction.apply(self.predictions).clip(*self.bounds)


def corrected(
    record: Record, models: Sequence[int], role: Role, metric: str, equal: Equal | None = None
) -> Side:
    """The best of some MSE models, with a shift or affine that the other folds fit."""
    split, cases, has_slope = record.validation, record.validation.cases, role == Role.AFFINE
    raw, everyone = {row: _Unclipped.of(record, row) for row in models}, cases.folds >= 0

    def fit_on(units: Bool[np.ndarray, " units"]) -> tuple[int, Fitted]:
        limit = equal.limit_on(units) if equal else None
        fits = {row: fit(raw[row].on(units), metric, limit, has_slope=has_slope) for row in models}
        row = min(fits, key=lambda row: fits[row].rank)
        return row, fits[row]

    with ThreadPoolExecutor() as pool:
        (row, (correction, (excess, _))), *by_fold = pool.map(
            fit_on, [everyone, *cases.other_folds]
        )
    each = np.stack([raw[chosen].moved(fitted.correction) for chosen, fitted in by_fold])
    held_out = split.alone(_for_each_fold(each, np.arange(len(each)), cases))

    steps = _NEARBY / np.sqrt(cases.groups.max() + 1)
    nearby = raw[row].on(everyone).around(correction, steps, has_slope=has_slope)
    others = replace(split, predictions=np.stack([*map(raw[row].moved, nearby)]))
    stands_for = _nearest(record, row, role, correction)
    return Side(held_out, stands_for, correction, _choice(others, metric, equal), not excess > 0)


def _for_each_fold(predictions: np.ndarray, rows: np.ndarray, cases: Cases) -> np.ndarray:
    """Each case's predictions by the row of its own fold."""
    return np.take_along_axis(predictions, rows[cases.folds[cases.unit]][None, None, None], 0)[0]


def _choice(split: Split, metric: str, equal: Equal | None) -> Choice | None:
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
