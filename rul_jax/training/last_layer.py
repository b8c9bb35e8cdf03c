"""Solve a member's last layer for its loss by Newton's method.

A few gradient steps see too few of the rare, very late errors that an exponential loss is for. With
the backbone held still the problem is small, and convex for a convex loss, so it can be finished.
"""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from rul_jax.training.network import Weights, embed, in_batches, rul_losses
from rul_jax.training.recipe import Constants, Recipe
from rul_jax.training.rows import Rows
from rul_jax.training.sample import Sample

_WIDEST = 64  # more directions than this would fit the sample's noise
_STEP_SIZES = (0, 1 / 16, 1 / 4, 1, 2)
_MOST_ROUNDS = 12
_SETTLED = 0.03  # a round that moves predictions by less than this share of an error is the last


def solve_last_layer(
    recipe: Recipe,
    weights: Weights,
    constants: Constants,
    data: Rows,
    sample: Sample,
    ridge: float | Array = 0.01,
    cg_steps: int = 16,
) -> Weights:
    """The weights with the RUL layer moved to the minimum of the loss over the sample.

    The ``ridge``, a share of the mean curvature, holds weak directions where training left them.
    Each Newton step takes at most ``cg_steps`` of conjugate gradients.
    """
    features = in_batches(recipe, lambda x: embed(recipe, weights, x)[0], data, sample.rows).T
    labels = data.labels(sample.rows)

    def total_loss(outputs: Float[Array, " sample"]) -> Array:
        return sample.weights @ rul_losses(recipe, constants, outputs[:, None], labels)

    layer = weights.rul_layer
    with jax.default_matmul_precision("highest"):
        outputs = (layer["kernel"] @ features + layer["bias"])[0]
        centre = features.mean(1, keepdims=True)
        directions = _directions(features - centre, layer["kernel"])
        change = _newton(total_loss, outputs, directions.effects, sample.error, ridge, cg_steps)
        kernel_change = change[None, :-1] @ directions.kernels
        bias_change = change[-1] - kernel_change @ centre
    solved = {"kernel": layer["kernel"] + kernel_change, "bias": layer["bias"] + bias_change}
    return weights.with_rul_layer(solved)


class _Directions(NamedTuple):
    kernels: Float[Array, "directions width"]
    """Ways in which the kernel may change."""
    effects: Float[Array, "directions+1 sample"]
    """What each does to the outputs; and last, what the bias does."""


def _directions(centred: Float[Array, "width sample"], kernel: Array) -> _Directions:
    """Every feature; or of too many, the present kernel and the features of some sampled rows."""
    width, count = centred.shape
    kernels, effects = jnp.eye(width), centred
    if width > _WIDEST:
        some_rows = jnp.linspace(0, count - 1, _WIDEST - 1).astype(int)
        kernels = jnp.vstack([kernel, centred[:, some_rows].T])
        kernels /= jnp.sqrt(jnp.sum(kernels**2, axis=1, keepdims=True) + 1e-30)
        effects = kernels @ centred
    size = jnp.sqrt(jnp.mean(effects**2) + 1e-12)
    return _Directions(kernels / size, jnp.vstack([effects / size, jnp.ones(count)]))


class _Round(NamedTuple):
    number: Int[Array, ""]
    change: Float[Array, " directions"]
    outputs: Float[Array, " sample"]
    moved: Float[Array, ""]


def _newton(
    total_loss: Callable,
    outputs: Array,
    effects: Array,
    error: Array,
    share: float | Array,
    cg_steps: int,
) -> Array:
    """The ``change`` that minimises ``total_loss(outputs + change @ effects)``, with a ridge."""
    chex.assert_shape(effects, (None, len(outputs)))
    slopes = jax.grad(total_loss)
    is_kernel = jnp.ones(len(effects)).at[-1].set(0)

    def improve(now: _Round) -> _Round:
        # Curvature over the width of an error, and not at a point, also sees a loss's kinks.
        rise = slopes(now.outputs + error / 2) - slopes(now.outputs - error / 2)
        hessian = (effects * jnp.maximum(rise / error, 0)) @ effects.T
        ridge = share * jnp.diag(hessian).mean() * is_kernel
        gradient = effects @ slopes(now.outputs) + ridge * now.change
        step = -_solve(hessian + jnp.diag(ridge), gradient, cg_steps)
        moves = step @ effects

        def penalised(size: Array) -> Array:
            penalty = ridge @ (now.change + size * step) ** 2 / 2
            return total_loss(now.outputs + size * moves) + penalty

        sizes = jnp.array(_STEP_SIZES)
        size = sizes[jnp.nanargmin(jax.vmap(penalised)(sizes)).clip(min=0)]
        moved = size * jnp.sqrt(jnp.mean(moves**2))
        return _Round(now.number + 1, now.change + size * step, now.outputs + size * moves, moved)

    def goes_on(now: _Round) -> Array:
        return (now.number < _MOST_ROUNDS) & (now.moved > _SETTLED * error)

    start = _Round(jnp.zeros((), int), jnp.zeros(len(effects)), outputs, jnp.array(jnp.inf))
    return jax.lax.while_loop(goes_on, improve, start).change


def _solve(matrix: Array, vector: Array, steps: int) -> Array:
    """By conjugate gradients: LAPACK calls from several threads can deadlock XLA's thread pool."""
    scale = 1 / (jnp.diag(matrix).mean() + 1e-30)
    solution, _ = jax.scipy.sparse.linalg.cg(scale * matrix, scale * vector, maxiter=steps)
    return jnp.where(jnp.isfinite(solution).all(), solution, 0)  # a flat loss has no step
