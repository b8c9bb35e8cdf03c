"""``distribution``: one model of a normal distribution over RUL, decoded for every point."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from rul_jax import analysis, metrics
from rul_jax.methods.base import Method, Normals, Outcome, Readout, Stage, outcome_of
from rul_jax.scoring import Predictions, Scoring
from rul_jax.sweep import Sweep, Task, as_constants, from_scratch
from rul_jax.training import DistributionHead, Recipe
from rul_jax.training.heads import per_row

WIDENINGS = np.array([0.7, 0.85, 1, 1.2, 1.45, 1.75], np.float32)
_BINS = np.linspace(0, 1, 51, dtype=np.float32)  # as shares of the cap


@dataclass(frozen=True)
class Distribution(Method):
    """For each point, the Bayes estimate: the least expected loss under a learned distribution."""

    name = "distribution"

    def recipe(self, recipe: Recipe) -> Recipe:
        head = DistributionHead(scale_output=recipe.head.scale_output, longest=recipe.head.longest)
        return dataclasses.replace(recipe, head=head)

    def __call__(self, sweep: Sweep, points: pd.DataFrame) -> Outcome:
        own = dataclasses.replace(sweep, recipe=self.recipe(sweep.recipe))
        shared = points[sweep.recipe.shared_columns].drop_duplicates()
        # Without the losses, a constant that made way for one of theirs has its own name again.
        named = shared.set_axis(own.recipe.shared_columns, axis=1)
        constants = as_constants(own.recipe, named)
        task = Task(self.name, from_scratch(own.recipe), constants, shared, fresh=own.recipe)
        members, seconds = own.map(task)
        trained = outcome_of(self.name, own, named, members, seconds)

        validation, test = sweep.problem.split(members.predictions[0])
        folds, targets = sweep.problem.folds, sweep.scoring.targets(sweep.problem.truth.validation)
        widening = [
            calibrate_tails(
                normals, targets, folds.held_out, folds.count, sweep.scoring, span, folds.weights
            )
            for normals, span in zip(
                validation, own.recipe.head.span(shared.cap.to_numpy()), strict=True
            )
        ]
        normals = Normals(validation, test, np.stack(widening))
        about = trained.rows.rename(columns=dict(zip(named, shared, strict=True)))
        return dataclasses.replace(
            decoded(sweep.recipe, points.merge(about), normals, folds.held_out),
            stages={self.name: trained.stages[self.name]._replace(normals=normals)},
            effort=trained.effort,
        )

    def readout(self, recipe: Recipe, row: pd.DataFrame, stage: Stage) -> Readout:
        assert stage.normals is not None
        widening = stage.normals.widening[row.member.item(), -1]
        return lambda outputs: decode_points(recipe, row, outputs, widening)[0]


def decoded(
    recipe: Recipe, rows: pd.DataFrame, normals: Normals, held_out: Int[np.ndarray, " units"]
) -> Outcome:
    """Predictions for rows that each name a ``member`` of the normals."""
    by_member = [own for _, own in rows.groupby("member")]
    validation, test = [], []
    for own in by_member:
        member = own.member.iloc[0]
        widening = normals.widening[member]
        by_unit = widening[held_out, None]
        validation.append(decode_points(recipe, own, normals.validation[member], by_unit))
        test.append(decode_points(recipe, own, normals.test[member], widening[-1]))
    predictions = Predictions(np.concatenate(validation), np.concatenate(test))
    return Outcome(pd.concat(by_member, ignore_index=True), predictions)


def decode_points(
    recipe: Recipe,
    points: pd.DataFrame,
    normals: Float[np.ndarray | Array, "... 2"],
    widening: np.ndarray,
) -> Float[Array, "points ..."]:
    """One member's predictions for points that stand loss by loss, as `grid_points` has them."""
    mean, spread = normals[..., 0], normals[..., 1] * widening
    span = recipe.head.span(float(points.cap.iloc[0]))
    found = []
    for name, own in points.groupby("loss", sort=False):
        constants = as_constants(recipe, own).loss
        found.append(_decode(recipe.losses[str(name)], len(own), constants, mean, spread, span))
    return jnp.concatenate(found)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _decode(
    loss: Callable, points: int, constants: Mapping, mean: Array, spread: Array, span: Array
) -> Array:
    bins = span * _BINS

    def table(own: Mapping) -> Array:
        return analysis.loss_table(functools.partial(per_row, loss, own), bins)

    tables = jax.vmap(table, axis_size=points)(constants)
    probabilities = analysis.normal_bins(mean.ravel(), spread.ravel(), bins)
    return analysis.bayes_decode(probabilities, tables, bins).reshape(points, *mean.shape)


def calibrate_tails(
    normals: Float[np.ndarray, "seeds units cuts 2"],
    targets: Float[np.ndarray, "units cuts"],
    held_out: Int[np.ndarray, " units"],
    folds: int,
    scoring: Scoring,
    span: float | Array,
    weights: Float[np.ndarray, "units cuts"] | None = None,
) -> Float[np.ndarray, " folds+1"]:
    """The factor on the spread that gives the best validation score: per fold, then for test.

    A fold's factor is chosen on the other folds' units, so validation stays unbiased.
    """
    if not held_out.size:
        return np.ones(folds + 1, np.float32)
    scales = {name: np.array([scale], np.float32) for name, scale in scoring.scales.items()}
    mean, spread = normals[..., 0], normals[..., 1]
    tried = [_decode(metrics.nasa_terms, 1, scales, mean, spread * w, span) for w in WIDENINGS]
    score = scoring.by_unit(np.concatenate(tried), targets, weights).score.mean(1)
    others = [held_out != fold for fold in range(folds)]
    everyone = np.ones(len(held_out), bool)
    return WIDENINGS[[score[:, units].sum(1).argmin() for units in (*others, everyone)]]
