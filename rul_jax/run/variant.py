"""One shape of network, trained; and each of its points as a pure function of model inputs."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from rul_jax._windows import window_rows
from rul_jax.errors import require
from rul_jax.fleet import Fleet, Scaler
from rul_jax.fleet.novelty import Envelope, fit_envelope
from rul_jax.methods import METHODS, Method, Shift, Stage
from rul_jax.methods.branch import trunk_recipe
from rul_jax.models.backbone import for_forward_mode
from rul_jax.results.table import CORRECTED
from rul_jax.run.custom import Placeholder
from rul_jax.run.design import Design
from rul_jax.sweep import Problem
from rul_jax.sweep.warm_start import named_leaves
from rul_jax.training import Constants, Recipe, Weights, forward, initialise
from rul_jax.training.combination import combined_network


@dataclass(frozen=True, eq=False)
class Model:
    """RUL as a pure function of model inputs: the mean of some members' clipped predictions.

    Each fold of a fleet has a scaler of its own, so a model of several such folds takes
    ``[batch, fold, ...]``. Any other takes ``[batch, ...]``.
    """

    params: Weights
    """With leading axes ``[fold, seed]``."""
    apply: Callable[[Weights, ArrayLike], Float[Array, " batch"]]
    """``apply(params, inputs)``"""
    inputs: Callable[[Fleet], np.ndarray]
    """The model inputs at the last row of each unit of a fleet."""
    input_shape: tuple[int, ...]
    """Of one entry of a batch."""

    def __call__(self, inputs: ArrayLike) -> Float[Array, " batch"]:
        return self.apply(self.params, inputs)


@dataclass(frozen=True, eq=False, repr=False)
class Variant:
    """The values that one shape of network was trained with, and all that it learned."""

    design: Design
    stages: dict[str, Stage]
    """The trained members, by the name of their method."""
    scalers: list[Scaler]
    """One per fold; none for prepared arrays."""
    envelope: Envelope | None
    feature_shape: tuple[int, ...]
    """Of one row, before any window is made."""
    columns: tuple[str, ...]
    """Those of the fleet."""

    @classmethod
    def of(cls, design: Design, problem: Problem, stages: dict[str, Stage]) -> "Variant":
        """From a finished sweep."""
        train, scalers = problem.data.train, problem.scalers
        envelope = fit_envelope(scalers[0], train) if scalers else None
        shape = problem.rows(problem.folds.count - 1).features.shape[1:]
        return cls(design, stages, scalers, envelope, shape, train.columns)

    def method(self, name: str) -> Method:
        """The design's method of that name, or else the shipped one."""
        method = self.design.method(name) or METHODS[name]
        return method() if isinstance(method, Placeholder) else method

    def model(
        self, point: pd.DataFrame, stage: Stage, fold: int | None, seed: int | None, *, clip: bool
    ) -> Model:
        """A one-row table's model: of all its folds and seeds, or of just one of either."""
        recipe, is_corrected = self.design.recipe, point.role.item() in CORRECTED
        method = Shift() if is_corrected else self.method(point.method.item())
        readout, backbone = method.readout(recipe, point, stage), for_forward_mode(recipe.backbone)
        network = dataclasses.replace(method.recipe(recipe), backbone=backbone)
        constants = Constants(cap=point.cap.item())
        low, high = self.design.scoring.bounds(constants.cap) if clip else (None, None)

        shape = (
            self.feature_shape if recipe.window is None else (recipe.window, *self.feature_shape)
        )
        everyone = _member_weights(network, stage, shape, point.member.item())
        all_folds, all_seeds = jax.tree.leaves(everyone)[0].shape[:2]
        folds, seeds = indices("fold", fold, all_folds), indices("seed", seed, all_seeds)
        by_fold = len(folds) > 1 and bool(self.scalers)
        input_shape = (len(folds), *shape) if by_fold else shape

        def one_member(weights: Weights, inputs: Array) -> Array:
            return forward(network, weights, constants, inputs)[0]

        def apply(params: Weights, inputs: ArrayLike) -> Array:
            x = jnp.asarray(inputs, jnp.float32)
            wrong = f"this model takes a batch of inputs of shape {input_shape}, but got {x.shape}"
            require(x.shape[1:] == input_shape, wrong)
            one_fold = jax.vmap(one_member, (0, None))
            outputs = jax.vmap(one_fold, (0, 1 if by_fold else None))(params, x)
            return jnp.clip(readout(outputs), low, high).mean((0, 1))

        def inputs(fleet: Fleet) -> np.ndarray:
            each = [self._last_inputs(fleet, k) for k in folds]
            return np.stack(each, axis=1) if by_fold else each[0]

        params = jax.tree.map(lambda leaf: jnp.asarray(leaf[np.ix_(folds, seeds)]), everyone)
        return Model(params, apply, inputs, input_shape)

    def _last_inputs(self, fleet: Fleet, fold: int) -> np.ndarray:
        features, window = self.design.features, self.design.recipe.window
        require(features, "this run was trained on prepared arrays; call its model on such arrays")
        assert features is not None
        is_alike = isinstance(fleet, Fleet) and fleet.columns == self.columns
        require(is_alike, f"give a Fleet whose columns are {', '.join(self.columns)}")
        rows = fleet.last
        if window is not None:
            rows = window_rows(rows, fleet.per_row(fleet.first), window)
        return features.apply(self.scalers[fold], fleet)[rows]


def indices(axis: str, index: int | None, count: int) -> list[int]:
    """The one index that was asked for, or else all of them."""
    if index is None:
        return list(range(count))
    require(index in range(count), f"{axis} must be from 0 to {count - 1}, not {index!r}")
    return [index]


def _member_weights(recipe: Recipe, stage: Stage, shape: tuple[int, ...], member: int) -> Weights:
    """A point's weights, ``[fold, seed]``, in the structure that the model gives them."""
    if not stage.is_solved:
        return _restored(recipe, shape, {name: x[member] for name, x in stage.weights.items()})
    number, prefix = stage.weights["trunk"][member], "fitted/weights/"
    leaves = {
        k.removeprefix(prefix): x[number] for k, x in stage.trunks.items() if k.startswith(prefix)
    }
    trunks = _restored(trunk_recipe(recipe), shape, leaves)
    return jax.device_get(_combined_networks(trunks, stage.weights["coefficients"][member]))


_combined_networks = jax.jit(jax.vmap(jax.vmap(combined_network)))


def _restored(recipe: Recipe, shape: tuple[int, ...], leaves: dict[str, np.ndarray]) -> Weights:
    def fresh() -> Weights:
        weights = initialise(recipe, jax.random.key(0), jnp.zeros((2, *shape)))
        # A model that gives one number itself has a last layer only once that has been solved.
        was_solved = "params/heads/0/kernel" in leaves
        return weights.with_rul_layer(weights.rul_layer) if was_solved else weights

    like = jax.eval_shape(fresh)
    wanted = {name: leaf.shape for name, leaf in named_leaves(like).items()}
    stored = {name: values.shape[2:] for name, values in leaves.items()}
    require(stored == wanted, "the stored weights do not fit this model and these settings")
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[name] for name in wanted])
