"""How a run's results move with the scoring constants, and over its grid."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rul_jax import analysis
from rul_jax.run.run import Run


class Ranking(NamedTuple):
    """Which model has the lowest score at each pair of scoring scales."""

    early_scales: np.ndarray
    late_scales: np.ndarray
    winners: np.ndarray
    """Names, ``[early, late]``."""

    @property
    def shares(self) -> pd.DataFrame:
        """Each winner's share of the pairs, and the ratios of the scales between which it wins."""
        ratio = self.early_scales[:, None] / self.late_scales
        wins = pd.Series(ratio.ravel()).groupby(self.winners.ravel())
        columns = {
            "share": wins.size() / ratio.size,
            "early/late from": wins.min(),
            "to": wins.max(),
        }
        return (
            pd.DataFrame(columns).sort_values("share", ascending=False).reset_index(names="winner")
        )


class Sensitivity(NamedTuple):
    """All on validation units, with capped labels and the mean score."""

    ranking: Ranking
    surface: np.ndarray
    """The ``score`` pick's score at the ranking's scales."""
    elasticities: pd.DataFrame
    sobol: pd.DataFrame
    derivatives: pd.DataFrame | None = None


def rank(
    predictions: Any, targets: np.ndarray, names: Any, early_scale: float, late_scale: float
) -> Ranking:
    """Rank models over scales from a third of the given ones to three times them."""
    factors = np.geomspace(1 / 3, 3, 33)
    early, late = early_scale * factors, late_scale * factors
    winners = analysis.winners(predictions, targets, early, late)
    return Ranking(early, late, np.array(names)[winners])


def study_scoring(run: Run) -> Sensitivity:
    """Everything that needs no training."""
    run.require_validation()
    predictions = run.truth.evenly(run.members.validation)
    targets = np.broadcast_to(run.truth.evenly(run.val_targets), predictions.shape[1:]).copy()
    rows = run.candidates.index
    names = [run.describe(row) for row in rows]
    ranking = rank([predictions[row] for row in rows], targets, names, **run.scales)
    scales = ranking.early_scales, ranking.late_scales
    surface = analysis.score_surface(predictions[run.row("score")], targets, *scales)

    def elasticities(row: int) -> dict[str, float]:
        found = analysis.elasticities(predictions[row], targets, **run.scales)
        return {scale: float(value) for scale, value in found.items()}

    named = run.picks | run.baselines
    table = pd.DataFrame({"model": name, **elasticities(row)} for name, row in named.items())
    return Sensitivity(ranking, np.asarray(surface) / targets.size, table, _sobol(run))


def is_full_grid(rows: pd.DataFrame, axes: list[str]) -> bool:
    """Whether the rows hold every combination of the axes' values. A random design does not."""
    return len(rows.drop_duplicates(axes)) == math.prod(rows[axes].nunique())


def _sobol(run: Run) -> pd.DataFrame:
    """Shares of variance, for each method and loss that has a full and sound grid."""
    records = []
    for (method, loss), rows in run.results.groupby(["method", "loss"], sort=False):
        axes = run.varying(rows)
        if not axes or (rows.status != "ok").any() or not is_full_grid(rows, axes):
            continue
        by_seed = run.unit_figures.pooled(2)
        order = rows.sort_values(axes).index
        for metric in ("rmse", "score"):
            values = by_seed[metric][order].reshape(*rows[axes].nunique(), -1)
            records.append({"grid": f"{method} {loss}", "metric": metric, **_shares(values, axes)})
    return pd.DataFrame(records)


def _shares(values: np.ndarray, axes: list[str]) -> dict[str, float]:
    """The last axis of ``values`` is the seed, whose share includes all its interactions."""
    first, total = analysis.sobol_indices(values)
    shares = dict(zip(axes, first[:-1], strict=True))
    shares["interaction"] = max(1 - first[:-1].sum() - total[-1], 0)
    shares["seed"] = total[-1] if values.shape[-1] > 1 else np.nan
    return shares
