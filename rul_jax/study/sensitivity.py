"""How results move with the scoring constants, and over their grid."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from rul_jax import analysis
from rul_jax.analysis.sensitivity import scores_by_side
from rul_jax.results.results import Results
from rul_jax.results.table import varying
from rul_jax.study.ranking import Ranking, rank


class Sensitivity(NamedTuple):
    """All on validation units, with capped labels and the mean score."""

    ranking: Ranking
    """Of every candidate."""
    surface: np.ndarray
    """The ``score`` pick's score at the ranking's scales."""
    elasticities: pd.DataFrame
    sobol: pd.DataFrame
    derivatives: pd.DataFrame | None = None
    picks: Ranking | None = None
    """Of the picks and the baselines alone, which differ by more than neighbours on a grid do."""

    @property
    def sentence(self) -> str:
        """Whether the ranking of the picks and the baselines would change under other scales."""
        return (self.picks or self.ranking).sentence


def study_scoring(results: Results, *, every_candidate: bool = True) -> Sensitivity:
    """Everything that needs no training. It is quicker with the `picks` as the only ranking."""
    split = results.validation

    def ranked(rows: Mapping[int, str]) -> Ranking:
        return rank([(split, row) for row in rows], list(rows.values()))

    ranking = picks = ranked(_names_of_picks(results))
    if every_candidate:
        ranking = ranked({row: results.describe(row) for row in results.candidates.index})
    errors, cases = split.errors(results.row("score")), split.cases
    scales = picks.early_scales, picks.late_scales
    early, late = scores_by_side(errors, cases.weights, cases.unit, scales).mean((2, 3))
    surface = early[:, None] + late
    return Sensitivity(ranking, surface, _elasticities(results), _sobol(results), None, picks)


def _names_of_picks(results: Results) -> dict[int, str]:
    mse, shift = (results.baselines.get(name) for name in ("MSE", "shift"))
    names = {} if mse is None else {mse: "the MSE model"}
    for name in dict.fromkeys([results.scoring.primary, *results.picks]):
        names.setdefault(results.picks[name], f"the {name} pick")
    if shift is not None and results.table["shift"][shift] != 0:
        names.setdefault(shift, "the shifted MSE model")
    if "affine" in results.baselines:
        names.setdefault(results.baselines["affine"], "the affine baseline")
    return names


def _elasticities(results: Results) -> pd.DataFrame:
    truth, scoring = results.truth, results.scoring
    targets = truth.evenly(scoring.targets(truth.validation))

    def of(row: int) -> dict[str, float]:
        both = np.broadcast_arrays(truth.evenly(results.members.validation[row]), targets)
        return {k: float(v) for k, v in analysis.elasticities(*both, **scoring.scales).items()}

    named = results.picks | results.baselines
    return pd.DataFrame({"model": name, **of(row)} for name, row in named.items())


def is_full_grid(rows: pd.DataFrame, axes: list[str]) -> bool:
    """Whether the rows hold every combination of the axes' values. A random design does not."""
    return len(rows.drop_duplicates(axes)) == math.prod(rows[axes].nunique())


def _sobol(results: Results) -> pd.DataFrame:
    """Shares of variance, for each method and loss whose grid is full and has no flagged point."""
    table, records = results.table, []
    by_seed = results.validation.metrics.pooled(2)
    shape = ["variant"] if "variant" in table else results.static_parameters
    for name, rows in table[table.candidate].groupby(["method", "loss"], sort=False):
        axes = varying(rows, [*results.constants, "shift", *shape])
        is_factorial = axes and is_full_grid(rows, axes) and not rows.duplicated(axes).any()
        if not is_factorial or (rows.status != "ok").any():
            continue
        order, grid = rows.sort_values(axes).index, " ".join(name).strip() or "your grid"
        for metric in ("rmse", "score"):
            values = by_seed[metric][order].reshape(*rows[axes].nunique(), -1)
            records.append({"grid": grid, "metric": metric, **_shares(values, axes)})
    return pd.DataFrame(records)


def _shares(values: np.ndarray, axes: list[str]) -> dict[str, float]:
    """The last axis of ``values`` is the seed, whose share includes all its interactions."""
    first, total = analysis.sobol_indices(values)
    shares = dict(zip(axes, first[:-1], strict=True))
    shares["interaction"] = max(1 - first[:-1].sum() - total[-1], 0)
    shares["seed"] = total[-1] if values.shape[-1] > 1 else np.nan
    return shares
