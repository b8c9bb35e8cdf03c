"""From the constants that a user names to a table with one row per grid point."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import optax
import pandas as pd

from rul_jax.data.fleet import REFERENCE_CAP
from rul_jax.errors import InputError, require, require_known
from rul_jax.losses import ASYMMETRY, LOSSES
from rul_jax.settings import Settings
from rul_jax.training import OBJECTIVES, adamw
from rul_jax.training.constants import constants_of

MAX_POINTS = 100_000

_SCALES: dict[str, tuple[float, ...]] = {
    "early_scale": (8, 9.5, 11, 13, 15, 18, 22, 30),
    "late_scale": (6, 7, 8.5, 10, 12, 15, 19, 25),
}
_ALPHAS = (0.7, 1, 1.3, 1.6, 2, 3, 5, 8)
DEFAULT_GRIDS: dict[str, dict[str, tuple[float, ...]]] = {
    "nasa": _SCALES,
    "nasa_clipped": _SCALES,
    "asymmetric_mse": {"alpha_late": _ALPHAS},
    "hybrid": {"late_penalty": (0.1, 0.3, 0.6, 1, 1.5, 2, 4, 7)},
    "weighted_asymmetric_mse": {"alpha_late": _ALPHAS},
    "blend": {"weight": (0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1)},
    "pinball": {"quantile": (0.1, 0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6)},
    "linex": {"late_scale": (5, 7, 10, 15, 25, 40, 70, 120)},
    "asymmetric_huber": {"alpha_late": _ALPHAS},
}
"""What each loss sweeps when no grid is given, at a cap of 125."""

_WINDOW_DECAY = {"mlp": 2.0, "cnn": 3.0}  # raw windows overfit far sooner than history does
_TIMES = ("linear_beyond", "clip_error", "delta", "max_rul")
_POSITIVE = (*_TIMES, "early_scale", "late_scale", "alpha_early", "alpha_late", "w_max")
_DOMAINS: dict[str, tuple[tuple[str, ...], Callable[[float], bool]]] = {
    "positive": ((*_POSITIVE, "cap", "learning_rate", "degrading", "critical"), lambda v: v > 0),
    "0 or more": (("late_penalty", "w_min", "weight_decay", "gamma", "warmup"), lambda v: v >= 0),
    "from 0 to 1": (("weight", "task_weight", "smoothing", "floor"), lambda v: 0 <= v <= 1),
    "between 0 and 1": (("quantile",), lambda v: 0 < v < 1),
}
_RESERVED = ("method", "loss", "shift", "status", "member", "candidate", "on_frontier")


def name_of(thing: Any) -> str:
    """What to call a user's function or module."""
    thing = getattr(thing, "func", thing)
    return thing if isinstance(thing, str) else getattr(thing, "__name__", type(thing).__name__)


def losses_of(settings: Settings) -> dict[str, Callable]:
    """The sweep's losses by name. The MSE baseline is always the first."""
    found = {"mse": LOSSES["mse"]}
    for loss in settings.loss:
        if isinstance(loss, str):
            require_known("loss", loss, LOSSES)
            loss = LOSSES[loss]
        name = name_of(loss)
        require(found.setdefault(name, loss) is loss, f"two losses are named {name!r}; rename one")
    return found


def optimizer_of(settings: Settings) -> Callable[..., optax.GradientTransformation]:
    """The optimiser as a function of its constants."""
    if isinstance(settings.optimizer, optax.GradientTransformation):
        return lambda: settings.optimizer
    return settings.optimizer or adamw


def parse_values(name: str, values: Any) -> list[float]:
    """Numbers, or text: a list ``5,10,20`` or a range ``LOW:HIGH:COUNT``, with ``:log`` if wanted.

    >>> parse_values("late_scale", "5:20:3:log")
    [5.0, 10.0, 20.0]
    """
    try:
        if isinstance(values, str) and ":" in values:
            low, high, count = values.removesuffix(":log").split(":")
            require(int(count) <= MAX_POINTS, f"{name} has over {MAX_POINTS:,} values")
            space = np.geomspace if values.endswith(":log") else np.linspace
            with np.errstate(all="raise"):
                numbers = [float(f"{v:.12g}") for v in space(float(low), float(high), int(count))]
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
    require(numbers and np.isfinite(numbers).all(), f"{name} needs finite values, not {values}")
    return list(dict.fromkeys(numbers))


def training_defaults(settings: Settings) -> dict[str, float | None]:
    """The constants that belong to training as a whole rather than to one loss."""
    optimizer = constants_of(optimizer_of(settings), after=0)
    optimizer.pop("steps", None)
    if optimizer.get("learning_rate", 0) is None:
        optimizer["learning_rate"] = constants_of(adamw, after=0)["learning_rate"]
    if settings.optimizer is None and settings.features == "window":
        optimizer["weight_decay"] = _WINDOW_DECAY.get(name_of(settings.model), 1.0)
    defaults = {"cap": settings.cap, **optimizer, **OBJECTIVES[settings.objective].defaults()}
    if OBJECTIVES[settings.objective].tasks > 1:
        gamma = 2.0 if settings.health_loss == "focal" else 0.0
        defaults |= {"gamma": gamma, "degrading": settings.degrading, "critical": settings.critical}
    return defaults


def grid_points(settings: Settings) -> pd.DataFrame:
    """Each loss at every combination of the constants that apply to it; NaN where one does not."""
    assert settings.cap and settings.early_scale and settings.late_scale
    stretch = dict.fromkeys(_TIMES, settings.cap / REFERENCE_CAP)
    stretch |= {"early_scale": settings.early_scale / 13, "late_scale": settings.late_scale / 10}
    given = {name: parse_values(name, values) for name, values in (settings.grid or {}).items()}
    shared = training_defaults(settings)

    grids: dict[str, dict[str, list]] = {}
    for name, loss in losses_of(settings).items():
        own = constants_of(loss, after=2)
        require(not set(own) & set(_RESERVED), f"a loss may not name a constant one of {_RESERVED}")
        axes: dict[str, list] = {constant: [value] for constant, value in own.items()}
        if shipped := loss in LOSSES.values():
            axes |= (
                {}
                if given.keys() - {"shift"}
                else {k: list(v) for k, v in DEFAULT_GRIDS.get(name, {}).items()}
            )
            axes = {k: [float(f"{v * stretch.get(k, 1):.12g}") for v in axes[k]] for k in axes}
        axes |= {constant: [value] for constant, value in shared.items()}
        grids[name] = axes = {constant: given.get(constant, axes[constant]) for constant in axes}
        for constant, values in axes.items():
            require(None not in values, f"{constant} has no default; give it in the grid")
            if shipped:
                _check_domain(constant, values)

    known = dict.fromkeys([*(constant for axes in grids.values() for constant in axes), "shift"])
    for constant in given:
        require_known("constant", constant, known)
    unused = [*given.keys() - {"shift", *shared}] if settings.method == ("shift",) else []
    require(not unused, f"the shift method moves the MSE model, and has no use for {unused}")
    size = sum(math.prod(map(len, axes.values())) for axes in grids.values())
    require(size <= MAX_POINTS, f"the grid has {size:,} points; the limit is {MAX_POINTS:,}")
    points = pd.DataFrame(
        {"loss": name, **dict(zip(axes, values, strict=True))}
        for name, axes in grids.items()
        for values in itertools.product(*axes.values())
    )
    if "critical" in shared:
        require((points.critical < points.degrading).all(), "critical must be below degrading")
    return points[[*(c for c in points if c not in shared), *shared]]


def _check_domain(constant: str, values: list[float]) -> None:
    for description, (names, holds) in _DOMAINS.items():
        for value in values if constant in names else ():
            require(holds(value), f"{constant} must be {description}, not {value:g}")


def as_constants(points: pd.DataFrame, losses: list[str]) -> dict[str, np.ndarray]:
    """Grid points as the pytree that `training.fit` is mapped over."""
    # A constant of another loss is never used, but its branch is traced and must not see a NaN.
    numbers = points.select_dtypes("number").fillna(1.0)
    constants = {name: values.to_numpy(np.float32) for name, values in numbers.items()}
    if "loss" in points:
        constants["loss"] = np.array([losses.index(name) for name in points.loss], np.int32)
    return constants
