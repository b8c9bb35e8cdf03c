"""Grids over static parameters, which fix a network's shape. Each combination is a variant."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rul_jax.errors import InputError, require
from rul_jax.run.names import as_name, label_of
from rul_jax.settings import STATIC_PARAMETERS, Settings
from rul_jax.sweep.points import Grid, parse_grid, parse_values

MAX_VARIANTS = 200


def parse_shapes(grid: Any) -> Grid:
    """`parse_grid`, for a grid that may also name `STATIC_PARAMETERS`.

    >>> parse_shapes({"hidden": "64x32,16", "late_scale": "5,10"})
    {'hidden': [(64, 32), (16,)], 'late_scale': [5.0, 10.0]}
    """
    if isinstance(grid, Mapping):
        return {
            str(name): _values(name, values)
            if name in STATIC_PARAMETERS
            else parse_values(name, values)
            for name, values in grid.items()
        }
    if isinstance(grid, pd.DataFrame):
        grid = grid.to_dict("records")
    if not (isinstance(grid, Sequence) and all(isinstance(point, Mapping) for point in grid)):
        return parse_grid(grid)
    points: Any = parse_grid([_constants_in(point) for point in grid])
    return [_shape_in(given) | point for given, point in zip(grid, points, strict=True)]


def _constants_in(named: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in named.items() if name not in STATIC_PARAMETERS}


def _shape_in(point: Mapping[str, Any]) -> dict[str, Any]:
    given = [name for name in STATIC_PARAMETERS if pd.isna(point.get(name)) is not True]
    return {name: _value(name, point[name]) for name in given}


def _values(name: str, values: Any) -> list:
    if name in ("window", "dropout"):
        values = parse_values(name, values)
    elif isinstance(values, str):
        values = values.split(",")
    elif not isinstance(values, list | tuple | np.ndarray):
        values = [values]
    require(len(values), f"the grid gives no {name}")
    by_label: dict[Any, Any] = {}
    for value in (_value(name, value) for value in values):
        label = label_of(name, value)
        is_same = by_label.setdefault(label, value) == value
        require(is_same, f"two values of {name} are called {label}; give each a name of its own")
    return list(by_label.values())


def _value(name: str, value: Any) -> Any:
    try:
        if name == "hidden":
            widths = value.split("x") if isinstance(value, str) else np.ravel(value)
            return tuple(map(_whole, widths))
        if name == "window":
            return _whole(value)
        if name == "dropout":
            return float(value)
    except (ValueError, TypeError, OverflowError) as error:
        example = {"hidden": "64x32,128x64", "window": "20,30", "dropout": "0,0.1"}[name]
        raise InputError(f"cannot read {name}={value}; give a list like {example}") from error
    return value.strip() if isinstance(value, str) else as_name(value)


def _whole(value: Any) -> int:
    if int(float(value)) != float(value):
        raise ValueError(value)
    return int(float(value))


def static_in(grid: Grid) -> list[str]:
    """The `STATIC_PARAMETERS` that a parsed grid names."""
    named = grid if isinstance(grid, list) else [grid]
    return [name for name in STATIC_PARAMETERS if any(name in point for point in named)]


def map_shapes(function: Callable[[str, Any], Any], grid: Any) -> Any:
    """The grid with ``function(parameter, value)`` for each model and feature set that it names."""

    def changed(name: str, value: Any) -> Any:
        if name not in ("model", "features"):
            return value
        return (
            [changed(name, x) for x in value] if isinstance(value, list) else function(name, value)
        )

    if isinstance(grid, list):
        return [map_shapes(function, point) for point in grid]
    return {name: changed(name, value) for name, value in grid.items()}


def labels_of(settings: Settings) -> dict[str, str | float]:
    """The static parameters of resolved settings, as they stand in a table; NaN if unused."""
    return {name: label_of(name, getattr(settings, name)) for name in STATIC_PARAMETERS}


def variants_of(settings: Settings) -> list[Settings]:
    """Settings for each combination of the static parameters. Their grids hold constants alone."""
    grid = parse_shapes(settings.grid)
    variants = _listed(grid) if isinstance(grid, list) else _crossed(grid)
    return [dataclasses.replace(settings, **shape, grid=points) for shape, points in variants]


def _crossed(grid: dict[str, list]) -> list[tuple[dict, Grid]]:
    axes = {name: values for name, values in grid.items() if name in STATIC_PARAMETERS}
    _require_size(int(np.prod([len(values) for values in axes.values()], dtype=float)))
    crossed = itertools.product(*axes.values())
    return [(dict(zip(axes, values, strict=True)), _constants_in(grid)) for values in crossed]


def _listed(points: list[dict[str, Any]]) -> list[tuple[dict, Grid]]:
    variants: dict[tuple, tuple[dict, Any]] = {}
    for point in points:
        shape = _shape_in(point)
        labels = tuple((name, label_of(name, value)) for name, value in shape.items())
        first, listed = variants.setdefault(labels, (shape, []))
        require(first == shape, "two models or feature sets share a name; give each its own")
        listed.append(_constants_in(point))
    _require_size(len(variants))
    return list(variants.values())


def _require_size(variants: int) -> None:
    require(
        variants <= MAX_VARIANTS,
        f"the grid has {variants:,} shapes of network, and each is compiled; "
        f"the limit is {MAX_VARIANTS}",
    )
