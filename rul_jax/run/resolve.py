"""Fill in what the user left open, and spell each shipped value by its name."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from rul_jax.errors import name_of, require, require_known
from rul_jax.features import FEATURES, FeatureSet, Function
from rul_jax.fleet import Dataset, Samples, Scaling
from rul_jax.fleet.folds import most_folds
from rul_jax.labels import scales_for
from rul_jax.models import NETWORKS
from rul_jax.run.custom import Placeholder, map_code
from rul_jax.run.names import as_name, options_of, shipped_name
from rul_jax.run.shapes import static_in
from rul_jax.scoring import Scoring
from rul_jax.settings import (
    DEFAULT_WINDOW,
    NASA_SCALES,
    PROTOCOLS,
    REFERENCE_CAP,
    Protocol,
    Settings,
)
from rul_jax.sweep.points import losses_in


def resolve(settings: Settings, data: Dataset) -> tuple[Settings, Scoring]:
    """Settings with nothing left as "choose from the data", and how they judge predictions."""
    failures = int((~data.train.censored).sum())
    folds = settings.protocol.folds if settings.folds is None else settings.folds
    least = 2 if folds else 1
    require(failures >= least, f"{data.name} has {failures} failed units; a sweep needs {least}")
    settings = with_names(settings)
    require(not static_in(settings.grid), "a grid of shapes has several designs; use plan_sweep")

    settings, scoring = _resolve_times(settings, data)
    settings = dataclasses.replace(
        settings,
        loss=settings.loss or losses_in(settings.grid) or ("nasa",),
        method=_distinct(settings.method or [settings.protocol.method]),
        folds=min(folds, most_folds(data.train)),
        **resolve_model(settings),
    )
    if isinstance(data.train, Samples):
        return _for_arrays(settings, data.train), scoring
    return _for_fleet(settings, data, scoring), scoring


def with_names(settings: Settings) -> Settings:
    """With its name in place of each shipped value that has only its defaults."""
    return map_code(lambda option, x: x if option == "metrics" else as_name(x), settings)


def _resolve_times(settings: Settings, data: Dataset) -> tuple[Settings, Scoring]:
    """The cap, the scales and the edges of the health states. NASA's scales ignore the cap."""
    cap, longest = float(settings.cap or data.default_cap()), float(data.train.rul.max())
    require(longest > 0, f"every label of {data.name} is 0")
    usual_life = cap if math.isfinite(cap) else data.default_cap()
    if isinstance(data.train, Samples):
        early, late = scales_for(longest, cap, settings.early_scale, settings.late_scale)
    else:
        early, late = (x * (data.cap or usual_life) / REFERENCE_CAP for x in NASA_SCALES)
        early, late = settings.early_scale or early, settings.late_scale or late
    if not math.isfinite(usual_life):
        usual_life = REFERENCE_CAP * late / NASA_SCALES[1]
    settings = dataclasses.replace(
        settings,
        cap=cap,
        early_scale=early,
        late_scale=late,
        degrading=settings.degrading or 80 * usual_life / REFERENCE_CAP,
        critical=settings.critical or 30 * usual_life / REFERENCE_CAP,
        metrics=dict(settings.metrics or {}),
    )
    return settings, scoring_of(settings, usual_life, longest)


def scoring_of(settings: Settings, usual_life: float, longest: float) -> Scoring:
    """How resolved settings judge predictions."""
    assert settings.cap and settings.early_scale and settings.late_scale
    return Scoring(
        cap=settings.cap,
        early_scale=settings.early_scale,
        late_scale=settings.late_scale,
        metrics={k: None if isinstance(x, Placeholder) else x for k, x in settings.metrics.items()},
        axes=tuple(settings.axes),
        clip=settings.protocol.clip_predictions,
        ensemble=settings.protocol.ensemble,
        usual_life=usual_life,
        longest=longest,
        max_late=settings.max_late,
        confidence=settings.confidence,
    )


def _distinct(methods: Sequence) -> tuple:
    by_name: dict[str, Any] = {}
    for method in methods:
        is_same = by_name.setdefault(name_of(method), method) == method
        require(is_same, f"two methods are named {name_of(method)!r}; give each a run of its own")
    return tuple(by_name.values())


def resolve_model(settings: Settings) -> dict[str, Any]:
    """A shipped model's widths and dropout stand in the settings, however they were given."""
    model = settings.model
    if isinstance(model, str):
        require_known("model", model, NETWORKS)
        model = NETWORKS[model]()
    if not shipped_name(model):
        require(
            not (settings.hidden or settings.dropout),
            "hidden and dropout apply to the shipped models; set them on your own module",
        )
        return {}
    options, sizes = options_of(model), {"hidden": tuple(model.hidden), "dropout": model.dropout}
    for name, value in sizes.items():
        given = getattr(settings, name) or value
        require(given == value or name not in options, f"{name} is given twice, and differs")
        sizes[name] = given
    others = {name: value for name, value in options.items() if name not in sizes}
    return sizes | {"model": as_name(type(model)(**others))}


def model_of(settings: Settings) -> Any:
    """The model of resolved settings."""
    model = NETWORKS[settings.model]() if isinstance(settings.model, str) else settings.model
    if shipped_name(model) and settings.hidden:
        return model.clone(hidden=settings.hidden, dropout=settings.dropout)
    return model


def features_of(settings: Settings, scoring: Scoring) -> FeatureSet | None:
    """The feature set of settings that have chosen one; ``None`` for prepared arrays."""
    features = settings.features
    if features is None:
        return None
    if callable(features) and not isinstance(features, FeatureSet):
        features = Function(features)
    elif not isinstance(features, FeatureSet):
        require_known("features", features, FEATURES)
        features = FEATURES[features]()
    return features.with_defaults(_scaling_of(settings.protocol), scoring.time_scale)


def window_of(settings: Settings, features: FeatureSet | None) -> int | None:
    """The rows that the model sees at a time, if it sees windows that the sweep makes."""
    if features is not None and (features.windowed or _reads_sequences(settings)):
        return settings.window or DEFAULT_WINDOW
    return None


def _reads_sequences(settings: Settings) -> bool:
    return getattr(model_of(settings), "reads_sequences", False)


def _scaling_of(protocol: Protocol) -> Scaling:
    return Scaling(protocol.sensors, protocol.scaler)


def _has_preset_scaling(protocol: Protocol) -> bool:
    return _scaling_of(protocol) in map(_scaling_of, PROTOCOLS.values())


def _for_fleet(settings: Settings, data: Dataset, scoring: Scoring) -> Settings:
    """With the features, the window, and a protocol that records the scaling in use."""
    protocol, usual = settings.protocol, "auto" if data.in_service else "history"
    usual = "window" if _reads_sequences(settings) else usual
    chosen = settings.features or ("window" if settings.window else protocol.features or usual)
    features = features_of(dataclasses.replace(settings, features=chosen), scoring)
    assert features

    in_use = dataclasses.replace(protocol, **vars(features.scaling))
    is_clear = in_use == protocol or _has_preset_scaling(protocol)
    require(is_clear, "the features and the protocol give different scalings; give just one")
    if protocol.validation == "auto":
        in_service = data.in_service or data.train.censored.any()
        in_use = dataclasses.replace(in_use, validation="service" if in_service else "end")
    if type(features) is Function:
        chosen = features.function
    elif shipped_name(features):
        is_usual = features.time_scale == scoring.time_scale
        chosen = features.name if is_usual else type(features)(time_scale=features.time_scale)
    window = window_of(settings, features)
    return dataclasses.replace(settings, features=chosen, window=window, protocol=in_use)


def _for_arrays(settings: Settings, samples: Samples) -> Settings:
    protocol = settings.protocol
    is_unscaled = _has_preset_scaling(protocol) or protocol.scaler == "none"
    require(
        settings.features in (None, "none") and settings.window is None and is_unscaled,
        "prepared arrays are used as given, so features, window, sensors and scaler do not apply",
    )
    require(
        samples.inputs.ndim == 3 or not _reads_sequences(settings),
        f"{name_of(settings.model)} needs (rows, time, channels), not {samples.inputs.shape}",
    )
    as_given = dataclasses.replace(protocol, sensors="all", scaler="none", validation="end")
    return dataclasses.replace(settings, features=None, protocol=as_given)
