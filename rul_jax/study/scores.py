"""Every metric of some models on their test units, with intervals."""

from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from rul_jax import analysis, metrics
from rul_jax._arrays import exact
from rul_jax.analysis.uncertainty import bundled
from rul_jax.errors import require
from rul_jax.results.results import Results
from rul_jax.results.splits import FEW_FAILURES, Split
from rul_jax.results.table import best_shift
from rul_jax.study.ranking import Ranking, rank

_EXPONENTIAL = ["nasa_score", "mean_nasa_score", "phm2021_score"]
_TITLES = ["rmse", *_EXPONENTIAL[:2], "mae", "bias", "late_share", "phm2012_score", "phm2021_score"]


class Scores(NamedTuple):
    """What `rul_jax.score` finds."""

    metrics: pd.DataFrame
    """``model``, ``metric``, ``estimate`` and its 95% interval, ``low`` to ``high``, if any."""
    shifts: pd.DataFrame
    """Each model's frontier when a constant is added to it, chosen on these same labels."""
    ranking: Ranking
    notes: list[str]
    results: Results
    """The predictions as test results, with a row for each model."""


def scores_of(results: Results) -> Scores:
    """Score each row of the results, whose ``model`` column names it."""
    split, names = results.splits["test", "ensemble"], results.table.model.tolist()
    rows, cases, scoring = range(len(names)), split.cases, split.scoring
    largest = max(np.abs(split.errors(row)).max() for row in rows)
    require(
        np.isfinite(split.metrics.score).all(),
        f"an error of {largest:.4g} overflows the score; "
        "give --early-scale and --late-scale in the table's own time unit",
    )

    def by_model(frames: list[pd.DataFrame]) -> pd.DataFrame:
        stacked = pd.concat(frames, keys=names, names=["model"])
        return stacked.reset_index(0).reset_index(drop=True)

    with exact():
        estimates = by_model([_intervals(split, row) for row in rows])
        shifts = by_model(
            [_shifts(p, cases.targets, scoring.scales) for p in results.test_ensemble]
        )
    notes = _cautions(split)
    for name, scores in zip(names, split.metrics.score[:, 0], strict=True):
        if units := analysis.influential_units(scores, np.zeros_like(scores)):
            is_unsure = (estimates.model == name) & estimates.metric.isin(_EXPONENTIAL)
            estimates.loc[is_unsure, ["low", "high"]] = np.nan
            ids = ", ".join(map(str, cases.ids[list(units)]))
            notes.append(f"The score of {name!r} has no interval: it is dominated by unit {ids}.")
    return Scores(estimates, shifts, rank([(split, row) for row in rows], names), notes, results)


def _cautions(split: Split) -> list[str]:
    scoring = split.scoring
    cautions = {
        "That is too few units for the intervals to mean much.": split.cases.failures
        < FEW_FAILURES,
        "Predictions are scored as they are, so one above the cap adds to the score.": (
            split.predictions.max() > scoring.cap
        ),
        "The errors dwarf the scales; give both scales in the table's time unit.": (
            split.metrics.mae.mean() > 5 * max(scoring.scales.values())
        ),
    }
    return [text for text, applies in cautions.items() if applies]


def _intervals(split: Split, row: int) -> pd.DataFrame:
    cases, bundle = split.cases, bundled(split.cases.groups)
    count, below_cap = len(cases.rul), cases.rul < split.scoring.cap
    phm2012 = jax.jit(jax.vmap(metrics.phm2012_score))(split.predictions[row, 0, 0], cases.targets)
    totals = [np.bincount(bundle, x[row, 0]) * count / len(bundle) for x in split.metrics]
    others = [np.bincount(bundle[cases.unit], np.asarray(x, float)) for x in (phm2012, below_cap)]

    def derive(means: np.ndarray) -> np.ndarray:
        mse, score, mae, bias, late, phm2012, below = means
        rmse, late = np.sqrt(mse), late * below_cap.mean() / np.maximum(below, 1e-30)
        return np.stack([rmse, score * count, score, mae, bias, late, phm2012, (rmse + score) / 2])

    sizes = np.bincount(bundle[cases.unit])
    found = analysis.mean_intervals(np.array([*totals, *others])[:, None], sizes[None], derive)
    return pd.DataFrame(found, index=_TITLES).reset_index(names="metric")


def _shifts(p: np.ndarray, t: np.ndarray, scales: dict) -> pd.DataFrame:
    """The frontier runs from the shift with the least RMSE to that with the least score."""

    @jax.jit
    def at(shifts: jax.Array, p: jax.Array, t: jax.Array) -> jax.Array:
        def both(shift: jax.Array) -> list[jax.Array]:
            return [metrics.rmse(p + shift, t), metrics.nasa_score(p + shift, t, **scales)]

        return jax.numpy.stack(jax.lax.map(both, shifts), axis=1)

    best = best_shift(lambda shifts: at(shifts, p, t)[:, 1], p - t)
    shifts = np.linspace(np.mean(t - p), best, 21)
    table = pd.DataFrame(np.asarray(at(shifts, p, t)), columns=["rmse", "nasa_score"])
    return table.set_axis(shifts).reset_index(names="shift")
