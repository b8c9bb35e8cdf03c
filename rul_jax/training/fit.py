"""The one training loop. A sweep is this function under ``vmap``."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from rul_jax import losses
from rul_jax.errors import require
from rul_jax.models import Backbone
from rul_jax.training import gaba
from rul_jax.training.constants import Constants, call
from rul_jax.training.heads import Head, PointHead
from rul_jax.training.objectives import HEALTH_STATES, OBJECTIVES, Objective, health_state
from rul_jax.training.optimizer import adamw

TRACE_POINTS = 30


class Rows(NamedTuple):
    """A fleet's features and labels under one fold's scaler, and which rows to train on."""

    features: Float[Array, "rows features"]
    first: Int[Array, " rows"]
    """The first row of each row's unit."""
    rul: Float[Array, " rows"]
    censored: Bool[Array, " rows"]
    pool: Int[Array, " rows"]
    """The first ``size`` entries are the training rows; padding gives all folds one shape."""
    size: Int[Array, ""]

    def inputs(self, rows: Int[Array, " batch"], window: int | None) -> Array:
        """The rows' features, or the windows that end at them, padded with the unit's first row."""
        if window is not None:
            rows = jnp.maximum(rows[:, None] + jnp.arange(1 - window, 1), self.first[rows, None])
        return jnp.asarray(self.features)[rows]


@dataclass(frozen=True)
class Recipe:
    """Whatever fixes a shape or a branch. Members that share a recipe share a compilation."""

    backbone: Backbone
    steps: int
    head: Head = field(default_factory=PointHead)
    objective: Objective = OBJECTIVES["single"]
    optimizer: Callable[..., optax.GradientTransformation] = adamw
    batch: int = 256
    window: int | None = None


class Weights(NamedTuple):
    """A member's parameters, and its backbone's untrained state."""

    params: PyTree
    state: PyTree


class Trace(NamedTuple):
    """Training history per task, in up to `TRACE_POINTS` equal stretches."""

    loss: Float[Array, "points tasks"]
    weight: Float[Array, "points tasks"]
    norm: Float[Array, "points tasks"]
    """Gradient norm on the backbone, at the first step of the stretch."""


class Fitted(NamedTuple):
    """What `fit` returns."""

    weights: Weights
    trace: Trace
    frozen: Bool[Array, ""]
    """Learning stopped without a NaN: no gradient, no movement, or an overflown optimiser."""


def initialise(recipe: Recipe, key: PRNGKeyArray, inputs: Array) -> Weights:
    """Fresh weights for the backbone and for one linear head per task."""
    backbone_key, *head_keys = jax.random.split(key, 3)
    params, state = recipe.backbone.init(backbone_key, inputs)
    features = jax.eval_shape(lambda: recipe.backbone.apply(params, state, inputs, None)[0])
    require(features.shape[:1] == inputs.shape[:1], "the model must return a row per input row")
    width = features.size // len(inputs)
    sizes = (recipe.head.size, len(HEALTH_STATES))[: recipe.objective.tasks]
    heads = [
        {"kernel": jax.random.normal(key, (size, width)) / width**0.5, "bias": jnp.zeros((size, 1))}
        for key, size in zip(head_keys, sizes, strict=False)
    ]
    if width == 1:  # the model is already a regressor
        require(sizes == (1,), "this method or objective needs a model that returns many features")
        heads = [{}]
    return Weights({"backbone": params, "heads": heads}, state)


def _heads(heads: list[dict[str, Array]], features: Array) -> list[Array]:
    x = features.reshape(len(features), -1)
    return [(head["kernel"] @ x.T + head["bias"]).T if head else x for head in heads]


def forward(recipe: Recipe, weights: Weights, constants: Constants, inputs: Array) -> list[Array]:
    """The RUL head's reading of ``inputs`` and, with two tasks, the health logits."""
    features, _ = recipe.backbone.apply(weights.params["backbone"], weights.state, inputs, None)
    rul, *health = _heads(weights.params["heads"], features)
    return [recipe.head.read(rul, constants), *health]


def _task_losses(
    recipe: Recipe, constants: Constants, outputs: list[Array], rul: Array, censored: Array
) -> Float[Array, " tasks"]:
    terms = [recipe.head.loss(outputs[0], rul, censored, constants)]
    if recipe.objective.failure_biased:
        terms[0] *= losses.failure_weights(rul, max_rul=constants["cap"])
    if recipe.objective.tasks > 1:
        state = health_state(rul, constants["degrading"], constants["critical"])
        known = ~censored | (state == 0)
        terms.append(known * losses.focal(outputs[1], state, gamma=constants["gamma"]))
    return jnp.stack([term.mean() for term in terms])


def fit(recipe: Recipe, constants: Constants, key: PRNGKeyArray, data: Rows) -> Fitted:
    """Train one member. Members with the same key share initial weights, batches and dropout."""
    objective = recipe.objective
    optimizer = call(recipe.optimizer, constants={**constants, "steps": recipe.steps})
    init_key, batch_key, dropout_key = jax.random.split(key, 3)
    stretch = -(-recipe.steps // TRACE_POINTS)

    def step(carry: tuple, index: Array) -> tuple[tuple, Trace]:
        (params, state), opt_state, balance = carry
        draws = jax.random.uniform(jax.random.fold_in(batch_key, index), (recipe.batch,))
        rows = data.pool[(draws * data.size).astype(int)]
        inputs, key = data.inputs(rows, recipe.window), jax.random.fold_in(dropout_key, index)

        def run(params: PyTree) -> tuple[Array, PyTree]:
            features, new_state = recipe.backbone.apply(params["backbone"], state, inputs, key)
            outputs = _heads(params["heads"], features)
            labels = data.rul[rows], data.censored[rows]
            return _task_losses(recipe, constants, outputs, *labels), new_state

        # One forward pass; `backward` turns any task weights into the gradient of that sum.
        loss, backward, state = jax.vjp(run, params, has_aux=True)

        def each_task() -> list[PyTree]:
            return [backward(task)[0] for task in jnp.eye(objective.tasks, dtype=loss.dtype)]

        def norms(gradients: list[PyTree]) -> Array:
            return jnp.stack([optax.tree.norm(g["backbone"]) for g in gradients])

        if objective.adaptive:
            norm = norms(tasks := each_task())
            weight, balance = call(gaba.update, norm, balance, constants=constants)
            grads = jax.tree.map(lambda a, b: weight[0] * a + weight[1] * b, *tasks)
        else:
            weight = objective.fixed_weights(constants)
            (grads,) = backward(weight)
            probe = each_task if objective.tasks > 1 else lambda: [grads]
            norm = jax.lax.cond(index % stretch == 0, lambda: norms(probe()), lambda: 0 * weight)

        updates, opt_state = optimizer.update(grads, opt_state, params)
        weights = Weights(optax.apply_updates(params, updates), state)
        return (weights, opt_state, balance), Trace(loss, weight, norm)

    data = jax.tree.map(jnp.asarray, data)
    start = initialise(recipe, init_key, data.inputs(data.pool[:2], recipe.window))
    carry = start, optimizer.init(start.params), gaba.init(objective.tasks)
    (weights, opt_state, _), history = jax.lax.scan(step, carry, jnp.arange(recipe.steps))

    def means(values: Array) -> Array:
        padded = jnp.pad(values, ((0, -recipe.steps % stretch), (0, 0)), mode="edge")
        return padded.reshape(-1, stretch, objective.tasks).mean(1)

    trace = Trace(means(history.loss), means(history.weight), history.norm[::stretch])
    late_norms = trace.norm[len(trace.norm) // 2 :, 0]
    stalled = jnp.all(late_norms == 0) | jnp.all(jnp.isinf(late_norms))
    overflown = jnp.any(jnp.array([jnp.isinf(x).any() for x in jax.tree.leaves(opt_state)]))
    still = optax.tree.norm(optax.tree.sub(weights.params, start.params)) == 0
    return Fitted(weights, trace, stalled | overflown | still)
