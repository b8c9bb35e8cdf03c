"""How a run's results move with the scoring constants and with the training constants."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from rul_jax import analysis, metrics
from rul_jax.data import Dataset, load
from rul_jax.data.sources import Data
from rul_jax.errors import require
from rul_jax.settings import Columns
from rul_jax.study import setup
from rul_jax.study.run import Run
from rul_jax.sweep import Problem
from rul_jax.sweep.engine import answer, member_key
from rul_jax.sweep.grid import as_constants, losses_of
from rul_jax.training import Rows, fit
from rul_jax.training.constants import constants_of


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
    predictions: np.ndarray, targets: np.ndarray, names: Any, early_scale: float, late_scale: float
) -> Ranking:
    """Rank models over scales from a third of the given ones to three times them."""
    factors = np.geomspace(1 / 3, 3, 33)
    early, late = early_scale * factors, late_scale * factors
    return Ranking(
        early, late, np.array(names)[analysis.winners(predictions, targets, early, late)]
    )


def study_scoring(run: Run) -> Sensitivity:
    """Everything that needs no training."""
    predictions = run.arrays["val_predictions"]
    targets = np.broadcast_to(run.val_targets, predictions.shape[1:])
    rows = run.sound.query("candidate").index
    ranking = rank(predictions[rows], targets, [run.describe(row) for row in rows], **run.scales)
    surface = analysis.score_surface(predictions[run.picks["score"]], targets, *ranking[:2])
    elasticities = pd.DataFrame(
        {
            "model": name,
            **jax.tree.map(float, analysis.elasticities(predictions[row], targets, **run.scales)),
        }
        for name, row in (run.picks | run.baselines).items()
    )
    return Sensitivity(ranking, np.asarray(surface) / targets.size, elasticities, _sobol(run))


def _sobol(run: Run) -> pd.DataFrame:
    """Shares of variance, for each method and loss whose whole grid is sound."""
    records = []
    for (method, loss), rows in run.results.groupby(["method", "loss"], sort=False):
        axes = run.axes(rows)
        if not axes or (rows.status != "ok").any():
            continue
        order, shape = rows.sort_values(axes).index, (*rows[axes].nunique(), -1)
        mean = {name: run.by_unit[name][order].mean(-1).reshape(shape) for name in ("mse", "score")}
        for metric, values in (("rmse", np.sqrt(mean["mse"])), ("score", mean["score"])):
            first, total = analysis.sobol_indices(values)
            shares = dict(zip(axes, first, strict=False))
            shares["interaction"] = max(1 - first[:-1].sum() - total[-1], 0)
            shares["seed"] = total[-1] if run.settings.seeds > 1 else np.nan
            records.append({"grid": f"{method} {loss}", "metric": metric, **shares})
    return pd.DataFrame(records)


def original_data(run: Run, data: Data = None) -> Dataset:
    """Read the run's data again in the same way, from ``data`` or else from where it was."""
    if isinstance(data, Dataset):
        return data
    origin = run.info["data"]
    require(data is not None or "source" in origin, "the run's data was in memory; pass it as data")
    columns = Columns(**origin.get("layout", {}).get("columns", {}))
    return load(origin["source"] if data is None else data, columns)


def training_derivatives(run: Run, data: Dataset, pick: str | int = "score") -> pd.DataFrame:
    """Derivatives of validation figures by training constants, taken through the whole training.

    They are for the first fold and seed, beside central differences of 1%. A loss whose gradient
    jumps (`nasa`, `nasa_clipped`, `blend`, `pinball`) or a ReLU can make the two disagree.
    """
    settings, point = run.settings, run.table.loc[[run.row(pick)]]
    require(point.method.item() == "train", "derivatives through training need the train method")
    require(data.train.digest() == run.info["data"]["sha256"]["train"], "the data has changed")
    setup.require_own(settings, "model", "loss", "optimizer")
    loss = losses_of(settings)[point.loss.item()]
    recipe = setup.make_recipe(dataclasses.replace(settings, loss=loss), run.info["steps"])
    data = dataclasses.replace(data, test=None)
    problem = Problem.prepare(data, str(settings.features), run.cap, settings.folds, settings.seed)
    cuts = problem.cuts[problem.held_out == 0].ravel()

    constants = as_constants(
        point[["loss", *run.info["constants"]]], [*dict.fromkeys(["mse", point.loss.item()])]
    )
    constants = {name: values[0] for name, values in constants.items()}
    wanted = [*constants_of(loss, after=2), "learning_rate", "weight_decay"]
    names = [name for name in wanted if constants.get(name)]
    require(names, "this pick has no constants to differentiate by")
    values = np.array([constants[name] for name in names])

    ceiling = run.ceiling(run.row(pick))

    def validate(values: jax.Array, rows: Rows) -> jax.Array:
        moved = constants | dict(zip(names, values, strict=True))
        weights = fit(recipe, moved, member_key(settings.seed, 0, 0), rows).weights
        predictions = jnp.clip(answer(recipe, weights, moved, rows, cuts)[0][:, 0], 0, ceiling)
        targets = jnp.minimum(rows.rul[cuts], run.cap)
        score = metrics.mean_nasa_score(predictions, targets, **run.scales)
        return jnp.stack([metrics.rmse(predictions, targets), score])

    rows, steps = problem.rows(0), np.diag(values / 100)
    # Forward mode keeps no history of the steps, so memory does not grow with their number.
    exact = jax.jit(jax.jacfwd(validate))(values, rows).T
    ends = jax.jit(jax.vmap(validate, (0, None)))(np.vstack([values + steps, values - steps]), rows)
    differences = (ends[: len(names)] - ends[len(names) :]) / (values[:, None] / 50)
    table = pd.DataFrame(
        {
            "constant": np.repeat(names, 2),
            "value": np.repeat(values, 2),
            "metric": ["rmse", "score"] * len(names),
            "derivative": np.ravel(exact),
            "finite difference": np.ravel(differences),
        }
    )
    rounding = 1e-4 * np.tile(ends[0], len(names)) / np.abs(table.value)
    return table.assign(agree=np.isclose(table.derivative, np.ravel(differences), 0.1, rounding))
