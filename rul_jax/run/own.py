"""Settings as plain data. A run folder holds no code, so a user's own pieces go by name alone."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rul_jax.errors import InputError, name_of, require, require_known
from rul_jax.methods import METHODS
from rul_jax.settings import Protocol, Settings
from rul_jax.sweep.points import parse_grid

OWN = ("model", "loss", "optimizer", "features", "metrics", "method")
"""The settings that may hold a user's own code."""


@dataclasses.dataclass(frozen=True)
class Custom:
    """Stands in for a user's own piece in a run that was opened from its folder."""

    name: str


def missing_pieces(settings: Settings) -> dict[str, Custom]:
    """By setting, a piece of its author's that a reloaded run lacks."""
    pieces = ((name, piece) for name in OWN for piece in _pieces(getattr(settings, name)))
    return {name: piece for name, piece in pieces if isinstance(piece, Custom)}


def require_own(settings: Settings, *names: str) -> None:
    """Refuse if a reloaded run lacks any of these pieces of its author's."""
    for name, piece in missing_pieces(settings).items():
        if name in names:
            raise InputError(
                f"this run used its own {name}, {piece.name}; pass it again, as "
                f"load_run(folder, {name}=...) or --{name} MODULE:NAME"
            )


def with_own(settings: Settings, own: Mapping[str, Any]) -> Settings:
    """Reloaded settings with the author's pieces. Another model would predict, but wrongly."""
    for name in own:
        require_known("piece", name, OWN)
    for name in {"model", "features"} & set(own):
        used, given = name_of(getattr(settings, name)), name_of(own[name])
        require(given == used, f"this run's {name} is {used}, not {given}")
    return dataclasses.replace(settings, **own)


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
    if type(value) in [type(method) for method in METHODS.values()]:
        return {"shipped": value.name, "options": _plain(vars(value))}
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
    if not isinstance(value, dict):
        return value
    if "custom" in value:
        return Custom(value["custom"])
    options = {name: _revived(option) for name, option in value["options"].items()}
    return type(METHODS[value["shipped"]])(**options)
