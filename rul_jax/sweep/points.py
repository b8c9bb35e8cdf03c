"""From the constants that a user names to a table with one row per point."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rul_jax.constants import Constant
from rul_jax.errors import InputError, require, require_known
from rul_jax.losses import ASYMMETRY
from rul_jax.scoring import Scoring
from rul_jax.training import Constants, Recipe
from rul_jax.training.recipe import Slot

MAX_POINTS = 100_000

Grid = dict[str, list[float]] | list[dict[str, Any]]
"""Values to cross, by the name of their constant; or explicit points."""


def parse_grid(grid: Any) -> Grid:
    """A mapping of names to values; or explicit points, as a list of mappings or a frame."""
    if grid is None or isinstance(grid, Mapping):
        return {str(name): parse_values(name, values) for name, values in (grid or {}).items()}
    if isinstance(grid, pd.DataFrame):
        grid = grid.to_dict("records")
    is_list = isinstance(grid, Sequence) and all(isinstance(point, Mapping) for point in grid)
    require(is_list, "grid must map constants to values, or be a list or a frame of points")
    require(grid, "the grid lists no points")
    _require_size(len(grid))
    return [_parse_point(point) for point in grid]


def _parse_point(point: Mapping[str, Any]) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for name, value in point.items():
        if name == "loss":
            require(
                isinstance(value, str), "a point names its loss in text; pass a function as loss"
            )
            parsed[name] = value
        elif pd.isna(value) is not True:  # a frame's empty cell leaves the default
            values = parse_values(name, value)
            require(len(values) == 1, f"a point has one value of {name}, not {value}")
            parsed[str(name)] = values[0]
    return parsed


def named_in(grid: Grid) -> list[str]:
    """The constants that a parsed grid sets, apart from the shift method's ``shift``."""
    names = (name for point in grid for name in point) if isinstance(grid, list) else grid
    return [name for name in dict.fromkeys(names) if name not in ("loss", "shift")]


def without(grid: Grid, names: Collection[str]) -> Any:
    """A parsed grid, less some of its constants."""
    if isinstance(grid, list):
        return [without(point, names) for point in grid]
    return {name: values for name, values in grid.items() if name not in names}


def losses_in(grid: Grid) -> tuple[str, ...]:
    """The losses that a parsed grid's explicit points name."""
    named = [point["loss"] for point in grid if "loss" in point] if isinstance(grid, list) else []
    return tuple(dict.fromkeys(named))


def parse_values(name: str, values: Any) -> list[float]:
    """Numbers, or text: a list ``5,10,20`` or a range ``LOW:HIGH:COUNT``, with ``:log`` if wanted.

    >>> parse_values("late_scale", "5:20:3:log")
    [5.0, 10.0, 20.0]
    """
    try:
        if isinstance(values, str) and ":" in values:
            numbers = _parse_range(values)
        else:
            items = values.split(",") if isinstance(values, str) else np.ravel(values).tolist()
            named = ASYMMETRY if name == "alpha_late" else {}
            numbers = [float(named.get(item, item)) for item in items]
    except InputError:
        raise
    except (ValueError, TypeError, FloatingPointError) as error:
        raise InputError(
            f"cannot read {name}={values}; give a list like 5,10,20 or a range like 5:20:4"
        ) from error
    finite = [math.isfinite(number) or (name, number) == ("cap", math.inf) for number in numbers]
    require(numbers and all(finite), f"{name} needs finite values, not {values}")
    return list(dict.fromkeys(numbers))


def _parse_range(text: str) -> list[float]:
    low, high, count = text.removesuffix(":log").split(":")
    _require_size(int(count))
    space = np.geomspace if text.endswith(":log") else np.linspace
    with np.errstate(all="raise"):
        return [_tidy(value) for value in space(float(low), float(high), int(count))]


def _tidy(value: float) -> float:
    """Without the last digits, which only rounding put there."""
    return float(f"{value:.12g}")


def _require_size(points: int) -> None:
    require(points <= MAX_POINTS, f"the grid has {points:,} points; the limit is {MAX_POINTS:,}")


def grid_points(recipe: Recipe, grid: Any = None, scoring: Scoring | None = None) -> pd.DataFrame:
    """A row for each of the recipe's losses at each of its points; NaN for another's constants.

    A mapping is crossed, and explicit points are taken as they are. Constants that are not named
    keep their defaults, and with no grid each loss sweeps its own default one.
    """
    grid, scoring = parse_grid(grid), scoring or Scoring()
    rows: list[dict[str, Any]] = []
    for name, loss in recipe.losses.items():
        defaults = _defaults(recipe, loss, scoring)
        if isinstance(grid, list):
            chosen = _listed(recipe, grid, name)
        else:
            axes = _by_slot(recipe, grid) or _default_axes(
                loss, recipe.loss_constants(loss), scoring
            )
            chosen = _crossed({slot: axes[slot] for slot in defaults if slot in axes}, len(rows))
        points = [{slot: point.get(slot, defaults[slot]) for slot in defaults} for point in chosen]
        limits = recipe.loss_constants(loss) | recipe.shared
        rows += [{"loss": name, **_checked(recipe, point, limits)} for point in points]

    table = pd.DataFrame(rows, columns=["loss", *recipe.columns.values()])
    table = table.astype(dict.fromkeys(recipe.columns.values(), float))
    if recipe.objective.tasks > 1:
        edges = [recipe.columns[Slot("objective", name)] for name in ("critical", "degrading")]
        require((table[edges[0]] < table[edges[1]]).all(), "critical must be below degrading")
    return table.drop_duplicates(ignore_index=True)


def _rescaled(value: float, constant: Constant, scoring: Scoring) -> float:
    """A default for C-MAPSS, in proportion to the data's own scales."""
    follows = constant.limits.follows
    if follows is None:
        return value
    return _tidy(value * getattr(scoring, follows) / getattr(Scoring(), follows))


def _defaults(recipe: Recipe, loss: Callable, scoring: Scoring) -> dict[Slot, float | None]:
    defaults = {}
    for slot, constant in recipe.loss_constants(loss).items():
        defaults[slot] = constant.default
        if constant.default is not None and hasattr(loss, "default_grid"):
            defaults[slot] = _rescaled(constant.default, constant, scoring)
    defaults |= {slot: constant.default for slot, constant in recipe.shared.items()}
    return defaults | {Slot("cap", "cap"): scoring.cap}


def _default_axes(loss: Callable, own: dict[Slot, Constant], scoring: Scoring) -> dict[Slot, list]:
    axes = {}
    for name, values in getattr(loss, "default_grid", {}).items():
        slot = Slot("loss", name)
        require_known("constant", name, [known.name for known in own])
        axes[slot] = [_rescaled(value, own[slot], scoring) for value in values]
    return axes


def _by_slot(recipe: Recipe, named: Mapping[str, Any]) -> dict[Slot, Any]:
    by_slot = {recipe.slot(name): value for name, value in named.items()}
    require(len(by_slot) == len(named), "the grid names a constant twice")
    return by_slot


def _crossed(axes: dict[Slot, list], so_far: int) -> list[dict[Slot, float]]:
    _require_size(so_far + math.prod(map(len, axes.values())))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _listed(recipe: Recipe, points: list[dict[str, Any]], loss: str) -> list[dict[Slot, float]]:
    """The points of one loss. The MSE baseline takes the shared constants of every point."""
    chosen = []
    for point in points:
        values = dict(point)
        named = values.pop("loss", None)
        by_slot = _by_slot(recipe, values)
        if named is not None:
            require_known("loss", named, recipe.losses)
            takes = recipe.loss_constants(recipe.losses[named]) | recipe.shared
            for slot in by_slot:
                require(slot in takes, f"the loss {named} has no constant {slot.name}")
        if named in (None, loss) or loss == "mse":
            chosen.append(by_slot)
    return chosen


def _checked(
    recipe: Recipe, point: dict[Slot, float | None], constants: dict[Slot, Constant]
) -> dict[str, float]:
    """A point by the names of its columns, if every value is within its limits."""
    row = {}
    for slot, value in point.items():
        column, limits = recipe.columns[slot], constants[slot].limits
        if value is None:
            raise InputError(f"{column} has no default; give it in the grid")
        if not limits.allow(value):
            raise InputError(f"{column} must be {limits.description}, not {value:g}")
        row[column] = value
    return row


def as_constants(recipe: Recipe, points: pd.DataFrame) -> Constants:
    """Points as the pytree that `training.fit` is mapped over."""
    # A constant of another loss is never used, but its branch is traced and must not see a NaN.
    flat = {
        column: points[column].fillna(1.0).to_numpy(np.float32)
        for column in recipe.columns.values()
        if column in points
    }
    if "loss" in points:
        names = list(recipe.losses)
        flat["loss"] = np.array([names.index(name) for name in points.loss], np.int32)
    return recipe.constants(flat)
