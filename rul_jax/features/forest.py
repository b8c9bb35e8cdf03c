"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), grown a level at a time."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

DEPTH = 10

_CANDIDATES = 32  # features that a level may split on
_SHRINKAGE = 2.0  # a node's mean is as if it had so many more rows, all at its parent's value


class Forest(NamedTuple):
    """Full binary trees. Node ``i`` of a level has the children ``2i`` and ``2i + 1``."""

    feature: Int[Array, "trees depth nodes"]
    threshold: Float[Array, "trees depth nodes"]
    value: Float[Array, "trees leaves"]


class _Level(NamedTuple):
    node: Int[Array, " rows"]
    value: Float[Array, " leaves"]


@jax.jit
def grow(
    key: PRNGKeyArray,
    features: Float[Array, "sample features"],
    labels: Float[Array, " sample"],
    weights: Float[Array, " sample"],
    rows: Int[Array, "trees rows"],
) -> Forest:
    """A tree for each set of ``rows``."""

    def one(given: tuple[PRNGKeyArray, Array]) -> Forest:
        key, own = given
        return _grow_one(key, features[own], labels[own], weights[own])

    return jax.lax.map(one, (jax.random.split(key, len(rows)), rows))


def _grow_one(key: PRNGKeyArray, x: Array, y: Array, weights: Array) -> Forest:
    def split(now: _Level, key: PRNGKeyArray) -> tuple[_Level, Any]:
        feature, threshold = _best_splits(key, x, y, weights, now.node)
        node = _descend(x, now.node, feature, threshold)
        by_node = functools.partial(jax.ops.segment_sum, segment_ids=node, num_segments=2**DEPTH)
        total, mass, count = by_node(jnp.stack([weights * y, weights, jnp.ones_like(y)], 1)).T
        parent = jnp.repeat(now.value[: 2**DEPTH // 2], 2)
        value = parent + (total / (mass + 1e-30) - parent) * count / (count + _SHRINKAGE)
        return _Level(node, value), (feature, threshold)

    root = _Level(jnp.zeros(len(y), jnp.int32), jnp.full(2**DEPTH, jnp.average(y, weights=weights)))
    leaves, splits = jax.lax.scan(split, root, jax.random.split(key, DEPTH))
    return Forest(feature=splits[0], threshold=splits[1], value=leaves.value)


def _best_splits(key: PRNGKeyArray, x: Array, y: Array, weights: Array, node: Array) -> tuple:
    """For each node, the best of a random cut in each of some features."""
    feature_key, cut_key = jax.random.split(key)
    nodes = 2**DEPTH // 2
    by_node = functools.partial(jax.ops.segment_sum, segment_ids=node, num_segments=nodes)
    candidates = jax.lax.top_k(jax.random.uniform(feature_key, x.shape[1:]), _tried(x))[1]
    values = x[:, candidates]
    low, high = jax.ops.segment_min(values, node, nodes), jax.ops.segment_max(values, node, nodes)
    cuts = low + (high - low) * jax.random.uniform(cut_key, low.shape, low.dtype)

    mass = by_node(weights)
    residuals = y - (by_node(weights * y) / (mass + 1e-30))[node]
    above = (values > cuts[node]) * weights[:, None]
    mass_above, residual_above = by_node(above), by_node(above * residuals[:, None])
    balance = mass_above * (mass[:, None] - mass_above)
    gains = jnp.where(balance > 1e-5 * mass[:, None] ** 2, residual_above**2 / balance, 0)
    best = gains.argmax(1)
    threshold = jnp.where(gains.max(1) > 1e-12, cuts[jnp.arange(nodes), best], jnp.inf)
    return candidates[best], threshold


def _tried(x: Array) -> int:
    return min(_CANDIDATES, x.shape[1])


def _descend(x: Array, node: Array, feature: Array, threshold: Array) -> Array:
    values = jnp.take_along_axis(x, feature[node][:, None], axis=1)[:, 0]
    return 2 * node + (values > threshold[node])


def predict(trees: Forest, features: Float[Array, "rows features"]) -> Float[Array, "trees rows"]:
    """Each tree's predictions."""

    def one(tree: Forest) -> Array:
        def level(node: Array, split: tuple[Array, Array]) -> tuple[Array, None]:
            return _descend(features, node, *split), None

        root = jnp.zeros(len(features), jnp.int32)
        return tree.value[jax.lax.scan(level, root, (tree.feature, tree.threshold))[0]]

    return jax.lax.map(one, trees)
