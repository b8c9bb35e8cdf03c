"""The program that takes a point from its trunk's outputs to its predictions and metrics."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rul_jax._arrays import Scalar
from rul_jax.losses import LOSSES
from rul_jax.scoring import Scoring, Targets, Truth, case_metrics
from rul_jax.sweep import Sweep, Task, as_constants
from rul_jax.training import Constants, Fitted, PointHead, Recipe, Trace, Weights, gaba
from rul_jax.training.combination import Coefficients, Outputs, combine, solve_combination

_SCRATCH_A_ROW = 64  # bytes that a round of Newton's method takes for each row of the sample


class Start(NamedTuple):
    """What a point is given of its trunk."""

    sample: Outputs
    outputs: Float[Array, "queries 3"]
    stalled: Bool[Array, ""]


class HeldOut(NamedTuple):
    """A fold's validation cases, padded to one length for all folds, and how they are scored."""

    targets: Targets
    """``[2, case]``: capped and uncapped. The mean over folds of a weighted sum pools them."""
    scales: dict[str, Float[np.ndarray, ""]]
    cap: Float[np.ndarray, ""]
    clips: Bool[np.ndarray, ""]


class Point(NamedTuple):
    """One solved member."""

    fitted: Fitted
    """Its ``params`` are the four coefficients, and its trace has one entry, for the solution."""
    predictions: list[Float[Array, "queries 1"]]
    means: Float[Array, "2 metrics"]
    """Its fold's part of the `Means`."""


def held_out(
    truth: Truth, fold_of: Int[np.ndarray, " units"], folds: int, scoring: Scoring
) -> list[HeldOut]:
    """For each fold, with its cases in the order of `Problem.watched`."""
    both = [each.weighted(truth.validation, truth.weights) for each in (scoring, scoring.uncapped)]
    targets = Targets(*np.array(both, np.float32).swapaxes(0, 1))
    targets = targets._replace(weights=targets.weights * folds / max(truth.validation.size, 1))
    longest = np.bincount(fold_of, minlength=1).max()
    scales = {name: np.float32(scale) for name, scale in scoring.scales.items()}

    def of_fold(own: np.ndarray) -> HeldOut:
        padding = (0, 0), (0, longest - own.sum()), (0, 0)
        padded = Targets(*(np.pad(x[:, own], padding).reshape(2, -1) for x in targets))
        return HeldOut(padded, scales, np.float32(scoring.cap), np.bool_(scoring.clip))

    return [of_fold(fold_of == fold) for fold in range(folds)]


def predict_and_score(
    head: PointHead, cap: Scalar, coefficients: Coefficients, outputs: Array, cases: HeldOut
) -> tuple[Float[Array, " queries"], Float[Array, "2 metrics"]]:
    """A member's predictions, unclipped; and `Point.means`."""
    predictions = head.rul(combine(coefficients, outputs.T), cap)
    watched = predictions[: cases.targets.values.shape[1]]
    clipped = jnp.where(cases.clips, jnp.clip(watched, 0, jnp.minimum(cap, cases.cap)), watched)
    terms = case_metrics(clipped, cases.targets, cases.scales)
    return predictions, jnp.stack([values.sum(-1) for values in terms], axis=1)


def static_head(recipe: Recipe) -> PointHead:
    """The head as a static argument of `jax.jit`.

    A user's loss may read variables that change between calls, so it never equals an earlier one.
    """
    losses = (x if x in LOSSES.values() else functools.partial(x) for x in recipe.head.losses)
    head = recipe.with_loss(*losses).head
    assert isinstance(head, PointHead)
    return head


@functools.partial(jax.jit, static_argnums=0)
def _solve_point(
    head: PointHead, constants: Constants, key: PRNGKeyArray, cases: HeldOut, start: Start
) -> Point:
    coefficients, loss, gradient, is_flat = solve_combination(head, constants, start.sample)
    predictions, means = predict_and_score(head, constants.cap, coefficients, start.outputs, cases)
    trace = Trace(*(jnp.full((1, 1), x) for x in (loss, 1.0, jnp.linalg.norm(gradient))))
    fitted = Fitted(Weights(coefficients, {}), trace, start.stalled | is_flat, gaba.init(1))
    return Point(fitted, [predictions[:, None]], means)


def point_task(
    name: str, sweep: Sweep, points: pd.DataFrame, starts: Start, group: Int[np.ndarray, " points"]
) -> Task:
    """The task of solving each point on the trunk of its ``group``."""
    folds = sweep.problem.folds
    cases = held_out(sweep.problem.truth, folds.held_out, folds.count, sweep.scoring)
    member = functools.partial(_solve_point, static_head(sweep.recipe))
    constants = as_constants(sweep.recipe, points)._replace(optimizer={}, objective={})
    scratch = _SCRATCH_A_ROW * (starts.sample.rul.shape[-1] + starts.outputs.shape[-2])
    return Task(name, member, constants, points, starts, group, scratch, cases)
