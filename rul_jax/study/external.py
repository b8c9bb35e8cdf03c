"""Score predictions that were made elsewhere."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from rul_jax import analysis, metrics
from rul_jax._arrays import exact
from rul_jax.data.tables import Sheet, Table, names, read_table
from rul_jax.data.tables.flags import State, clear_states
from rul_jax.data.tables.guess.hindsight import is_sorted
from rul_jax.errors import InputError, require
from rul_jax.run.run import FEW_FAILURES
from rul_jax.settings import require_positive
from rul_jax.study.sensitivity import Ranking, rank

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


class Scores(NamedTuple):
    """What `score` finds."""

    metrics: pd.DataFrame
    """``model``, ``metric``, ``estimate`` and its 95% interval, ``low`` to ``high``."""
    shifts: pd.DataFrame
    """Each model's frontier when a constant is added to it, chosen on these same labels."""
    ranking: Ranking
    notes: list[str]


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
    scales = {"early_scale": early_scale, "late_scale": late_scale}
    for name, value in (scales | {"cap": cap}).items():
        require_positive(name, value, infinite=name == "cap")
    sheet = read_table(table, (unit,) if unit else ())
    columns = _find_columns(sheet, target, prediction, unit)
    models = _read(sheet, columns)
    models = models._replace(targets=np.minimum(models.targets, cap or np.inf))

    def by_model(frames: list[pd.DataFrame]) -> pd.DataFrame:
        stacked = pd.concat(frames, keys=models.names, names=["model"])
        return stacked.reset_index(0).reset_index(drop=True)

    _, predictions, targets, units = models
    with exact():
        return Scores(
            metrics=by_model([_metrics(p, targets, units, scales) for p in predictions]),
            shifts=by_model([_shifts(p, targets, scales) for p in predictions]),
            ranking=rank(predictions, targets, models.names, **scales),
            notes=list(_notes(columns, models, cap, scales)),
        )


class _Columns(NamedTuple):
    target: str
    unit: str | None
    predictions: list[str]
    not_numbers: list[str]
    errors: list[str]


class _Models(NamedTuple):
    names: list[str]
    predictions: Float[np.ndarray, "models rows"]
    targets: Float[np.ndarray, " rows"]
    units: Int[np.ndarray, " rows"]


def _find_columns(
    sheet: Sheet, target: str | None, prediction: str | list[str] | None, unit: str | None
) -> _Columns:
    unit = sheet.named(unit) if unit else sheet.only(_UNIT, sheet.columns, "unit")
    target = sheet.named(target) if target else sheet.only(_TARGET, sheet.columns, "target")
    if target is None:
        raise InputError(f"{sheet.name}: no column holds the true RUL; give --target COLUMN")
    if prediction:
        given = [prediction] if isinstance(prediction, str) else prediction
        return _Columns(target, unit, list(dict.fromkeys(map(sheet.named, given))), [], [])
    taken = {target, unit, *sheet.matching(_NOT_PREDICTIONS)}
    others = [column for column in sheet.columns if column not in taken]
    numeric = [column for column in others if sheet.is_numeric(column)]
    errors = _error_columns(sheet, target, numeric)
    models = [column for column in numeric if column not in errors]
    require(models, f"{sheet.name} has no column of predictions; give --prediction COLUMN")
    text = [column for column in others if column not in (*numeric, *sheet.matching(_STACKED))]
    return _Columns(target, unit, models, text, errors)


def _error_columns(sheet: Sheet, target: str, numeric: list[str]) -> list[str]:
    """The columns that are computed from another's errors, or are named so and unlike the truth."""
    truth = sheet.numbers(target)[:_ROWS_COMPARED]
    values = {column: sheet.numbers(column)[:_ROWS_COMPARED] for column in numeric}

    def is_derived(column: str) -> bool:
        own = values[column]
        if column in sheet.matching(_ERRORS):
            return not np.sqrt(np.mean((own - truth) ** 2)) < np.std(truth)
        if len(truth) < FEW_FAILURES or not np.ptp(truth) > 0 or _follows(own, truth):
            return False
        errors = [other - truth for name, other in values.items() if name != column]
        relative = [error / np.where(truth > 0, truth, np.nan) for error in errors]
        return any(_follows(own, error) for error in (*errors, *relative))

    return [column for column in numeric if is_derived(column)]


def _follows(values: np.ndarray, error: np.ndarray) -> bool:
    """Whether the values only rise or only fall with the error, on each side of zero."""
    sides = [values[side][np.argsort(error[side])] for side in (error < 0, error > 0)]
    return all(len(np.unique(side)) < 2 or len(side) < 3 or is_sorted(side) for side in sides)


def _read(sheet: Sheet, columns: _Columns) -> _Models:
    for column in sheet.matching(names.RUNNING):
        states = clear_states(sheet, column, State.RUNNING, State.FAILED)
        running = np.flatnonzero(states != State.FAILED)
        sheet.refuse(running, column, "this unit's true RUL is unknown; delete its rows")

    def filled(column: str) -> np.ndarray:
        numbers = sheet.numbers(column)
        sheet.filled(column, np.isnan(numbers))
        return numbers

    targets = filled(columns.target)
    predictions = np.stack([filled(column) for column in columns.predictions])
    units = sheet.text(columns.unit).codes if columns.unit else np.arange(len(targets))
    models = _Models(columns.predictions, predictions, targets, units)
    naming = [column for column in sheet.matching(_STACKED) if column not in columns.predictions]
    if not naming or len(columns.predictions) > 1:
        return models
    # A "model" column may also name the kind of machine; then no unit has two of them.
    kinds = pd.Series(sheet.text(naming[0]).codes).groupby(units).nunique()
    names_machines = columns.unit and kinds.max() == 1
    return models if names_machines else _unstacked(sheet, naming[0], models)


def _unstacked(sheet: Sheet, column: str, stacked: _Models) -> _Models:
    """Models that stand one under another, as in a run's ``predictions.csv``, side by side."""
    models = sheet.text(column)
    by_unit = np.argsort(stacked.units, kind="stable")
    rows = {name: by_unit[models.codes[by_unit] == i] for i, name in enumerate(models.cells)}
    first = next(iter(rows.values()))
    require(
        all(np.array_equal(stacked.targets[own], stacked.targets[first]) for own in rows.values()),
        f"{sheet.name}: each {column!r} must list the same targets in the same order; "
        "sort the rows, or rename the column if it does not name predictors",
    )
    predictions = stacked.predictions[0, list(rows.values())]
    units = pd.factorize(stacked.units[first])[0]
    return _Models(list(rows), predictions, stacked.targets[first], units)


def _notes(
    columns: _Columns, models: _Models, cap: float | None, scales: dict[str, float]
) -> Iterator[str]:
    capped = f"capped at {cap:g}" if cap else "as given"
    yield (
        f"Target {columns.target!r}, {capped}; predictions {', '.join(map(repr, models.names))}; "
        f"{len(models.targets):,} rows; scales {scales['early_scale']:g} early and "
        f"{scales['late_scale']:g} late."
    )
    units = models.units.max() + 1
    how = (
        f" by {columns.unit!r}" if columns.unit else ": with no unit column, each row counts as one"
    )
    yield f"Intervals are 95%, from resampling {units:,} units{how}."
    if columns.not_numbers:
        yield f"Left out as not numbers: {', '.join(map(repr, columns.not_numbers))}."
    if columns.errors:
        yield f"Left out as errors, and not predictions: {', '.join(map(repr, columns.errors))}."
    if units < FEW_FAILURES:
        yield "That is too few units for the intervals to mean much."
    if cap and models.predictions.max() > cap:
        yield "Predictions are not capped, so those above the cap count as late."
    if np.abs(models.predictions - models.targets).mean() > 5 * max(scales.values()):
        yield "The errors dwarf the scales; give both scales in the table's time unit."


def _metrics(p: np.ndarray, t: np.ndarray, units: np.ndarray, scales: dict) -> pd.DataFrame:
    means = {"mae": metrics.mae, "bias": metrics.bias, "late_share": metrics.late_share}
    means["phm2012_score"] = metrics.phm2012_score
    terms = {"mse": (p - t) ** 2, "mean_nasa_score": metrics.nasa_terms(p, t, **scales)}
    terms |= {name: jax.vmap(metric)(p, t) for name, metric in means.items()}
    require(
        np.isfinite(terms["mean_nasa_score"]).all(),
        f"an error of {np.abs(p - t).max():.4g} overflows the score; "
        "give --early-scale and --late-scale in the table's own time unit",
    )
    totals = np.stack([np.bincount(units, np.asarray(x, float)) for x in terms.values()])

    def derive(means: np.ndarray) -> np.ndarray:
        rmse, score = np.sqrt(means[0]), means[1]
        return np.stack([rmse, score * len(t), *means[1:], (rmse + score) / 2])

    found = analysis.mean_intervals(totals[:, None], np.bincount(units)[None], derive)
    titles = ["rmse", "nasa_score", *list(terms)[1:], "phm2021_score"]
    return pd.DataFrame(found, index=titles).reset_index(names="metric")


def _shifts(p: np.ndarray, t: np.ndarray, scales: dict) -> pd.DataFrame:
    """The frontier runs from the shift with the least RMSE to that with the least score."""

    @jax.jit
    def at(shifts: jax.Array, p: jax.Array, t: jax.Array) -> jax.Array:
        def both(shift: jax.Array) -> list[jax.Array]:
            return [metrics.rmse(p + shift, t), metrics.nasa_score(p + shift, t, **scales)]

        return jax.numpy.stack(jax.lax.map(both, shifts), axis=1)

    low, high = (t - p).min(), (t - p).max()
    for _ in range(6):  # the score is convex in the shift, so each round narrows it tenfold
        shifts = np.linspace(low, high, 21)
        best = int(np.argmin(at(shifts, p, t)[:, 1]))
        low, high = shifts[max(best - 1, 0)], shifts[min(best + 1, 20)]
    shifts = np.linspace(np.mean(t - p), shifts[best], 21)
    table = pd.DataFrame(np.asarray(at(shifts, p, t)), columns=["rmse", "nasa_score"])
    return table.set_axis(shifts).reset_index(names="shift")
