"""A name is only a way to look up a value, so a shipped value and its name are the same choice."""

import dataclasses
from typing import Any

import numpy as np

from rul_jax.errors import name_of
from rul_jax.features import FEATURES, FeatureSet
from rul_jax.losses import LOSSES
from rul_jax.methods import METHODS
from rul_jax.models import NETWORKS
from rul_jax.training import adamw

SHIPPED: dict[str, Any] = NETWORKS | FEATURES | {k: type(x) for k, x in METHODS.items()}
"""The class of each shipped model, feature set and method, by its name."""

_NAMES = {kind: name for name, kind in SHIPPED.items()}


def shipped_name(value: Any) -> str | None:
    """The name of a shipped model, feature set or method, whatever its options."""
    return _NAMES.get(type(value))


def options_of(value: Any) -> dict[str, Any]:
    """The fields of a shipped value that are not left at their defaults."""
    fields = [field for field in dataclasses.fields(value) if field.name != "parent"]
    given = {field: getattr(value, field.name) for field in fields}
    if isinstance(value, FeatureSet):  # whose defaults follow the sweep
        return {field.name: x for field, x in given.items() if x is not field.default}
    return {field.name: x for field, x in given.items() if x != field.default}


def as_name(value: Any) -> Any:
    """The name that stands for a value, if one does; or else the value."""
    if value is adamw:
        return None
    for name, shipped in (SHIPPED | LOSSES).items():
        if value is shipped or (type(value) is shipped and not options_of(value)):
            return name
    return value


def label_of(parameter: str, value: Any) -> str | float:
    """How the value of a static parameter stands in a table."""
    if value is None:
        return np.nan
    if parameter == "hidden":
        return "x".join(map(str, value))
    if parameter in ("window", "dropout"):
        return value
    return getattr(value, "name", None) or shipped_name(value) or name_of(value)
