"""Where one row of the results goes wrong: by unit, by life stage and along trajectories."""

import itertools

import jax
import numpy as np
import pandas as pd

from rul_jax import metrics
from rul_jax._arrays import exact
from rul_jax.results.results import Results


def worst_units(results: Results, row: int, count: int = 10) -> pd.DataFrame:
    """The validation units with the largest share of the score, indexed by their position."""
    by_unit, cases = results.validation.metrics, results.validation.cases
    score = by_unit.score[row].mean(0)
    weight = np.bincount(cases.unit, cases.weights).clip(min=1e-30) * len(score) / len(cases.unit)
    table = {
        "unit": results.units.validation,
        "share of score": score / (score.sum() or 1),
        "rmse": np.sqrt(by_unit.mse[row].mean(0) / weight),
        "bias": by_unit.bias[row].mean(0) / weight,
        "life": results.units.life,
    }
    return pd.DataFrame(table).nlargest(count, "share of score")


def life_stages(results: Results, row: int) -> pd.DataFrame:
    """Validation error by true RUL, in fifths of the cap."""
    truth, scoring = results.truth, results.validation.scoring
    predictions = truth.evenly(results.members.validation[row]).astype(float)
    targets = np.tile(truth.evenly(scoring.targets(truth.validation)), results.seeds)
    with exact():
        terms = np.asarray(_nasa_terms(predictions.ravel(), targets, **scoring.scales))
    d = predictions.ravel() - targets

    edges = np.linspace(0, 1, 6) * targets.dtype.type(scoring.span)
    names = [f"{low:.4g} to {high:.4g}" for low, high in itertools.pairwise(edges)]
    names.append("at the cap" if np.isfinite(scoring.cap) else "the highest")
    stage = pd.Categorical.from_codes(np.digitize(targets, edges[1:]), names)
    late = np.where(targets < float(scoring.cap), d > 0, np.nan)
    columns = {"rmse": d**2, "bias": d, "late": late, "mean score": terms}
    means = pd.DataFrame(columns).groupby(stage, observed=True).mean()
    return means.assign(rmse=np.sqrt(means.rmse)).reset_index(names="true RUL")


_nasa_terms = jax.jit(metrics.nasa_terms)


def trajectory_metrics(results: Results, rows: dict[str, int]) -> pd.DataFrame:
    """The metrics of Saxena et al. (2010), averaged over seeds and the units that failed.

    The horizon's band is a tenth of the cap, alpha is 0.2, and lambda is half-way through the cuts.
    The frame is empty where no unit has a trajectory.
    """
    split, cases = results.validation, results.validation.cases.trajectories()
    rul = split.cases.rul[cases]
    has_path = results.units.lives.failed & (rul[:, 0] > rul[:, -1])
    if not has_path.any():
        return pd.DataFrame()
    cases, rul = cases[has_path], rul[has_path]
    # These metrics read time off the true RUL, so keep it uncapped and move the errors over.
    moved = np.array([split.errors(row)[:, 0, cases] + rul for row in rows.values()])
    found = jax.device_get(_along_trajectories(moved, rul, results.scoring.span / 10))
    names = (
        "prognostic horizon (stays in band)",
        "alpha-lambda",
        "relative accuracy",
        "convergence",
    )
    means = {name: values.mean((1, 2)) for name, values in zip(names, found, strict=True)}
    return pd.DataFrame({"model": list(rows), **means})


@jax.jit
def _along_trajectories(predictions: jax.Array, rul: jax.Array, band: float) -> list[jax.Array]:
    def one_unit(predictions: jax.Array, rul: jax.Array) -> list[jax.Array]:
        others = (metrics.alpha_lambda, metrics.relative_accuracy, metrics.convergence)
        horizon = metrics.prognostic_horizon(predictions, rul, band=band)
        return [horizon, *(metric(predictions, rul) for metric in others)]

    one_row = jax.vmap(jax.vmap(one_unit), (0, None))
    return jax.vmap(one_row, (0, None))(predictions, rul)
