"""Read a table of predictions that were made elsewhere."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from rul_jax.errors import require
from rul_jax.tables import Sheet, Table, names, read_table
from rul_jax.tables.flags import State, clear_states
from rul_jax.tables.guess.leakage import is_sorted

_TARGET = (
    r"(target|true|truth|groundtruth|actual|label|observed)(rul)?|y|ytrue|ytest|rul(true|actual)?"
)
_UNIT = f"{names.UNIT}|{names.UNIT_OR_SENSOR}"
_TIMES = f"{names.COUNTER}|{names.CLOCK}|{names.CLOCK_OR_SENSOR}|{names.DATE}"
_ENDINGS = f"{names.FAILED}|{names.FAILED_OR_ALARM}|{names.FAILED_OR_RUNNING}|{names.RUNNING}"
_NOT_PREDICTIONS = f"{_UNIT}|{_TIMES}|{_ENDINGS}|fold|seed|targetuncapped"
_ERRORS = r".*(error|residual|std|stdev|sigma|variance|uncertainty).*|err|diff|resid"
_STACKED = "pick|model"
_ROWS_COMPARED = 5000
_FEWEST_ROWS = 10  # fewer can follow another column's errors by chance


class PredictionColumns(NamedTuple):
    """What a table's columns were taken for."""

    target: str | None
    unit: str | None
    predictions: list[str]
    not_numbers: list[str]
    errors: list[str]

    def notes(self) -> Iterator[str]:
        """What was left out, and why."""
        if self.not_numbers:
            yield f"Left out as not numbers: {', '.join(map(repr, self.not_numbers))}."
        if self.errors:
            yield f"Left out as errors, and not predictions: {', '.join(map(repr, self.errors))}."


class Predicted(NamedTuple):
    """Some models' predictions for the same cases."""

    names: list[str]
    predictions: Float[np.ndarray, "models rows"]
    targets: Float[np.ndarray, " rows"] | None = None
    units: list[str] | None = None
    """Each row's unit."""
    columns: PredictionColumns | None = None

    @property
    def groups(self) -> np.ndarray:
        """Each row's unit as a number. With no units named, each row is one."""
        rows = self.predictions.shape[1]
        return np.arange(rows) if self.units is None else pd.factorize(np.array(self.units))[0]


def read_predictions(
    table: Table,
    *,
    target: str | None = None,
    prediction: str | list[str] | None = None,
    unit: str | None = None,
) -> Predicted:
    """Find the columns by their names, unless they are given. Every other number is a model's."""
    sheet = read_table(table, (unit,) if unit else ())
    return _read(sheet, _find_columns(sheet, target, prediction, unit))


def _find_columns(
    sheet: Sheet, target: str | None, prediction: str | list[str] | None, unit: str | None
) -> PredictionColumns:
    unit = sheet.named(unit) if unit else sheet.only(_UNIT, sheet.columns, "unit")
    target = sheet.named(target) if target else sheet.only(_TARGET, sheet.columns, "target")
    if prediction:
        given = [prediction] if isinstance(prediction, str) else prediction
        return PredictionColumns(target, unit, list(dict.fromkeys(map(sheet.named, given))), [], [])
    taken = {target, unit, *sheet.matching(_NOT_PREDICTIONS)}
    others = [column for column in sheet.columns if column not in taken]
    numeric = [column for column in others if sheet.is_numeric(column)]
    errors = _error_columns(sheet, target, numeric) if target else sheet.matching(_ERRORS)
    models = [column for column in numeric if column not in errors]
    require(models, f"{sheet.name} has no column of predictions; give --prediction COLUMN")
    text = [column for column in others if column not in (*numeric, *sheet.matching(_STACKED))]
    return PredictionColumns(target, unit, models, text, errors)


def _error_columns(sheet: Sheet, target: str, numeric: list[str]) -> list[str]:
    """The columns that are computed from another's errors, or are named so and unlike the truth."""
    truth = sheet.numbers(target)[:_ROWS_COMPARED]
    values = {column: sheet.numbers(column)[:_ROWS_COMPARED] for column in numeric}

    def is_derived(column: str) -> bool:
        own = values[column]
        if column in sheet.matching(_ERRORS):
            return not np.sqrt(np.mean((own - truth) ** 2)) < np.std(truth)
        if len(truth) < _FEWEST_ROWS or not np.ptp(truth) > 0 or _follows(own, truth):
            return False
        errors = [other - truth for name, other in values.items() if name != column]
        relative = [error / np.where(truth > 0, truth, np.nan) for error in errors]
        return any(_follows(own, error) for error in (*errors, *relative))

    return [column for column in numeric if is_derived(column)]


def _follows(values: np.ndarray, error: np.ndarray) -> bool:
    """Whether the values only rise or only fall with the error, on each side of zero."""
    sides = [values[side][np.argsort(error[side])] for side in (error < 0, error > 0)]
    return all(len(np.unique(side)) < 2 or len(side) < 3 or is_sorted(side) for side in sides)


def _read(sheet: Sheet, columns: PredictionColumns) -> Predicted:
    for column in sheet.matching(names.RUNNING):
        states = clear_states(sheet, column, State.RUNNING, State.FAILED)
        running = np.flatnonzero(states != State.FAILED)
        sheet.refuse(running, column, "this unit's true RUL is unknown; delete its rows")

    def filled(column: str) -> np.ndarray:
        numbers = sheet.numbers(column)
        sheet.filled(column, np.isnan(numbers))
        return numbers

    targets = filled(columns.target) if columns.target else None
    predictions = np.stack([filled(column) for column in columns.predictions])
    ids = sheet.text(columns.unit) if columns.unit else None
    units = None if ids is None else np.asarray(ids.cells, str)[ids.codes].tolist()
    models = Predicted(columns.predictions, predictions, targets, units, columns)
    naming = [column for column in sheet.matching(_STACKED) if column not in columns.predictions]
    if not naming or len(columns.predictions) > 1:
        return models
    # A "model" column may also name the kind of machine; then no unit has two of them.
    kinds = pd.Series(sheet.text(naming[0]).codes).groupby(models.groups).nunique()
    names_machines = columns.unit and kinds.max() == 1
    return models if names_machines else _unstacked(sheet, naming[0], models)


def _unstacked(sheet: Sheet, column: str, stacked: Predicted) -> Predicted:
    """Models that stand one under another, as in a run's ``predictions.csv``, side by side."""
    models = sheet.text(column)
    by_unit = np.argsort(stacked.groups, kind="stable")
    rows = {name: by_unit[models.codes[by_unit] == i] for i, name in enumerate(models.cells)}
    first = next(iter(rows.values()))
    labels = stacked.groups if stacked.targets is None else stacked.targets
    require(
        all(np.array_equal(labels[own], labels[first]) for own in rows.values()),
        f"{sheet.name}: each {column!r} must list the same targets in the same order; "
        "sort the rows, or rename the column if it does not name predictors",
    )
    return stacked._replace(
        names=list(rows),
        predictions=stacked.predictions[0, list(rows.values())],
        targets=None if stacked.targets is None else stacked.targets[first],
        units=stacked.units and [stacked.units[row] for row in first],
    )
