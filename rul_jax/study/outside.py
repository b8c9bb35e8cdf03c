"""Score predictions that were made elsewhere."""

from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from rul_jax import analysis, metrics
from rul_jax._arrays import exact
from rul_jax.data.tables import labels, roles
from rul_jax.data.tables.files import Table
from rul_jax.data.tables.sheets import Sheet
from rul_jax.errors import InputError, require
from rul_jax.run.run import FEW_FAILURES
from rul_jax.settings import require_positive
from rul_jax.study.sensitivity import Ranking, rank

_TARGET = (
    r"(target|true|truth|groundtruth|actual|label|observed)(rul)?|y|ytrue|ytest|rul(true|actual)?"
)
_NOT_PREDICTIONS = f"{roles.UNIT}|{roles.COUNTER}|{roles.CLOCK}|{roles.FAILED}|{roles.RUNNING}"
_NOT_PREDICTIONS += "|fold|seed|targetuncapped"
_STACKED = "pick|model"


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
    sheet = roles.open_with_units(table, unit)
    unit = roles.find_column(sheet, unit, roles.UNIT, "unit")
    target = roles.find_column(sheet, target, _TARGET, "target")
    if target is None:
        raise InputError(f"{sheet.name}: no column holds the true RUL; give --target COLUMN")
    for column in sheet.matching(roles.RUNNING):
        running = np.flatnonzero(~labels.flags(sheet, column, true_is_failure=False))
        sheet.refuse(running, column, "this unit's true RUL is unknown; delete its rows")
    given = [prediction] if isinstance(prediction, str) else prediction or []
    names, predictions, targets, units = _read(sheet, target, unit, given)
    targets = np.minimum(targets, cap or np.inf)

    with exact():
        found = [_metrics(p, targets, units, scales) for p in predictions]
        shifts = [_shifts(p, targets, scales) for p in predictions]
        ranking = rank(predictions, targets, names, **scales)
    notes = [
        f"Target {target!r}, {f'capped at {cap:g}' if cap else 'as given'}; predictions "
        f"{', '.join(map(repr, names))}; {len(targets):,} rows; scales {early_scale:g} early and "
        f"{late_scale:g} late.",
        f"Intervals are 95%, from resampling {units.max() + 1:,} units"
        + (f" by {unit!r}." if unit else ": with no unit column, each row counts as one."),
    ]
    used = {target, unit, *names, *sheet.matching(f"{_NOT_PREDICTIONS}|{_STACKED}|prediction")}
    if unused := [] if given else [column for column in sheet.frame if column not in used]:
        notes.append(f"Left out as not numbers: {', '.join(map(repr, unused))}.")
    if units.max() + 1 < FEW_FAILURES:
        notes.append("That is too few units for the intervals to mean much.")
    if cap and predictions.max() > cap:
        notes.append("Predictions are not capped, so those above the cap count as late.")
    if np.abs(predictions - targets).mean() > 5 * max(scales.values()):
        notes.append("The errors dwarf the scales; give both scales in the table's time unit.")
    metrics_, shifts_ = (
        pd.concat(frames, keys=names, names=["model"]).reset_index(0).reset_index(drop=True)
        for frames in (found, shifts)
    )
    return Scores(metrics_, shifts_, ranking, notes)


def _read(sheet: Sheet, target: str, unit: str | None, given: list[str]) -> tuple:
    """Names, predictions ``[model, row]``, targets and unit numbers."""
    others = {target, unit, *sheet.matching(_NOT_PREDICTIONS)}
    numeric = [c for c in sheet.frame if c not in others and sheet.is_numeric(c)]
    names = list(dict.fromkeys(map(sheet.named, given))) or numeric
    require(names, f"{sheet.name} has no column of predictions; give --prediction COLUMN")
    values = np.stack([sheet.numbers(column) for column in (target, *names)])
    for column, numbers in zip((target, *names), values, strict=True):
        sheet.filled(column, np.isnan(numbers))
    units = pd.factorize(sheet.text(unit))[0] if unit else np.arange(values.shape[1])
    stacked = sheet.matching(_STACKED)
    groups = sheet.text(stacked[0]) if stacked and len(names) == 1 else pd.Series([], dtype=str)
    # A "model" column may also name the kind of machine; then no unit has two of them.
    if groups.empty or stacked[0] in names or (unit and groups.groupby(units).nunique().max() == 1):
        return names, values[1:], values[0], units

    # Models stand one under another, as in a run's predictions.csv.
    order = np.argsort(units, kind="stable")
    rows = {name: order[groups.iloc[order] == name] for name in groups.unique()}
    first = next(iter(rows.values()))
    require(
        all(np.array_equal(values[0, own], values[0, first]) for own in rows.values()),
        f"{sheet.name}: each {stacked[0]!r} must list the same targets in the same order; "
        "sort the rows, or rename the column if it does not name predictors",
    )
    return [*rows], values[1, [*rows.values()]], values[0, first], pd.factorize(units[first])[0]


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
    names = ["rmse", "nasa_score", *list(terms)[1:], "phm2021_score"]
    return pd.DataFrame(found, index=names).reset_index(names="metric")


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
