"""A point as four numbers: the linear combination of a trunk's three outputs with the least loss.

With the trunk's outputs stored, the problem is tiny, and convex for a convex loss. So it is solved
by Newton's method, and differentiated by the implicit function theorem (Blondel et al., 2022).
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rul_jax.training.heads import Constants, PointHead
from rul_jax.training.network import Weights
from rul_jax.training.rows import Labels

Coefficients = Float[Array, "... 4"]
"""What is added to the middle output: a constant, and multiples of itself and of the two gaps."""

_RIDGE = 0.02  # holds a direction still if it moves the rows by under a seventh of an error
_MOST_ROUNDS = 60

# In typical errors.
_BANDWIDTH = 0.15
_FIRST_RADIUS = 2.0
_SETTLED = 0.003

_IS_GAP = np.array([[0], [1], [1]], np.float32)
_UPPER = np.triu_indices(4)


class Outputs(NamedTuple):
    """A trunk's outputs on a sample of its training rows, which is all that a point needs."""

    values: Float[Array, "3 sample"]
    rul: Float[Array, " sample"]
    censored: Bool[Array, " sample"]
    weights: Float[Array, " sample"]
    error: Float[Array, ""]
    """A typical error, in the units of the ``values``."""


class Solution(NamedTuple):
    """What `solve_combination` returns. A loss that is not finite gives NaN coefficients."""

    coefficients: Coefficients
    loss: Float[Array, ""]
    gradient: Float[Array, " 4"]
    is_flat: Bool[Array, ""]
    """The loss has no slope and no curvature here."""


def combine(coefficients: Coefficients, outputs: Float[Array, "... 3 rows"]) -> Array:
    """A point's output, ``[..., rows]``, from its trunk's."""
    added = (coefficients[..., 1:, None] * _directions(outputs)).sum(-2)
    return outputs[..., 0, :] + added + coefficients[..., :1]


def combined_network(trunk: Weights, coefficients: Coefficients) -> Weights:
    """A point as an ordinary network, whose last layer has one output."""
    layer = trunk.rul_layer
    kernel = combine(coefficients, layer["kernel"]) - coefficients[0]
    bias = combine(coefficients, layer["bias"])
    return trunk.with_rul_layer({"kernel": kernel[None], "bias": bias[None]})


def _directions(outputs: Array) -> Array:
    """The middle output, and the gaps from it to the other two."""
    return outputs - _IS_GAP * outputs[..., :1, :]


class _Basis(NamedTuple):
    """What each coefficient does to the sample's outputs, and the products of each pair."""

    effects: Float[Array, "4 sample"]
    products: Float[Array, "10 sample"]

    @classmethod
    def of(cls, sample: Outputs) -> "_Basis":
        effects = [jnp.ones_like(sample.weights), *_directions(sample.values)]
        products = [effects[i] * effects[j] for i, j in zip(*_UPPER, strict=True)]
        return cls(jnp.stack(effects), jnp.stack(products))

    def sums(self, weights: Float[Array, " sample"]) -> Float[Array, " 4"]:
        return (self.effects * weights).sum(1)

    def gram(self, weights: Float[Array, " sample"]) -> Float[Array, "4 4"]:
        """The weighted Gram matrix. A CPU finds its upper half far sooner than the whole."""
        places = np.zeros((4, 4), int)
        places[_UPPER] = places[_UPPER[::-1]] = range(len(self.products))
        return (self.products * weights).sum(1)[places]


class _Quadratic(NamedTuple):
    """The mean loss around some coefficients, to second order."""

    value: Float[Array, ""]
    gradient: Float[Array, " 4"]
    hessian: Float[Array, "4 4"]

    def ridge(self, error: Array) -> Float[Array, " 4"]:
        """In proportion to the curvature, so that the size of a loss does not matter."""
        return _RIDGE * self.hessian[0, 0] * error**2 * jnp.array([0, 1, 1, 1])

    def newton_step(self, coefficients: Coefficients, error: Array) -> Coefficients:
        """To the minimum of the ridge and this quadratic."""
        ridge = self.ridge(error)
        damping = 1e-4 * jnp.abs(self.gradient).max() / error  # for a loss that is straight here
        matrix = self.hessian + jnp.diag(ridge + jax.lax.stop_gradient(damping) + 1e-30)
        return -_solve(matrix, self.gradient + ridge * coefficients)


def _expand(
    head: PointHead,
    constants: Constants,
    sample: Outputs,
    basis: _Basis,
    at: Coefficients,
    *,
    smooth: bool,
) -> _Quadratic:
    """The curvature is taken over a bandwidth and not at a point, so that it also sees kinks.

    With ``smooth`` the gradient is too, so that its derivative by a constant sees a kink move.
    """
    outputs, width = combine(at, sample.values), _BANDWIDTH * sample.error
    labels = Labels(sample.rul, sample.censored)

    def by_row(loss: Callable) -> tuple[Array, Array, Array]:
        def losses(outputs: Array) -> Array:
            one, own = replace(head, losses=(loss,)), constants._replace(loss_index=0)
            return sample.weights * one.loss(outputs[:, None], labels, own)

        slopes = jax.grad(lambda outputs: losses(outputs).sum())
        above, below = outputs + width, outputs - width
        slope = (losses(above) - losses(below)) / (2 * width) if smooth else slopes(outputs)
        return losses(outputs), slope, jnp.maximum(slopes(above) - slopes(below), 0) / (2 * width)

    branches = [functools.partial(by_row, loss) for loss in head.losses]
    values, slopes, curvatures = jax.lax.switch(constants.loss_index, branches)
    return _Quadratic(values.sum(), basis.sums(slopes), basis.gram(curvatures))


def _solve(matrix: Array, vector: Array) -> Array:
    """By Gauss-Jordan elimination: LAPACK calls from several threads can deadlock XLA's pool."""

    def eliminate(pivot: Array, rows: Array) -> Array:
        unit = rows[pivot] / rows[pivot, pivot]
        return (rows - rows[:, pivot, None] * unit).at[pivot].set(unit)

    return jax.lax.fori_loop(0, len(vector), eliminate, jnp.column_stack([matrix, vector]))[:, -1]


class _Round(NamedTuple):
    number: Int[Array, ""]
    best: Coefficients
    around: _Quadratic
    step: Coefficients
    """To be tried next."""
    length: Float[Array, ""]
    """How far that step moves the rows, as a root mean square in typical errors."""
    radius: Float[Array, ""]


def solve_combination(head: PointHead, constants: Constants, sample: Outputs) -> Solution:
    """The coefficients that minimise the head's loss, by Newton's method in a trust region."""
    constants, sample = jax.lax.stop_gradient((constants, sample))  # see `with_derivatives`
    basis = _Basis.of(sample)
    gram = basis.gram(sample.weights) / sample.error**2

    def improve(now: _Round) -> _Round:
        trial = now.best + now.step
        found = _expand(head, constants, sample, basis, trial, smooth=False)
        penalty = (now.around.ridge(sample.error) * (trial**2 - now.best**2)).sum() / 2
        is_better = (found.value + penalty <= now.around.value) | (now.number == 0)
        best, around = jax.tree.map(
            functools.partial(jnp.where, is_better), (trial, found), (now.best, now.around)
        )
        radius = jnp.where(is_better, jnp.maximum(now.radius, 2 * now.length), now.length / 4)
        step = around.newton_step(best, sample.error)
        length = jnp.sqrt(jnp.abs((gram * jnp.outer(step, step)).sum()))
        share = jnp.minimum(radius / length, 1)
        return _Round(now.number + 1, best, around, share * step, share * length, radius)

    def goes_on(now: _Round) -> Array:
        return (now.number == 0) | (now.number < _MOST_ROUNDS) & (now.length > _SETTLED)

    zero, zeros = jnp.zeros(()), jnp.zeros(4)
    nothing = _Quadratic(zero, zeros, jnp.zeros((4, 4)))
    start = _Round(jnp.zeros((), int), zeros, nothing, zeros, zero, zero + _FIRST_RADIUS)
    last = jax.lax.while_loop(goes_on, improve, start)
    value, gradient, hessian = last.around
    coefficients = last.best + jnp.where(last.length <= _SETTLED, last.step, 0)
    is_finite = jnp.isfinite(value) & jnp.isfinite(gradient).all()
    is_flat = ~gradient.any() & ~hessian.any()
    return Solution(jnp.where(is_finite, coefficients, jnp.nan), value, gradient, is_flat)


def with_derivatives(
    head: PointHead, constants: Constants, sample: Outputs, solved: Coefficients
) -> Coefficients:
    """The solved coefficients, as a function of the constants and the sample for `jax.grad`.

    At a minimum, a Newton step with its matrix held still has the derivative of the solution.
    """
    solved, error = jax.lax.stop_gradient((solved, sample.error))
    around = _expand(
        head, constants, sample._replace(error=error), _Basis.of(sample), solved, smooth=True
    )
    still = jax.lax.stop_gradient(around)
    pull = (around.ridge(error) - still.ridge(error)) * solved
    step = still._replace(gradient=around.gradient + pull).newton_step(solved, error)
    return solved + (step - jax.lax.stop_gradient(step))
