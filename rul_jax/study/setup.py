"""Fill in what the user left open, and turn settings into a training recipe."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from rul_jax.data import Dataset
from rul_jax.data.fleet import REFERENCE_CAP
from rul_jax.errors import require
from rul_jax.models import NETWORKS, as_backbone
from rul_jax.settings import Settings
from rul_jax.sweep.grid import losses_of, name_of, optimizer_of, parse_values
from rul_jax.training import OBJECTIVES, DistributionHead, PointHead, Recipe

MAX_STEPS = 10_000_000


@dataclasses.dataclass(frozen=True)
class Custom:
    """Stands in for a user's own model, loss or optimiser, which a run folder cannot hold."""

    name: str


def resolve(settings: Settings, data: Dataset) -> Settings:
    """Settings with nothing left as "choose from the data"."""
    failures = int((~data.train.censored).sum())
    require(failures >= 2, f"{data.name} has {failures} failed units; a sweep needs at least 2")
    cap = float(settings.cap or data.default_cap())
    at_125 = {"early_scale": 13, "late_scale": 10, "degrading": 80, "critical": 30}
    times: Any = {k: getattr(settings, k) or v * cap / REFERENCE_CAP for k, v in at_125.items()}
    shipped = isinstance(settings.model, str)
    require(
        shipped or not (settings.hidden or settings.dropout),
        "hidden and dropout apply to the shipped models; set them on your own module",
    )
    sequence = shipped and settings.model != "mlp"
    return dataclasses.replace(
        settings,
        cap=cap,
        folds=min(settings.folds, failures),
        features=settings.features or ("window" if sequence else "history"),
        hidden=tuple(settings.hidden or NETWORKS[settings.model].hidden) if shipped else None,
        grid={name: parse_values(name, values) for name, values in (settings.grid or {}).items()},
        method=tuple(dict.fromkeys(settings.method)),
        **times,
    )


def count_steps(settings: Settings, data: Dataset) -> int:
    """Optimiser steps per member: the same for every fold, so that they share a compilation."""
    per_epoch = len(data.train.age) * (1 - 1 / settings.folds) / settings.batch
    if settings.epochs is None:
        return int(np.clip(50 * per_epoch, 300, 3000))
    steps = math.ceil(settings.epochs * per_epoch)
    require(steps <= MAX_STEPS, f"that is {steps:,} steps a member; the limit is {MAX_STEPS:,}")
    return steps


def require_own(settings: Settings, *names: str) -> None:
    """Refuse if a reloaded run lacks its author's model, loss or optimiser."""
    for name in names:
        value = getattr(settings, name)
        for thing in value if name == "loss" else [value]:
            require(
                not isinstance(thing, Custom),
                f"this run used its own {name}, {getattr(thing, 'name', '')}; "
                f"open it from Python with load_run(folder, {name}=...)",
            )


def make_recipe(settings: Settings, steps: int, *, distribution: bool = False) -> Recipe:
    """The recipe of the members that predict one RUL, or of those that predict a distribution."""
    model, windowed = settings.model, settings.features == "window"
    if isinstance(model, str):
        windowed |= model != "mlp"
        model = NETWORKS[model](hidden=settings.hidden, dropout=settings.dropout)
    return Recipe(
        backbone=as_backbone(model),
        steps=steps,
        head=DistributionHead() if distribution else PointHead(tuple(losses_of(settings).values())),
        objective=OBJECTIVES[settings.objective],
        optimizer=optimizer_of(settings),
        batch=settings.batch,
        window=settings.window if windowed else None,
    )


def to_json(settings: Settings) -> dict[str, Any]:
    """Settings as plain data. A user's own object is recorded by name alone."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | int | float | dict):
            return value
        if type(value) is tuple:
            return [plain(item) for item in value]
        return {"custom": value.name if isinstance(value, Custom) else name_of(value)}

    return {name: plain(value) for name, value in vars(settings).items()}


def from_json(saved: dict[str, Any]) -> Settings:
    """The inverse of `to_json`."""

    def revive(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(revive, value))
        return Custom(value["custom"]) if isinstance(value, dict) and "custom" in value else value

    return Settings(**{name: revive(value) for name, value in saved.items()})


def leaf_names(prefix: str, tree: Any) -> list[str]:
    """The names under which a pytree's leaves are stored, such as ``train/params/heads/0/bias``."""
    paths = (path for path, _ in jax.tree.leaves_with_path(tree))
    return [f"{prefix}/{jax.tree_util.keystr(path, simple=True, separator='/')}" for path in paths]
