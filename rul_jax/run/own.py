"""Settings as plain data. A run folder holds no code, so a user's own pieces go by name alone."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rul_jax.errors import InputError, name_of
from rul_jax.settings import Protocol, Settings
from rul_jax.sweep.points import parse_grid

OWN = ("model", "loss", "optimizer", "features", "metrics", "method")
"""The settings that may hold a user's own code."""


@dataclasses.dataclass(frozen=True)
class Custom:
    """Stands in for a user's own piece in a run that was opened from its folder."""

    name: str


def require_own(settings: Settings, *names: str) -> None:
    """Refuse if a reloaded run lacks any of these pieces of its author's."""
    for name in names:
        for piece in _pieces(getattr(settings, name)):
            if isinstance(piece, Custom):
                raise InputError(
                    f"this run used its own {name}, {piece.name}; pass it again, as "
                    f"load_run(folder, {name}=...) or --{name} MODULE:NAME"
                )


def _pieces(value: Any) -> list:
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if type(value) is tuple else [value]


def to_json(settings: Settings) -> dict[str, Any]:
    """Settings as data that JSON can hold."""
    return {name: _plain(value) for name, value in vars(settings).items()}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and math.isinf(value):
        return "inf"
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) in (tuple, list):
        return [_plain(item) for item in value]
    if isinstance(value, Protocol):
        return _plain(vars(value))
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    return {"custom": name_of(value)}


def from_json(saved: Mapping[str, Any]) -> Settings:
    """The inverse of `to_json`."""
    revived = {name: _revived(saved[name]) for name in OWN if name != "metrics"}
    metrics = {name: _revived(metric) for name, metric in saved["metrics"].items()}
    numbers = {"cap": float(saved["cap"]), "grid": parse_grid(saved["grid"])}
    return Settings(**{**saved, **revived, **numbers, "metrics": metrics})


def _revived(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_revived, value))
    return Custom(value["custom"]) if isinstance(value, dict) else value
