"""Derivatives of a solved point's validation metrics by its loss's constants."""

import functools

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from rul_jax.errors import require
from rul_jax.methods.branch import start_of
from rul_jax.methods.points import HeldOut, Start, held_out, predict_and_score, static_head
from rul_jax.results.table import TRAINED
from rul_jax.run.custom import Placeholder
from rul_jax.run.run import Run
from rul_jax.training import Constants, PointHead
from rul_jax.training.combination import Coefficients, with_derivatives

ByMember = Float[np.ndarray, "folds seeds ..."]


def is_solved(run: Run, row: int) -> bool:
    """Whether a row is a point of ``branch`` that was not fine-tuned."""
    point = run.table.loc[row]
    return point.role in TRAINED and point.method == "branch" and run.stage(row).is_solved


def has_derivatives(run: Run, row: int) -> bool:
    """Whether `implicit_derivatives` can be had for a row without further code."""
    if not is_solved(run, row):
        return False
    recipe = run.variant_of(row).design.recipe
    loss = recipe.losses[run.table.loss[row]]
    return not isinstance(loss, Placeholder) and bool(recipe.loss_constants(loss))


def implicit_derivatives(run: Run, row: int) -> pd.DataFrame:
    """A row for each constant and metric: the derivative, and its spread over folds and seeds."""
    run.require_validation()
    point, stage, recipe = run.table.loc[row], run.stage(row), run.variant_of(row).design.recipe
    if isinstance(loss := recipe.losses[point.loss], Placeholder):
        loss()
    columns = {slot.name: recipe.columns[slot] for slot in recipe.loss_constants(loss)}
    require(columns, "this pick has no constants to differentiate by")
    values = {name: np.float32(point[column]) for name, column in columns.items()}

    trunk = stage.weights["trunk"][point.member]
    starts = jax.tree.map(lambda leaf: leaf[trunk], start_of(stage.trunks))
    each = held_out(run.truth, run.units.fold, len(starts.stalled), run.scoring)
    cases = jax.tree.map(lambda *by_fold: np.stack(by_fold), *each)
    head, constants = static_head(recipe.with_loss(loss)), Constants(np.float32(point.cap), values)
    solved = stage.weights["coefficients"][point.member]
    slopes, means = jax.device_get(_differentiate(head, constants, cases, starts, solved))

    fold_weights = cases.targets.weights[:, 0].sum(1)
    records = [
        {"constant": column, "value": point[column], "metric": metric, **figures}
        for name, column in columns.items()
        for metric, figures in _pooled(slopes[name], means, fold_weights).items()
    ]
    return pd.DataFrame(records)


@functools.partial(jax.jit, static_argnums=0)
def _differentiate(
    head: PointHead, constants: Constants, cases: HeldOut, starts: Start, solved: Coefficients
) -> tuple[dict[str, Array], Array]:
    """Each member's part of the mean squared error and the mean score, after their derivatives."""

    def member(values: dict, cases: HeldOut, start: Start, solved: Coefficients) -> tuple:
        own = constants._replace(loss=values)
        coefficients = with_derivatives(head, own, start.sample, solved)
        _, means = predict_and_score(head, own.cap, coefficients, start.outputs, cases)
        return means[0, :2], means[0, :2]

    one_fold = jax.vmap(jax.jacrev(member, has_aux=True), (None, None, 0, 0))
    return jax.vmap(one_fold, (None, 0, 0, 0))(constants.loss, cases, starts, solved)


def _pooled(
    slopes: ByMember, means: ByMember, fold_weights: Float[np.ndarray, " folds"]
) -> dict[str, dict[str, float]]:
    """For ``rmse`` and ``score``, the derivative over all members and its standard deviations."""
    weights = np.broadcast_to(fold_weights[:, None], means.shape[:2])

    def over(axes: int | tuple[int, int]) -> np.ndarray:
        mse, score = np.moveaxis(slopes.sum(axes), -1, 0) / weights.sum(axes)
        rmse = np.sqrt(means[..., 0].sum(axes) / weights.sum(axes))
        return np.array([mse / (2 * rmse), score], float)

    found = {
        "derivative": over((0, 1)),
        "sd over folds": pd.DataFrame(over(1)).std(axis=1),
        "sd over seeds": pd.DataFrame(over(0)).std(axis=1),
    }
    return pd.DataFrame(found).set_axis(["rmse", "score"]).to_dict("index")
