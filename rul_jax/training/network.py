"""A backbone with one linear layer per task on top: its weights and its outputs."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from rul_jax import losses
from rul_jax.errors import require
from rul_jax.training.objectives import HEALTH_STATES, health_losses
from rul_jax.training.recipe import Constants, Recipe
from rul_jax.training.rows import Labels, Rows

Layer = dict[str, Array]
"""A ``kernel`` and a ``bias``; or nothing, on top of a model that gives one number itself."""


class Weights(NamedTuple):
    """A member's ``backbone`` and ``heads`` parameters, and its backbone's untrained state.

    Where a model gives one number and the head needs several, its ``copies`` stand in for the
    ``backbone``. Each learns one of the head's outputs, and their states are stacked.
    """

    params: PyTree
    state: PyTree

    @property
    def rul_layer(self) -> Layer:
        """The last layer of the RUL task, which is the identity if the model needs none."""
        if layer := self.params["heads"][0]:
            return layer
        size = len(self.params.get("copies", ())) or 1
        return {"kernel": jnp.eye(size), "bias": jnp.zeros((size, 1))}

    def with_rul_layer(self, layer: Layer) -> "Weights":
        """These weights with another `rul_layer`."""
        heads = [layer, *self.params["heads"][1:]]
        return self._replace(params=self.params | {"heads": heads})


def initialise(recipe: Recipe, key: PRNGKeyArray, inputs: Array) -> Weights:
    """Fresh weights for the backbone and for one linear layer per task."""
    backbone_key, *head_keys = jax.random.split(key, 3)
    params, state = recipe.backbone.init(backbone_key, inputs)
    features = jax.eval_shape(lambda: recipe.backbone.apply(params, state, inputs, None)[0])
    require(features.shape[:1] == inputs.shape[:1], "the model must return a row per input row")
    width = features.size // len(inputs)
    sizes = (recipe.head.size, len(HEALTH_STATES))[: recipe.objective.tasks]

    is_regressor = width == 1 and jax.tree.leaves(params)
    if is_regressor:
        require(len(sizes) == 1, "this objective needs a model that returns many features")
        if sizes == (1,):
            return Weights({"backbone": params, "heads": [{}]}, state)
        # In a list and not stacked, so that an optimiser sees the shapes that the model has.
        return Weights({"copies": [params] * sizes[0], "heads": [{}]}, _stacked([state] * sizes[0]))
    heads = [
        {"kernel": jax.random.normal(key, (size, width)) / width**0.5, "bias": jnp.zeros((size, 1))}
        for key, size in zip(head_keys, sizes, strict=False)
    ]
    return Weights({"backbone": params, "heads": heads}, state)


def _stacked(trees: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def embed(
    recipe: Recipe, weights: Weights, inputs: Array, key: PRNGKeyArray | None = None
) -> tuple[Float[Array, "batch width"], PyTree]:
    """The backbone's features and its new state. A ``key`` means training."""
    if "copies" in weights.params:
        each = jax.vmap(recipe.backbone.apply, in_axes=(0, 0, None, None))
        outputs, state = each(_stacked(weights.params["copies"]), weights.state, inputs, key)
        return outputs.reshape(len(outputs), -1).T, state
    features, state = recipe.backbone.apply(weights.params["backbone"], weights.state, inputs, key)
    return features.reshape(inputs.shape[0], -1), state


def outputs_of(weights: Weights, features: Float[Array, "batch width"]) -> list[Array]:
    """Each task's raw outputs."""
    return [
        (layer["kernel"] @ features.T + layer["bias"]).T if layer else features
        for layer in weights.params["heads"]
    ]


def forward(
    recipe: Recipe, weights: Weights, constants: Constants | Mapping[str, Any], inputs: Array
) -> list[Array]:
    """The RUL head's prediction for ``inputs`` and, with two tasks, the health logits."""
    cap = (constants if isinstance(constants, Constants) else recipe.constants(constants)).cap
    rul, *health = _evaluated(recipe, weights, inputs)
    return [recipe.head.read(rul, cap), *health]


def _evaluated(recipe: Recipe, weights: Weights, inputs: Array) -> list[Array]:
    # A GPU rounds the factors of a product to 11 bits by default. Training does not mind, but a
    # prediction would then depend on the device and on the size of its batch.
    with jax.default_matmul_precision("highest"):
        return outputs_of(weights, embed(recipe, weights, inputs)[0])


def in_batches(recipe: Recipe, function: Callable, data: Rows, rows: Int[Array, " rows"]) -> Any:
    """``function(inputs)`` at ``rows``, a batch at a time so that it needs no more memory."""
    padded = jnp.pad(rows, (0, -len(rows) % recipe.batch))
    batches = padded.reshape(-1, recipe.batch)
    results = jax.lax.map(lambda rows: function(data.inputs(rows, recipe.window)), batches)
    return jax.tree.map(lambda x: x.reshape(len(padded), -1)[: len(rows)], results)


def raw_outputs(
    recipe: Recipe, weights: Weights, data: Rows, rows: Int[Array, " rows"]
) -> list[Array]:
    """Each task's outputs at some of the data's rows, before the head reads them."""
    return in_batches(recipe, lambda x: _evaluated(recipe, weights, x), data, rows)


def predict(
    recipe: Recipe, weights: Weights, constants: Constants, data: Rows, rows: Int[Array, " rows"]
) -> list[Array]:
    """`forward` at some of the data's rows."""
    return in_batches(recipe, lambda x: forward(recipe, weights, constants, x), data, rows)


def rul_losses(recipe: Recipe, constants: Constants, outputs: Array, labels: Labels) -> Array:
    """Each row's loss in the RUL task."""
    return objective_weights(recipe, constants, labels) * recipe.head.loss(
        outputs, labels, constants
    )


def objective_weights(recipe: Recipe, constants: Constants, labels: Labels) -> Array | float:
    """How much the objective makes each row count in the RUL task."""
    if not recipe.objective.failure_biased:
        return 1.0
    return losses.failure_weights(labels.rul, max_rul=recipe.head.span(constants.cap))


def task_losses(
    recipe: Recipe, constants: Constants, outputs: list[Array], labels: Labels
) -> Float[Array, " tasks"]:
    """Each task's mean loss."""
    rul, *health = outputs
    means = [rul_losses(recipe, constants, rul, labels).mean()]
    means += [health_losses(logits, labels, constants.objective).mean() for logits in health]
    return jnp.stack(means)
