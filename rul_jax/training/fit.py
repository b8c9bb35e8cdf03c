"""The one training loop. A sweep is this function under ``vmap``."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from rul_jax.constants import call
from rul_jax.training import gaba
from rul_jax.training.network import Weights, embed, initialise, outputs_of, task_losses
from rul_jax.training.recipe import Constants, Recipe
from rul_jax.training.rows import Rows

_INTERVALS = 30
_SHORTEST_INTERVAL = 10


class Trace(NamedTuple):
    """Training history per task, with an entry for every `log_interval` steps."""

    loss: Float[Array, "intervals tasks"]
    weight: Float[Array, "intervals tasks"]
    norm: Float[Array, "intervals tasks"]
    """Gradient norm on the backbone, at the first step of the interval."""


class Fitted(NamedTuple):
    """What `fit` returns."""

    weights: Weights
    trace: Trace
    stalled: Bool[Array, ""]
    """Learning stopped without a NaN: no gradient, no movement, or an overflown optimiser."""
    balance: gaba.GabaState
    """Where an adaptive objective's task weights stand."""


class _Progress(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    balance: gaba.GabaState


def log_interval(steps: int) -> int:
    """How many steps one entry of a `Trace` covers."""
    return min(max(-(-steps // _INTERVALS), _SHORTEST_INTERVAL), steps)


def first_weights(recipe: Recipe, key: PRNGKeyArray, inputs: Array) -> Weights:
    """Those that `fit` starts from with this key, unless it is given others."""
    return initialise(recipe, jax.random.split(key, 3)[0], inputs)


def fit(
    recipe: Recipe,
    constants: Constants | Mapping[str, Any],
    key: PRNGKeyArray,
    data: Rows,
    start: Fitted | Weights | None = None,
) -> Fitted:
    """Train one member, from scratch or on from ``start`` with a fresh optimiser.

    Members with the same key share their initial weights, batches and dropout.
    """
    known = recipe.constants(constants)
    data = jax.tree.map(jnp.asarray, data)
    optimizer = _optimizer(recipe, known, data.has_trees)
    _, batch_key, dropout_key = jax.random.split(key, 3)

    def step(now: _Progress, index: Array) -> tuple[_Progress, Trace]:
        rows = data.draw(jax.random.fold_in(batch_key, index), recipe.batch)
        inputs = data.inputs(rows, recipe.window)

        def losses_at(params: PyTree) -> tuple[Array, PyTree]:
            weights = now.weights._replace(params=params)
            key = jax.random.fold_in(dropout_key, index)
            features, state = embed(recipe, weights, inputs, key)
            outputs = outputs_of(weights, features)
            return task_losses(recipe, known, outputs, data.labels(rows)), state

        # One forward pass; `backward` turns any task weights into the gradient of that sum.
        loss, backward, state = jax.vjp(losses_at, now.weights.params, has_aux=True)
        combine = _adaptive_gradient if recipe.objective.adaptive else _fixed_gradient
        found = combine(recipe, known, lambda weight: backward(weight)[0], now.balance, index)
        updates, optimizer_state = optimizer.update(found.grads, now.optimizer, now.weights.params)
        weights = Weights(optax.apply_updates(now.weights.params, updates), state)
        trace = Trace(loss, found.task_weights, found.norms)
        return _Progress(weights, optimizer_state, found.balance), trace

    if start is None:
        start = first_weights(recipe, key, data.inputs(data.pool[:2], recipe.window))
    if isinstance(start, Weights):
        weights, balance = start, gaba.init(recipe.objective.tasks)
    else:
        weights, balance = start.weights, start.balance
    first = _Progress(weights, optimizer.init(weights.params), balance)
    last, history = jax.lax.scan(step, first, jnp.arange(recipe.steps))
    trace = _condensed(history, log_interval(recipe.steps))
    return Fitted(last.weights, trace, _is_stalled(first, last, trace), last.balance)


def _optimizer(
    recipe: Recipe, constants: Constants, has_trees: Array
) -> optax.GradientTransformation:
    steps = recipe.schedule_steps or recipe.steps
    values = {**constants.optimizer, "steps": steps}
    if recipe.tree_weight_decay is not None:
        decays = values["tree_weight_decay"], values["weight_decay"]
        values["weight_decay"] = jnp.where(has_trees, *decays)
    parts = [call(recipe.optimizer, constants=values)]
    if recipe.clip_gradients is not None:
        parts.insert(0, optax.clip_by_global_norm(recipe.clip_gradients))
    if recipe.lr_multiplier is not None:
        parts.append(optax.scale_by_schedule(recipe.lr_multiplier))
    return optax.chain(*parts)


class _Gradient(NamedTuple):
    grads: PyTree
    task_weights: Float[Array, " tasks"]
    norms: Float[Array, " tasks"]
    balance: gaba.GabaState


def _fixed_gradient(
    recipe: Recipe, constants: Constants, backward: Callable, balance: gaba.GabaState, index: Array
) -> _Gradient:
    """One backward pass. The tasks' own norms take more, so they are measured once an interval."""
    task_weights = recipe.objective.fixed_weights(constants.objective)
    grads = backward(task_weights)

    def measure() -> Array:
        tasks = recipe.objective.tasks
        return _norms([grads] if tasks == 1 else _each_task(backward, tasks))

    is_due = index % log_interval(recipe.steps) == 0
    norms = jax.lax.cond(is_due, measure, lambda: jnp.zeros_like(task_weights))
    return _Gradient(grads, task_weights, norms, balance)


def _adaptive_gradient(
    recipe: Recipe, constants: Constants, backward: Callable, balance: gaba.GabaState, index: Array
) -> _Gradient:
    """A backward pass per task, whose norms set the task weights."""
    by_task = _each_task(backward, recipe.objective.tasks)
    norms = _norms(by_task)
    task_weights, balance = call(gaba.update, norms, balance, constants=constants.objective)
    grads = jax.tree.map(lambda a, b: task_weights[0] * a + task_weights[1] * b, *by_task)
    return _Gradient(grads, task_weights, norms, balance)


def _each_task(backward: Callable, tasks: int) -> list[PyTree]:
    return [backward(one_task) for one_task in jnp.eye(tasks)]


def _norms(by_task: list[PyTree]) -> Float[Array, " tasks"]:
    """Each task's gradient norm on the backbone, or on the heads if it has no parameters."""
    part = next(x for x in ("backbone", "copies", "heads") if jax.tree.leaves(by_task[0].get(x)))
    return jnp.stack([optax.tree.norm(grads[part]) for grads in by_task])


def _condensed(history: Trace, interval: int) -> Trace:
    def means(values: Array) -> Array:
        padded = jnp.pad(values, ((0, -len(values) % interval), (0, 0)), mode="edge")
        return padded.reshape(-1, interval, values.shape[1]).mean(1)

    return Trace(means(history.loss), means(history.weight), history.norm[::interval])


def _is_stalled(first: _Progress, last: _Progress, trace: Trace) -> Bool[Array, ""]:
    late_norms = trace.norm[len(trace.norm) // 2 :, 0]
    no_gradient = jnp.all(late_norms == 0) | jnp.all(jnp.isinf(late_norms))
    overflown = jnp.array([jnp.isinf(x).any() for x in jax.tree.leaves(last.optimizer)]).any()
    unmoved = optax.tree.norm(optax.tree.sub(last.weights.params, first.weights.params)) == 0
    return no_gradient | overflown | unmoved
