"""Derivatives of validation metrics by the constants, taken through the whole of training."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from rul_jax import metrics
from rul_jax.errors import InputError, require
from rul_jax.fleet import Dataset
from rul_jax.methods import Trainer
from rul_jax.models.backbone import for_forward_mode
from rul_jax.results.table import TRAINED
from rul_jax.run.custom import placeholders
from rul_jax.run.design import Design
from rul_jax.run.extension import require_same_data
from rul_jax.run.run import Run
from rul_jax.sweep import member_key
from rul_jax.training import Recipe, Rows, predict

_NUDGE = 0.01  # of a constant's value, for the central differences


def training_derivatives(run: Run, data: Dataset, pick: str | int | None = None) -> pd.DataFrame:
    """For the first fold and seed. Only those that central differences of 1% confirm are given.

    A derivative through training misses any jump in a gradient, such as a ReLU's. `nasa`,
    `nasa_clipped`, `blend` and `pinball` have one where the error is 0, and so get none.
    """
    row = run.row(pick)
    point, design = run.table.loc[row], run.variant_of(row).design
    method = run.variant_of(row).method(point.method) if point.role in TRAINED else None
    if not isinstance(method, Trainer):
        raise InputError("derivatives need the branch or the train method")
    if has_kink(design, point):
        return _compared([], np.zeros(0), np.zeros((0, 2)), np.zeros((0, 2)))
    run.require_validation()
    data = dataclasses.replace(data, test=None)
    require_same_data(run, data)
    for placeholder in placeholders(dataclasses.replace(design.settings, metrics={}, method=None)):
        placeholder()
    recipe = dataclasses.replace(design.recipe, backbone=for_forward_mode(design.recipe.backbone))
    problem = design.problem(data)
    fixed: dict[str, Any] = {
        name: jnp.asarray(point[name]) for name in run.constants if pd.notna(point[name])
    }
    fixed["loss"] = list(recipe.losses).index(point.loss)
    names = _differentiable(recipe, point)
    drawn = problem.truth.evenly(problem.folds.cuts)
    cuts = drawn[problem.folds.training(0)[np.searchsorted(data.train.last, drawn)] == 0]

    def validate(values: Float[Array, " constants"], rows: Rows) -> Float[Array, "2"]:
        constants = recipe.constants(fixed | dict(zip(names, values, strict=True)))
        weights = method.fit_one(recipe, constants, member_key(run.settings.seed, 0, 0), rows)
        outputs = predict(recipe, weights, constants, rows, jnp.asarray(cuts))[0][:, 0]
        predictions = jnp.clip(outputs, *run.scoring.bounds(point.cap))
        targets = jnp.minimum(rows.rul[cuts], run.scoring.cap)
        score = metrics.mean_nasa_score(predictions, targets, **run.scoring.scales)
        return jnp.stack([metrics.rmse(predictions, targets), score])

    values = np.array([fixed[name] for name in names])
    nudges = np.diag(_NUDGE * values)
    # The default precision of products on a GPU or TPU is too coarse for either estimate.
    with jax.default_matmul_precision("highest"):
        # Forward mode keeps no history of the steps, so memory does not grow with their number.
        derivatives = jax.jit(jax.jacfwd(validate))(values, problem.rows(0)).T
        each = jax.jit(jax.vmap(validate, (0, None)))
        ends = each(np.vstack([values + nudges, values - nudges]), problem.rows(0))
    return _compared(names, values, np.asarray(derivatives), np.asarray(ends))


def has_kink(design: Design, point: pd.Series) -> bool:
    """Whether the gradient of a point's loss jumps at an error of 0."""
    recipe, size = design.recipe, design.scoring.time_scale
    loss = recipe.losses[point.loss]
    constants = {slot.name: point[recipe.columns[slot]] for slot in recipe.loss_constants(loss)}
    errors, targets = size * jnp.array([-1e-4, 1e-4, -0.1, 0.1]), jnp.full(4, size / 2)
    slopes = jax.grad(lambda p: loss(p, targets, **constants).sum())(targets + errors)
    return bool(slopes[1] - slopes[0] > 0.02 * (slopes[3] - slopes[2]))


def _differentiable(recipe: Recipe, point: pd.Series) -> list[str]:
    """The point's loss's constants, its learning rate and its weight decay; but none that is 0."""
    rates = [
        slot for slot in recipe.shared if slot.name.endswith(("learning_rate", "weight_decay"))
    ]
    columns = [
        recipe.columns[slot] for slot in (*recipe.loss_constants(recipe.losses[point.loss]), *rates)
    ]
    names = [column for column in columns if point.get(column)]
    require(names, "this pick has no constants to differentiate by")
    return names


def _compared(
    names: list[str],
    values: Float[np.ndarray, " constants"],
    derivatives: Float[np.ndarray, "constants 2"],
    ends: Float[np.ndarray, "2*constants 2"],
) -> pd.DataFrame:
    above, below = np.split(ends, 2)
    differences = (above - below) / (2 * _NUDGE * values[:, None])
    rounding = 1e-4 * above / np.abs(values[:, None])
    columns = {
        "constant": np.repeat(names, 2),
        "value": np.repeat(values, 2),
        "metric": ["rmse", "score"] * len(names),
        "derivative": derivatives.ravel(),
        "finite difference": differences.ravel(),
        "agree": np.isclose(derivatives, differences, rtol=0.1, atol=rounding).ravel(),
    }
    table = pd.DataFrame(columns)
    return table[table.agree].reset_index(drop=True)
