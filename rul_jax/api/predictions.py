"""`Results` from predictions that were made by any other code."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from rul_jax.errors import InputError, require
from rul_jax.labels import CAP_NOTE, cap_in, checked_array, scales_for
from rul_jax.report.notebook import DisplayedResults
from rul_jax.results.affine import affine_of
from rul_jax.results.results import Results
from rul_jax.results.splits import Source, Units, as_names
from rul_jax.results.table import AFFINE_COLUMNS, Role, best_shift, shifts_of, usual_shifts
from rul_jax.scoring import Predictions, Scoring, Truth
from rul_jax.settings import NASA_SCALES, REFERENCE_CAP, RESERVED_COLUMNS, Settings

_OF_FRAMES = ("variant", "row", "point", "seed", "fold")
_TAKEN = {*RESERVED_COLUMNS, *AFFINE_COLUMNS, *_OF_FRAMES} - {"method", "loss"}


def from_predictions(
    predictions: ArrayLike,
    targets: ArrayLike,
    units: ArrayLike,
    *,
    points: Any = None,
    mse: int | None = None,
    test: Sequence[ArrayLike] | None = None,
    folds: ArrayLike | None = None,
    cap: float | None = None,
    early_scale: float | None = None,
    late_scale: float | None = None,
    metrics: Mapping[str, Callable] | None = None,
    axes: Sequence[str] = ("rmse", "score"),
    max_late: float | None = None,
    confidence: float | None = None,
    name: str = "your predictions",
    time_unit: str = "time units",
) -> Results:
    """The frontier, picks and verdict of your own models, from their held-out predictions.

    ``predictions`` is ``[point, row]`` or ``[point, seed, row]``, and each row has a true RUL in
    ``targets`` and an id in ``units``. They are used as given: nothing is clipped, and every row
    counts the same. ``points`` is a frame, or a mapping of columns, that says what each point is.
    ``mse`` is the position of the symmetric model, from which the baselines are made. ``test``
    is ``(predictions, targets)`` or ``(predictions, targets, units)``, and affects no choice.

    >>> targets = np.tile([90.0, 60, 30], 4)
    >>> errors = np.array([[5.0], [-5], [-8]])
    >>> results = from_predictions(targets + errors, targets, np.arange(12) // 3)
    >>> results.table.val_score.round(3).tolist(), results.picks["score"]
    ([0.649, 0.469, 0.85], 1)
    """
    # These are options of a sweep too, and are checked alike.
    asked = Settings(
        cap=cap,
        early_scale=early_scale,
        late_scale=late_scale,
        metrics=metrics,
        axes=axes,
        max_late=max_late,
        confidence=confidence,
    )
    require(units is not None, "give each row's unit, since intervals resample whole units")
    validation, rul, ids = _split("", predictions, targets, units)
    tested, test_rul, test_ids = _test_split(test, validation)
    of_cases = Units.from_ids(ids, rul, _folds(folds, ids), test_ids)
    noticed = None if cap else cap_in(rul, of_cases.of_case)
    scoring = _scoring(asked, float(cap or noticed or math.inf), float(rul.max()))

    notes = [CAP_NOTE.format(noticed)] if noticed else []
    data = Source(name, len(of_cases.validation), len(rul), time_unit, notes)
    table, members = _points(points, len(validation), mse), Predictions(validation, tested[:, None])
    return _results(table, members, Truth(rul, test_rul), scoring, units=of_cases, data=data)


def _results(
    points: pd.DataFrame, members: Predictions, truth: Truth, scoring: Scoring, **fields: Any
) -> Results:
    numeric = points.select_dtypes("number").columns.tolist()
    table, members = _with_baselines(points, members, truth, scoring)
    results = DisplayedResults.from_points(
        table,
        members=members,
        unclipped=members.validation[table.role == Role.MSE],
        truth=truth,
        scoring=scoring,
        constants=numeric,
        static_parameters=[x for x in points if x not in (*numeric, *RESERVED_COLUMNS)],
        **fields,
    )
    is_lost = (results.table.status == "ok") & ~np.isfinite(members.test).all((1, 2, 3))
    require(not is_lost.any(), f"some test predictions of point {is_lost.idxmax()} are not finite")
    return results


def _split(
    part: str, predictions: ArrayLike, targets: ArrayLike, units: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Predictions as ``[point, seed, row]``, their labels, and their units' ids."""
    is_double = getattr(predictions, "dtype", np.float64) == np.float64
    dtype = np.float64 if is_double else np.float32
    values = checked_array(f"{part}predictions", predictions, dtype, finite=False)
    rul = checked_array(f"{part}targets", targets, dtype)
    require(rul.ndim == 1, f"{part}targets needs one label for each row, not shape {rul.shape}")
    require(rul.min() >= 0, f"{part}targets is negative at row {rul.argmin()}; RUL cannot be")
    require(
        values.ndim <= 3 and values.shape[-1] == len(rul),
        f"{part}predictions must be [point, row] or [point, seed, row] with {len(rul):,} rows, "
        f"as {part}targets has, and not shape {values.shape}",
    )
    ids = np.arange(1, len(rul) + 1) if units is None else np.asarray(units)
    require(ids.shape == rul.shape, f"{part}units has shape {ids.shape}, but targets {rul.shape}")
    require(not pd.isna(ids).any(), f"{part}units has no id at row {pd.isna(ids).argmax()}")
    codes, distinct = pd.factorize(ids)
    values = np.atleast_2d(values)
    return (
        values.reshape(len(values), -1, len(rul)).copy(),
        rul.copy(),
        np.array(as_names(distinct))[codes],
    )


def _test_split(test: Sequence[ArrayLike] | None, validation: np.ndarray) -> tuple:
    points, seeds, _ = validation.shape
    if test is None:
        return np.zeros((points, seeds, 0), np.float32), np.zeros(0, np.float32), []
    is_pair = isinstance(test, tuple | list) and len(test) in (2, 3)
    require(is_pair, "test must be (predictions, targets), or (predictions, targets, units)")
    values, rul, ids = _split("test ", *test)
    require(len(values) == points, f"there are {points} points, but {len(values)} in the test")
    require(values.shape[1] in (1, seeds), "the test needs the validation's seeds, or one ensemble")
    return values, rul, ids.tolist()


def _folds(folds: ArrayLike | None, ids: np.ndarray) -> np.ndarray:
    if folds is None:
        return np.zeros(len(ids), int)
    folds = np.asarray(folds)
    is_valid = folds.shape == ids.shape and folds.dtype.kind in "iuf" and not (folds % 1).any()
    require(is_valid, "folds needs a whole number for each row")
    split = pd.Series(folds).groupby(ids).nunique() > 1
    require(
        not split.any(), f"unit {split.idxmax()} is in several folds, which leaks; split by unit"
    )
    return folds.astype(int)


def _scoring(asked: Settings, cap: float, longest: float) -> Scoring:
    require(longest > 0, "every target is 0")
    early, late = scales_for(longest, cap, asked.early_scale, asked.late_scale)
    scoring = Scoring(
        cap,
        early,
        late,
        metrics=dict(asked.metrics or {}),
        axes=tuple(asked.axes),
        clip=False,
        ensemble=False,
        usual_life=REFERENCE_CAP * late / NASA_SCALES[1],
        longest=longest,
        max_late=asked.max_late,
        confidence=asked.confidence,
    )
    scoring.try_metrics()
    return scoring


def _points(points: Any, count: int, mse: int | None) -> pd.DataFrame:
    """The points' own columns, and those that every table of results has."""
    try:
        table = pd.DataFrame(index=range(count)) if points is None else pd.DataFrame(points)
    except (ValueError, TypeError) as error:
        raise InputError(f"points must be a frame, or map names to columns: {error}") from error
    table = table.reset_index(drop=not any(table.index.names))
    table = table.rename(columns={0: "name"} if list(table) == [0] else str).infer_objects()
    require(len(table) == count, f"points has {len(table)} rows, but there are {count} points")
    taken = [x for x in table if x in _TAKEN or x.startswith(("val_", "test_"))]
    require(not taken, f"the results have their own column {', '.join(taken)}; rename yours")
    text = table.select_dtypes(exclude="number").columns.union(["method", "loss"], sort=False)
    table = table.assign(**{x: table.reindex(columns=text)[x].map(str, "ignore") for x in text})
    table = table.astype(dict.fromkeys(text, object)).fillna({"method": "", "loss": ""})

    table = table.assign(status="ok", role=Role.MODEL.value, candidate=True)
    if mse is not None:
        is_position = np.ndim(mse) == 0 and np.asarray(mse).dtype.kind in "iu"
        require(is_position and -count <= mse < count, f"mse is a point's position, not {mse!r}")
        table.loc[int(mse) % count, ["loss", "role"]] = "mse", Role.MSE.value
    return table


def _with_baselines(
    table: pd.DataFrame, members: Predictions, truth: Truth, scoring: Scoring
) -> tuple[pd.DataFrame, Predictions]:
    mse = np.flatnonzero(table.role == Role.MSE)
    if not len(mse):
        return table, members
    point, own = table.iloc[mse].assign(candidate=False), members.take(mse)
    shifts = _shifts_for(own.validation - scoring.targets(truth.validation), scoring)
    rows, moved = zip(
        shifts_of(point, own, shifts, scoring.time_scale),
        affine_of(point, own, truth, scoring),
        strict=True,
    )
    return pd.concat([table, *rows], ignore_index=True), Predictions.concatenate([members, *moved])


def _shifts_for(errors: np.ndarray, scoring: Scoring) -> list[float]:
    """The usual shifts; and for a model so biased that they fall short, more up to its best."""
    usual = usual_shifts(scoring.time_scale)
    if not np.isfinite(errors).all():
        return usual

    def log_score(shift: float) -> float:
        moved = errors + shift
        return logsumexp(np.maximum(-moved / scoring.early_scale, moved / scoring.late_scale))

    edge = min(usual[0], usual[-1], key=log_score)
    if log_score(edge) >= log_score(0.99 * edge):  # the score is convex, so its least is within
        return usual
    best = best_shift(lambda shifts: [*map(log_score, shifts)], errors)
    return sorted([*usual, *np.linspace(edge, best, 11)[1:].tolist()])
