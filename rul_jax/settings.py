"""Everything that a user can set. Each field is both a keyword argument and a flag.

This module imports nothing heavy, so that ``--help`` answers at once.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rul_jax.errors import require, require_known

METHODS = ("train", "shift", "distribution")
MODELS = ("mlp", "cnn", "lstm", "gru", "attention")
FEATURES = ("history", "window")
OBJECTIVES = ("single", "fixed", "amnl", "gaba", "grace")
HEALTH_LOSSES = ("cross_entropy", "focal")


def _option(default: Any, text: str, **flag: Any) -> Any:
    """A field that carries the arguments of its `argparse` flag."""
    return dataclasses.field(default=default, metadata={"help": text, **flag})


def _names(default: tuple[str, ...], text: str, metavar: str = "NAME") -> Any:
    return _option(default, f"{text}; repeatable", action="append", metavar=metavar)


def _as_tuples(options: object, *names: str) -> None:
    """Let a lone value stand for a list of one."""
    for name in names:
        value = getattr(options, name)
        many = isinstance(value, Sequence) and not isinstance(value, str)
        object.__setattr__(options, name, tuple(value) if many else (value,))


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a sweep trains and how it is scored. ``None`` means "choose from the data"."""

    loss: Any = _names(("nasa",), "training loss (default: nasa)")
    grid: Mapping[str, Any] | None = _option(
        None,
        "constant to sweep: a list 5,10,20 or a range LOW:HIGH:COUNT[:log]; repeatable",
        action="append",
        metavar="NAME=VALUES",
    )
    method: Any = _names(("train",), "route to the frontier: train (default), shift, distribution")
    model: Any = _option("mlp", "network", choices=MODELS)
    features: str | None = _option(
        None, "inputs (default: window for sequence models, else history)", choices=FEATURES
    )
    hidden: Sequence[int] | None = _option(
        None, "layer widths, such as 64,32", type=lambda s: [int(n) for n in s.split(",")]
    )
    dropout: float = _option(0.0, "dropout rate", type=float)
    window: int = _option(30, "rows in a window", type=int)
    objective: str = _option("single", "RUL alone, or with a health-state task", choices=OBJECTIVES)
    health_loss: str = _option("cross_entropy", "loss of the health task", choices=HEALTH_LOSSES)
    degrading: float | None = _option(
        None, "RUL at and below which a unit is degrading (default: 80 at cap 125)", type=float
    )
    critical: float | None = _option(
        None, "RUL at and below which a unit is critical (default: 30 at cap 125)", type=float
    )
    folds: int = _option(5, "cross-validation folds, split by unit", type=int)
    seeds: int = _option(1, "members per grid point and fold", type=int)
    seed: int = _option(0, "seed of the split, the weights and the batches", type=int)
    epochs: float | None = _option(
        None, "passes over the training rows (default: 50, within 300 to 3000 steps)", type=float
    )
    batch: int = _option(256, "rows in a batch", type=int)
    cap: float | None = _option(
        None, "cap on RUL labels (default: 125 for C-MAPSS, else from the lifetimes)", type=float
    )
    early_scale: float | None = _option(
        None, "early scale of the score (default: 13 at cap 125)", type=float
    )
    late_scale: float | None = _option(
        None, "late scale of the score (default: 10 at cap 125)", type=float
    )
    max_late: float | None = _option(
        None, "also pick the lowest RMSE with at most this share late, such as 0.2", type=float
    )
    chunk: int | None = _option(
        None, "members in one vmapped call (default: from device, model and memory)", type=int
    )
    optimizer: Any = None
    """An Optax optimiser, or a function that makes one from sweepable constants and ``steps``."""

    @property
    def scales(self) -> dict[str, Any]:
        """The scoring constants, as keyword arguments for `rul_jax.metrics`."""
        return {"early_scale": self.early_scale, "late_scale": self.late_scale}

    def __post_init__(self) -> None:
        _as_tuples(self, "loss", "method")
        require(self.loss and self.method, "give at least one loss and one method")
        for method in self.method:
            require_known("method", method, METHODS)
        if isinstance(self.model, str):
            require_known("model", self.model, MODELS)
        require_known("features", self.features or "history", FEATURES)
        require_known("objective", self.objective, OBJECTIVES)
        require_known("health loss", self.health_loss, HEALTH_LOSSES)
        counts = ("window", "seeds", "batch", "chunk")
        times = ("epochs", "cap", "early_scale", "late_scale", "degrading", "critical")
        for name in counts + times:
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"{name} must be positive, not {value}")
        require(self.folds >= 2, f"folds must be at least 2, not {self.folds}")
        require(0 <= self.seed < 2**31, f"seed must be from 0 to 2**31 - 1, not {self.seed}")
        require(0 <= self.dropout < 1, f"dropout must be at least 0 and under 1: {self.dropout}")
        require(0 <= (self.max_late or 0) <= 1, f"max_late is a share, 0 to 1: {self.max_late}")
        require(min(self.hidden or [1]) > 0, f"hidden widths must be positive: {self.hidden}")


@dataclass(frozen=True, kw_only=True)
class Columns:
    """What a table's columns mean, where their names do not say."""

    unit: str | None = _option(None, "column that tells units apart", metavar="COLUMN")
    time: str | None = _option(None, "column of cycles, hours or timestamps", metavar="COLUMN")
    rul: str | None = _option(None, "column of remaining life", metavar="COLUMN")
    failed: str | None = _option(None, "column that is true if the unit failed", metavar="COLUMN")
    running: str | None = _option(
        None, "column that is true if the unit still runs or was replaced early", metavar="COLUMN"
    )
    fails_when: str | None = _option(
        None, "end of life as a threshold, such as 'capacity_ah<=1.4'", metavar="RULE"
    )
    ignore: Any = _names((), "column to leave out", "COLUMN")
    keep: Any = _names((), "sensor to use although it looks like a label or an id", "COLUMN")
    date_format: str | None = _option(
        None, "spelling of the timestamps, such as %%d/%%m/%%Y", metavar="FORMAT"
    )

    def __post_init__(self) -> None:
        _as_tuples(self, "ignore", "keep")
