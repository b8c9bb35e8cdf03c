"""Settings as plain data. A run folder holds no code, so custom code is stored by its name."""

import dataclasses
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from rul_jax.errors import InputError, name_of, require, require_known
from rul_jax.features import FeatureSet
from rul_jax.fleet import Scaling
from rul_jax.run.names import SHIPPED, as_name, label_of, options_of, shipped_name
from rul_jax.run.shapes import map_shapes, parse_shapes
from rul_jax.settings import Protocol, Settings

CUSTOM_OPTIONS = ("model", "loss", "optimizer", "features", "metrics", "method")
"""The settings that may hold a user's code."""


@dataclasses.dataclass(frozen=True)
class Placeholder:
    """Stands in for custom code in a run that was opened from its folder. Using it is an error."""

    option: str
    name: str
    where: str | None = None
    """Its ``MODULE:NAME``, for the command that repeats the run. It is never imported unasked."""
    keeps_defaults: bool = False
    """True for a feature set from before format 5, when its defaults did not follow the sweep."""

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(
            f"this run used its own {self.option}, {self.name}; pass it again, as load_run(folder, "
            f"{self.option}=...) or --{self.option} {self.where or 'MODULE:NAME'}"
        )

    def filled(self, value: Any) -> Any:
        """What the run used, given the code that this stands for."""
        if self.keeps_defaults and isinstance(value, FeatureSet):
            fixed = dataclasses.replace(value.scaling), float(np.float64(value.time_scale))
            return value.with_defaults(*fixed)
        return value


def map_code(function: Callable[[str, Any], Any], settings: Settings) -> Settings:
    """The settings with ``function(option, value)`` for each value that may be custom code."""

    def mapped(option: str, value: Any) -> Any:
        if isinstance(value, Mapping) and option == "metrics":
            return {name: function(option, metric) for name, metric in value.items()}
        if type(value) is tuple:
            return tuple(function(option, item) for item in value)
        return None if value is None else function(option, value)

    options = {option: mapped(option, getattr(settings, option)) for option in CUSTOM_OPTIONS}
    grid = map_shapes(function, parse_shapes(settings.grid))
    return dataclasses.replace(settings, **options, grid=grid)


def code_in(settings: Settings) -> list[tuple[str, Any]]:
    """Each value that may be custom code, after its option."""
    found: list[tuple[str, Any]] = []

    def note(option: str, value: Any) -> Any:
        found.append((option, value))
        return value

    map_code(note, settings)
    return found


def placeholders(settings: Settings) -> list[Placeholder]:
    """The custom code that a reloaded run lacks."""
    return [value for _, value in code_in(settings) if isinstance(value, Placeholder)]


def as_list(value: Any) -> list:
    """One value of an option, or its several."""
    return list(value) if type(value) in (tuple, list) else [value]


def require_used(settings: Settings, code: Mapping[str, Any]) -> None:
    """Refuse code that the run did not use, and that would predict wrongly. Any metric will do."""
    for option in code:
        require_known("option", option, CUSTOM_OPTIONS)
    for option in code.keys() - {"metrics"}:
        used = dict.fromkeys(label_of(k, x) for k, x in code_in(settings) if k == option)
        for value in as_list(code[option]):
            known = " or ".join(map(str, used)) or "the default"
            is_used = {name_of(value), label_of(option, value)} & used.keys()
            require(is_used, f"this run's {option} is {known}, not {name_of(value)}")


def with_code(settings: Settings, code: Mapping[str, Any]) -> Settings:
    """The settings, with each placeholder replaced by the code of its name, where that is given."""

    def fill(option: str, value: Any) -> Any:
        if not isinstance(value, Placeholder) or option == "metrics":
            return value
        given = (x for x in as_list(code.get(option, [])) if name_of(x) == value.name)
        return next((value.filled(x) for x in given if not isinstance(x, str)), value)

    return map_code(fill, settings)


def to_json(settings: Settings) -> dict[str, Any]:
    """Settings as data that JSON can hold."""
    metrics = {name: _by_name(metric) for name, metric in (settings.metrics or {}).items()}
    return {name: _plain(value) for name, value in vars(settings).items()} | {"metrics": metrics}


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else as_name(value)
    if isinstance(value, float) and math.isinf(value):
        return "inf"
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) in (tuple, list):
        return [_plain(item) for item in value]
    if isinstance(value, Protocol | Scaling):
        return _plain(vars(value))
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if name := shipped_name(value):
        return {"shipped": name, "options": _plain(options_of(value))}
    return _by_name(value)


def _by_name(value: Any) -> dict[str, Any]:
    if isinstance(value, Placeholder):
        return {"custom": value.name, "where": value.where} | (
            {"keeps_defaults": True} if value.keeps_defaults else {}
        )
    module = getattr(value, "__module__", "__main__")
    names = vars(sys.modules[module]) if module != "__main__" and module in sys.modules else {}
    where = next((f"{module}:{name}" for name, x in names.items() if x is value), None)
    return {"custom": name_of(value), "where": where}


def from_json(saved: Mapping[str, Any]) -> Settings:
    """The inverse of `to_json`."""
    revived = {name: _revived(name, saved[name]) for name in CUSTOM_OPTIONS if name != "metrics"}
    metrics = {name: _revived("metrics", metric) for name, metric in saved["metrics"].items()}
    grid = parse_shapes(map_shapes(_revived, saved["grid"] or {}))
    numbers = {"cap": float(saved["cap"]), "grid": grid}
    return Settings(**{**saved, **revived, **numbers, "metrics": metrics})


def _revived(option: str, value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_revived(option, item) for item in value)
    if not isinstance(value, dict):
        return value
    if "custom" in value:
        return Placeholder(option, value["custom"], value.get("where"), "keeps_defaults" in value)
    if "shipped" in value:
        options = {name: _revived(option, item) for name, item in value["options"].items()}
        return SHIPPED[value["shipped"]](**options)
    return Scaling(_revived(option, value["sensors"]), value["scaler"])
