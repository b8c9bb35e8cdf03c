"""Every metric of some models on their test units, with intervals."""

from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from rul_jax import metrics
from rul_jax._arrays import exact
from rul_jax.analysis import Interval, share_interval
from rul_jax.analysis.bootstrap import Contrast
from rul_jax.errors import require, short
from rul_jax.results.results import Results
from rul_jax.results.splits import FEW_FAILURES, Split
from rul_jax.results.table import best_shift
from rul_jax.study.ranking import Ranking, rank


class Scores(NamedTuple):
    """What `rul_jax.score` finds."""

    metrics: pd.DataFrame
    """``model``, ``metric`` and ``estimate``; and ``clipped``, with its 95% interval.

    That interval is ``low`` to ``high``. The two values differ only where errors pass the clip.
    """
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
    for row, name in enumerate(names):
        if beyond := split.beyond_clip(row):
            notes.append(
                f"Errors of {name!r} beyond {short(scoring.clip_error)}: {beyond:,}. Its intervals "
                "are for the clipped score, which counts them as that."
            )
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
    cases, count = split.cases, len(split.cases.rul)
    mse, score, mae, bias, late = (values[row] for values in split.clipped_metrics)
    phm2012 = _phm2012_terms(split.predictions[row, 0, 0], cases.targets)
    sizes, below_cap = (split.weight_of(metric)[None] for metric in ("mae", "late"))
    rmse = np.sqrt(mse.mean())
    linear_rmse = (mse / (rmse or 1) + rmse * sizes) / 2  # the delta method
    mean_score = _per_row(score, sizes)
    found = {
        "rmse": Interval(*np.sqrt(_per_row(mse, sizes))),
        "nasa_score": mean_score.times(count),
        "mean_nasa_score": mean_score,
        "mae": _per_row(mae, sizes),
        "bias": _signed(bias, sizes),
        "late_share": _share(late, below_cap),
        "phm2012_score": _share(cases.shares(np.asarray(phm2012))[None], sizes),
        "phm2021_score": _per_row((linear_rmse + score) / 2, sizes),
    }
    table = pd.DataFrame(found.values(), list(found))
    cut_off = split.value("score", row) - mean_score.estimate if split.beyond_clip(row) else 0.0
    parts = pd.Series({"nasa_score": count, "mean_nasa_score": 1, "phm2021_score": 0.5})
    in_full = table.estimate + cut_off * parts.reindex(table.index, fill_value=0)
    return table.assign(estimate=in_full, clipped=table.estimate).reset_index(names="metric")


def _per_row(values: np.ndarray, sizes: np.ndarray) -> Interval:
    """Units differ in their number of rows, so a mean over rows is a ratio of means over units."""
    logs = Contrast(values, sizes, power=0).interval()
    if logs is None:
        return Interval(*np.clip(_signed(values, sizes), 0, None))
    factors = np.exp(np.minimum(np.subtract(logs, logs.estimate), np.log(np.finfo("f4").max)))
    return Interval(*factors).times(values.mean())


def _signed(values: np.ndarray, sizes: np.ndarray) -> Interval:
    mean = values.mean()
    around = Contrast(values, mean * sizes).interval()
    assert around
    return Interval(mean, mean + around.low, mean + around.high)


def _share(values: np.ndarray, sizes: np.ndarray) -> Interval:
    """Resamples cannot show how far a share of none or of all could move, but Wilson's can."""
    found = Interval(*np.clip(_per_row(values, sizes), 0, 1))
    if np.isclose(found.estimate, [0, 1]).any():
        return share_interval(round(found.estimate), int(np.count_nonzero(sizes)))
    return found


def _shifts(p: np.ndarray, t: np.ndarray, scales: dict) -> pd.DataFrame:
    """The frontier runs from the shift with the least RMSE to that with the least score."""
    best = best_shift(lambda shifts: _shifted(shifts, p, t, scales)[:, 1], p - t)
    shifts = np.linspace(np.mean(t - p), best, 21)
    table = pd.DataFrame(np.asarray(_shifted(shifts, p, t, scales)), columns=["rmse", "nasa_score"])
    return table.set_axis(shifts).reset_index(names="shift")


@jax.jit
def _shifted(shifts: jax.Array, p: jax.Array, t: jax.Array, scales: dict) -> jax.Array:
    def both(shift: jax.Array) -> list[jax.Array]:
        return [metrics.rmse(p + shift, t), metrics.nasa_score(p + shift, t, **scales)]

    return jax.numpy.stack(jax.lax.map(both, shifts), axis=1)


_phm2012_terms = jax.jit(jax.vmap(metrics.phm2012_score))
