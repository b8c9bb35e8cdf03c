"""Everything that a user can set. Each field is both a keyword argument and a flag.

This module imports nothing heavy, so that ``--help`` answers at once.
"""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rul_jax.errors import require, require_known

REFERENCE_CAP = 125.0
"""C-MAPSS's cap, in cycles. Every default that is a time scales with ``cap / REFERENCE_CAP``."""

NASA_SCALES = 13.0, 10.0
"""The early and the late scale of the score on C-MAPSS."""
DEFAULT_WINDOW = 30
RESERVED_COLUMNS = "method", "loss", "shift", "status", "member", "role", "candidate", "on_frontier"
"""The columns of a table of results that no constant may be named after."""

SCALERS = ("conditions", "zscore", "minmax", "none")
SENSOR_SETS = ("varying", "standard", "all")
VALIDATIONS = ("auto", "end", "service")
CLOCKS = ("age", "calendar")
SUMMARIES = ("mean", "median", "min", "max", "std", "first", "last")
STATIC_PARAMETERS = ("model", "features", "hidden", "window", "dropout", "objective")
"""The settings that fix a network's shape, and that a grid may name beside its constants."""
HEALTH_LOSSES = {"cross_entropy": 0.0, "focal": 2.0}
"""Each is the focal loss, with this ``gamma``."""


def require_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but a whole number from ``least`` up."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    require(whole and value >= least, f"{name} must be a whole number from {least}, not {value!r}")


def require_positive(name: str, value: Any, *, infinite: bool = False) -> None:
    """Refuse anything but a positive number, or ``None`` for "not given"."""
    if value is not None:
        positive = isinstance(value, numbers.Real) and float(value) > 0
        require(
            positive and (infinite or value < math.inf), f"{name} must be positive, not {value!r}"
        )


def require_confidence(value: Any) -> None:
    """Refuse what is not a level of confidence."""
    is_level = isinstance(value, numbers.Real) and 0.5 <= float(value) < 1
    require(is_level, f"confidence must be from 0.5 to under 1, such as 0.95, and not {value!r}")


def require_share(name: str, value: Any) -> None:
    is_share = isinstance(value, numbers.Real) and 0 <= float(value) <= 1
    require(is_share, f"{name} must be a share from 0 to 1, not {value!r}")


def _option(default: Any, text: str, **flag: Any) -> Any:
    """A field that carries the arguments of its `argparse` flag."""
    return dataclasses.field(default=default, metadata={"help": text, **flag})


def _repeatable(default: Any, text: str, metavar: str = "NAME") -> Any:
    return _option(default, f"{text}; repeatable", action="append", metavar=metavar)


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def _widths(text: str) -> list[int]:
    return [int(word) for word in _words(text)]


def as_tuples(options: object, *names: str) -> None:
    """Let a lone value stand for a list of one."""
    for name in names:
        value = getattr(options, name)
        if isinstance(value, Sequence) and not isinstance(value, str):
            object.__setattr__(options, name, tuple(value))
        elif value is not None:
            object.__setattr__(options, name, (value,))
        elif getattr(type(options), name, None) == ():
            object.__setattr__(options, name, ())


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """Each choice that the library adds between the data and a metric, with its switch."""

    sensors: str | Sequence[str] = _option(
        "varying",
        "varying, standard (the 14 that papers keep for C-MAPSS), all, or a list of columns",
        type=_words,
        metavar="NAMES",
    )
    scaler: str = _option(
        "conditions",
        "z-scores per operating condition or overall, a range of -1 to 1, or none",
        choices=SCALERS,
    )
    pad_windows: bool = _option(True, "also train on windows that start before a unit's first row")
    scale_output: bool = _option(True, "read a network's output x as cap * (0.64 + 0.32 x)")
    free_overshoot: bool = _option(True, "in training, going over a capped label costs nothing")
    clip_gradients: float | None = _option(
        None, "clip gradients to this norm, which changes what is minimised", type=float
    )
    clip_predictions: bool = _option(True, "keep predictions between 0 and the cap")
    ensemble: bool = _option(True, "test the mean of all folds and seeds, not single models")
    fine_tune: bool = _option(
        False, "with branch, also train each point's network by gradient steps"
    )

    validation: str = _option(
        "auto",
        "score failed units near their end, or all units as met in service (auto: tables)",
        choices=VALIDATIONS,
    )

    # What the fields of `Settings` with these names default to.
    features: str | None = None
    method: str = "branch"
    folds: int = 5

    def __post_init__(self) -> None:
        as_tuples(self, "sensors")
        if len(self.sensors) == 1 and self.sensors[0] in SENSOR_SETS:
            object.__setattr__(self, "sensors", self.sensors[0])
        require_known("scaler", self.scaler, SCALERS)
        require_known("validation", self.validation, VALIDATIONS)
        require_positive("clip_gradients", self.clip_gradients)
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            is_switch = isinstance(field.default, bool)
            if is_switch:
                require(isinstance(value, bool), f"{field.name} is true or false, not {value!r}")


PROTOCOLS = {
    "default": Protocol(),
    "literature": Protocol(
        sensors="standard",
        scaler="minmax",
        pad_windows=False,
        free_overshoot=False,
        clip_predictions=False,
        ensemble=False,
        features="window",
        method="train",
        folds=0,
    ),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a sweep trains and how it is scored. ``None`` means "choose from the data"."""

    loss: Any = _repeatable(None, "training loss, by name or as MODULE:FUNCTION (default: nasa)")
    grid: Any = _repeatable(
        None,
        "constant to sweep, as a list 5,10,20 or a range LOW:HIGH:COUNT[:log]; or a list for "
        "model, features, hidden (64x32,16), window, dropout or objective",
        metavar="NAME=VALUES",
    )
    method: Any = _repeatable(
        None, "way to the frontier: branch (default), train, shift, distribution"
    )
    protocol: Any = _option("default", "a set of the switches below", choices=tuple(PROTOCOLS))
    model: Any = _option("mlp", "mlp, cnn, lstm, gru, attention, or MODULE:NAME", metavar="NAME")
    features: Any = _option(
        None,
        "history, trees, auto, window, none, or MODULE:FUNCTION (default: history; auto for "
        "tables; window for sequence models)",
        metavar="NAME",
    )
    hidden: Sequence[int] | None = _option(None, "layer widths, such as 64,32", type=_widths)
    dropout: float = _option(0.0, "dropout rate", type=float)
    window: int | None = _option(
        None,
        "rows in a window; giving it makes window the default features (default: 30)",
        type=int,
    )
    objective: str = _option(
        "single",
        "single (RUL alone), or with a health task fixed, amnl, gaba, grace",
        metavar="NAME",
    )
    health_loss: str = _option(
        "cross_entropy", "loss of the health task", choices=tuple(HEALTH_LOSSES)
    )
    degrading: float | None = _option(
        None, "RUL at and below which a unit is degrading (default: 80 at cap 125)", type=float
    )
    critical: float | None = _option(
        None, "RUL at and below which a unit is critical (default: 30 at cap 125)", type=float
    )
    optimizer: Any = _option(
        None, "MODULE:FUNCTION that makes an Optax optimiser (default: our AdamW)", metavar="NAME"
    )
    folds: int | None = _option(
        None, "cross-validation folds, split by unit; 0 trains on all units (default: 5)", type=int
    )
    seeds: int = _option(3, "members per grid point and fold", type=int)
    seed: int = _option(0, "seed of the split, the weights and the batches", type=int)
    epochs: float | None = _option(
        None,
        "passes over the rows (default: 50, but from 300 steps, or for tables 1,000, to 3,000)",
        type=float,
    )
    batch: int = _option(256, "rows in a batch", type=int)
    cap: float | None = _option(
        None,
        "cap on RUL labels, or inf (default: 125 for C-MAPSS, else from the lives)",
        type=float,
    )
    early_scale: float | None = _option(
        None, "early scale of the score (default: 13; for a table, 13/125 of the cap)", type=float
    )
    late_scale: float | None = _option(
        None, "late scale of the score (default: 10; for a table, 10/125 of the cap)", type=float
    )
    metrics: Any = _repeatable(None, "a metric of your own", metavar="NAME=MODULE:FUNCTION")
    axes: Sequence[str] = _option(
        ("rmse", "score"),
        "the frontier's two metrics, of rmse, score, mae, bias, late, yours (default: rmse,score)",
        type=_words,
        metavar="X,Y",
    )
    max_late: float | None = _option(
        None, "also pick the lowest RMSE with at most this share late below the cap", type=float
    )
    confidence: float | None = _option(
        None, "with which --max-late must hold on new units, such as 0.95", type=float
    )
    chunk: int | None = _option(
        None, "members in one vmapped call (default: from device, model and memory)", type=int
    )

    def __post_init__(self) -> None:
        as_tuples(self, "loss", "method", "hidden", "axes")
        object.__setattr__(self, "protocol", _as_protocol(self.protocol))
        require(self.loss != () and self.method != (), "give at least one loss and one method")
        require_known("health loss", self.health_loss, HEALTH_LOSSES)
        is_named = isinstance(self.metrics, Mapping | None)
        require(is_named, 'metrics must map names to functions; in TOML, {cost = "mine:cost"}')
        self._check_numbers()

    def _check_numbers(self) -> None:
        for name in ("seeds", "batch"):
            require_count(name, getattr(self, name))
        for width in self.hidden or ():
            require_count("a hidden width", width)
        for name in ("window", "chunk"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.folds is not None:
            require_count("folds", self.folds, least=0)
            require(self.folds != 1, "folds must be at least 2, or 0 to train on all units")
        require_count("seed", self.seed, least=0)
        require(self.seed < 2**31, f"seed must be under 2**31, not {self.seed}")
        for name in ("epochs", "early_scale", "late_scale", "degrading", "critical"):
            require_positive(name, getattr(self, name))
        require_positive("cap", self.cap, infinite=True)
        require_share("max_late", self.max_late or 0)
        if self.confidence is not None:
            require_confidence(self.confidence)
            require(self.max_late is not None, "confidence is that of a limit, so give max_late")
        require_share("dropout", self.dropout)
        require(self.dropout < 1, "dropout must be under 1")


@dataclass(frozen=True, kw_only=True)
class Columns:
    """What a table's columns mean, where their names do not say."""

    unit: Any = _repeatable((), "column that tells units apart, or 'file'", "COLUMN")
    time: Any = _repeatable((), "column of cycles, hours, dates or times of day", "COLUMN")
    date_format: str | None = _option(
        None, "spelling of the timestamps, such as %%d/%%m/%%Y", metavar="FORMAT"
    )
    clock: str | None = _option(
        None, "whether a time in plain numbers is a unit's age or a calendar", choices=CLOCKS
    )
    stop: str | None = _option(
        None, "where rows are intervals that start at --time, their end", metavar="COLUMN"
    )
    summarise: Any = _repeatable(
        (), f"reduce a unit's rows at one time to their {', '.join(SUMMARIES)}", "STATISTIC"
    )
    rul: str | None = _option(None, "column of remaining life", metavar="COLUMN")
    failed_at: str | None = _option(None, "column of the time of failure", metavar="COLUMN")
    failed: str | None = _option(
        None, "column that is true if the unit failed, or COLUMN=VALUE,...", metavar="COLUMN"
    )
    running: str | None = _option(
        None, "the same, if the unit still runs or was replaced early", metavar="COLUMN"
    )
    repaired: str | None = _option(
        None, "the same, for the rows after which a unit is as new", metavar="COLUMN"
    )
    fails_when: str | None = _option(
        None, "end of life as a threshold, such as 'capacity_ah<=1.4'", metavar="RULE"
    )
    all_failed: bool = _option(False, "every last row is a failure, whatever speaks against it")
    running_at_end: bool = _option(
        False, "units that run to where the recording stops had not failed"
    )
    life: str | None = _option(None, "column that names each life of a machine", metavar="COLUMN")
    restarts: str | None = _option(
        None, "counter that starts again with each life of a machine", metavar="COLUMN"
    )
    one_life: bool = _option(False, "rows after a unit's failure are dropped, and no new life")
    ignore: Any = _repeatable((), "column to leave out", "COLUMN")
    keep: Any = _repeatable((), "sensor to use as it is, whatever it looks like", "COLUMN")
    missing: Any = _repeatable((), "number or text that stands for no reading", "VALUE")

    def __post_init__(self) -> None:
        as_tuples(self, "unit", "time", "summarise", "ignore", "keep", "missing")
        for name in ("unit", "time", "ignore", "keep"):
            object.__setattr__(self, name, tuple(map(str, getattr(self, name))))
        require_known("clock", self.clock or "age", CLOCKS)
        for statistic in self.summarise:
            require_known("summary", statistic, SUMMARIES)
        require(
            not (self.all_failed and self.running_at_end),
            "give --all-failed or --running-at-end, and not both",
        )


def columns_of(options: Mapping[str, Any], columns: Columns | None = None) -> Columns:
    """``columns`` with some of its fields given as keywords."""
    for name in options:
        require_known("option", name, _names(Columns))
    return dataclasses.replace(columns or Columns(), **options)


def _names(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _as_protocol(protocol: Any) -> Protocol:
    if isinstance(protocol, Protocol):
        return protocol
    if isinstance(protocol, Mapping):
        for name in protocol:
            require_known("protocol switch", name, _names(Protocol))
        return Protocol(**protocol)
    require_known("protocol", protocol, list(PROTOCOLS))
    return PROTOCOLS[protocol]


def sort_options(
    options: Mapping[str, Any], settings: Settings | None = None
) -> tuple[Settings, Columns]:
    """Hand each keyword to the class that has it, on top of any ``settings``.

    A lone switch overrides the protocol's.
    """
    switches = [name for name in _names(Protocol) if name not in _names(Settings)]
    for name in options:
        require_known("option", name, _names(Settings) + switches + _names(Columns))

    def given(names: list[str]) -> dict[str, Any]:
        return {name: options[name] for name in names if name in options}

    settings = dataclasses.replace(settings or Settings(), **given(_names(Settings)))
    protocol = dataclasses.replace(settings.protocol, **given(switches))
    return dataclasses.replace(settings, protocol=protocol), Columns(**given(_names(Columns)))
