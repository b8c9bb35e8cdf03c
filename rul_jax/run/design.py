"""Resolved settings as the values that the toolkit takes. From here on, nothing looks at a name."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optax
import pandas as pd

from rul_jax.errors import require, require_known
from rul_jax.features import FeatureSet
from rul_jax.fleet import Dataset, Samples, Scaler, split_units
from rul_jax.losses import LOSSES
from rul_jax.methods import METHODS, Branch, Method, Shift, Trainer
from rul_jax.models import Backbone, as_backbone
from rul_jax.run.custom import Placeholder
from rul_jax.run.resolve import features_of, model_of, resolve, window_of
from rul_jax.scoring import Scoring
from rul_jax.settings import HEALTH_LOSSES, Protocol, Settings
from rul_jax.sweep import Problem, Sweep
from rul_jax.sweep.points import grid_points, named_in, without
from rul_jax.training import OBJECTIVES, Objective, PointHead, Recipe, adamw

MAX_STEPS = 10_000_000


@dataclass(frozen=True, eq=False)
class Design:
    """The values that one shape of network is trained with."""

    settings: Settings
    """With nothing left open; kept for the record."""
    scoring: Scoring
    features: FeatureSet | None
    recipe: Recipe
    """Its first loss is always the MSE baseline."""
    methods: tuple[Method, ...]
    shift: Shift

    @classmethod
    def of(cls, settings: Settings, scoring: Scoring, steps: int, input_axes: int) -> "Design":
        """From resolved settings, for rows whose features have ``input_axes`` axes."""
        model, features = model_of(settings), features_of(settings, scoring)
        protocol, on_windows = settings.protocol, features.windowed if features else input_axes > 1
        head = PointHead(
            losses_of(settings.loss),
            free_overshoot=protocol.free_overshoot,
            scale_output=protocol.scale_output,
            longest=scoring.longest,
        )
        recipe = Recipe(
            Backbone(model, model) if isinstance(model, Placeholder) else as_backbone(model),
            steps,
            head,
            objective=_objective_of(settings),
            optimizer=_optimizer_of(settings.optimizer, model, on_windows),
            batch=settings.batch,
            window=window_of(settings, features),
            clip_gradients=protocol.clip_gradients,
            tree_weight_decay=_tree_weight_decay(settings, features),
        )
        methods = [_method_of(method, protocol) for method in settings.method]
        shift = _shift_of(settings, next((x for x in methods if isinstance(x, Shift)), Shift()))
        methods = [shift if isinstance(method, Shift) else method for method in methods]
        return cls(settings, scoring, features, recipe, tuple(methods), shift)

    @functools.cached_property
    def points(self) -> pd.DataFrame:
        """A row for each point. The grid's ``shift`` belongs to the shift method, not to them."""
        grid = without(self.settings.grid, {"shift"})
        points = grid_points(self.recipe, grid, self.scoring)
        if self.methods == (self.shift,):
            unused = [name for name in named_in(grid) if self.recipe.slot(name).part == "loss"]
            require(not unused, f"the shift method moves the MSE model, and cannot use {unused}")
        return points

    def method(self, name: str) -> Any:
        """The method of that name, which may be the one that trains the shifts' MSE model."""
        return next((x for x in (*self.methods, self.shift.trainer) if x and x.name == name), None)

    def problem(self, data: Dataset, scalers: list[Scaler] | None = None) -> Problem:
        """The data, split into folds and with its features."""
        count, seed = self.settings.folds or 0, self.settings.seed
        cap, in_service = self.scoring.cap, self.settings.protocol.validation == "service"
        folds = split_units(data.train, count, seed=seed, cap=cap, in_service=in_service)
        horizon = cap if in_service else None
        return Problem(data, folds, self.features, _rows_skipped(self.settings), horizon, scalers)

    def sweep(self, data: Dataset, scalers: list[Scaler] | None = None, **options: Any) -> Sweep:
        """The sweep on the data. ``options`` are further keywords of `Sweep`."""
        sizes = {name: getattr(self.settings, name) for name in ("seeds", "seed", "chunk")}
        return Sweep(self.problem(data, scalers), self.recipe, self.scoring, **sizes, **options)


def design_sweep(settings: Settings, data: Dataset) -> Design:
    """The values that ``settings`` stand for on this data."""
    settings, scoring = resolve(settings, data)
    scoring.try_metrics()
    input_axes = data.train.inputs.ndim - 1 if isinstance(data.train, Samples) else 1
    return Design.of(settings, scoring, _count_steps(settings, data), input_axes)


def _rows_skipped(settings: Settings) -> int:
    return settings.window - 1 if settings.window and not settings.protocol.pad_windows else 0


def _count_steps(settings: Settings, data: Dataset) -> int:
    """Optimiser steps per member: the same for every fold, so that they share a compilation."""
    trained_share = 1 - 1 / settings.folds if settings.folds else 1
    per_epoch = data.train.has_past(_rows_skipped(settings)).sum() * trained_share / settings.batch
    if settings.epochs is None:
        return int(np.clip(50 * per_epoch, 1000 if data.in_service else 300, 3000))
    steps = math.ceil(settings.epochs * per_epoch)
    require(steps <= MAX_STEPS, f"that is {steps:,} steps a member; the limit is {MAX_STEPS:,}")
    return steps


def losses_of(losses: Sequence) -> tuple[Callable, ...]:
    """MSE and then the given losses, each once, as functions."""
    for loss in losses:
        unknown = f"unknown loss {loss!r}; choose from {', '.join(LOSSES)}, or give yours as loss"
        require(callable(loss) or loss in LOSSES, unknown)
    return tuple(dict.fromkeys(x if callable(x) else LOSSES[x] for x in ("mse", *losses)))


def _objective_of(settings: Settings) -> Objective:
    require_known("objective", settings.objective, OBJECTIVES)
    assert settings.degrading and settings.critical
    return OBJECTIVES[settings.objective]._replace(
        gamma=HEALTH_LOSSES[settings.health_loss],
        degrading=settings.degrading,
        critical=settings.critical,
    )


def _optimizer_of(given: Any, model: Any, on_windows: bool) -> Callable:
    """The optimiser as a function of its constants. Windows of readings overfit soonest."""
    if isinstance(given, optax.GradientTransformation):
        return lambda: given
    if given is not None:
        require(callable(given), "optimizer must be an Optax optimiser, or a function to make one")
        return given
    if on_windows:
        return functools.partial(adamw, weight_decay=getattr(model, "window_weight_decay", 1.0))
    return adamw


def _tree_weight_decay(settings: Settings, features: FeatureSet | None) -> float | None:
    """The features' default, unless the user has given one weight decay for all folds."""
    named = {name.removeprefix("optimizer.") for name in named_in(settings.grid)}
    is_given = "weight_decay" in named and "tree_weight_decay" not in named
    return None if settings.optimizer or is_given or not features else features.tree_weight_decay


def _method_of(method: Any, protocol: Protocol) -> Any:
    if not isinstance(method, Method | Placeholder):
        require_known("method", method, METHODS)
        method = METHODS[method]
    if isinstance(method, Branch) and protocol.fine_tune:
        return dataclasses.replace(method, fine_tune=True)
    return method


def _shift_of(settings: Settings, shift: Shift) -> Shift:
    """With the grid's shifts and the protocol's trainer, where it has none of its own."""
    grid, protocol = settings.grid, settings.protocol
    trainer = _method_of(shift.trainer or protocol.method, protocol)
    if isinstance(grid, list):
        shifts = list(dict.fromkeys(point["shift"] for point in grid if "shift" in point))
    else:
        shifts = grid.get("shift")
    require(not shifts or shift.shifts is None, "the shifts are given twice; leave one out")
    trainer = trainer if isinstance(trainer, Trainer) else None
    return dataclasses.replace(shift, shifts=shifts or shift.shifts, trainer=trainer)
