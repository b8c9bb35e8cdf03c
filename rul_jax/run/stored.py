"""A `Run` as the flat arrays and plain data that its folder holds, and back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from rul_jax.fleet import Scaler
from rul_jax.fleet.novelty import Envelope
from rul_jax.methods import Effort, Stage
from rul_jax.methods.base import Normals
from rul_jax.results.splits import Source, Units
from rul_jax.run.custom import from_json, to_json
from rul_jax.run.design import Design
from rul_jax.run.resolve import scoring_of
from rul_jax.run.run import Platform, Run
from rul_jax.run.shapes import static_in
from rul_jax.run.variant import Variant
from rul_jax.scoring import Predictions, Scoring, Truth
from rul_jax.survival import Lives
from rul_jax.training import Trace

Arrays = dict[str, np.ndarray]

_NORMALS = ("val_normals", "test_normals", "widening")
_OF_UNITS = ("ages", "life", "fold", "machine")


class Stored(NamedTuple):
    """The contents of a run folder."""

    info: dict[str, Any]
    """``run.json``"""
    table: pd.DataFrame
    arrays: Arrays
    weights: Arrays


def prefix_of(variant: int) -> str:
    """What the keys of a variant's curves and weights begin with."""
    return f"variant-{variant}/" if variant else ""


def stored_of(run: Run) -> Stored:
    """All that `run_of` needs."""
    arrays = {
        "val_predictions": run.members.validation,
        "val_unclipped": run.unclipped,
        "val_rul": run.truth.validation,
        **{f"val_{name}": getattr(run.units, name) for name in _OF_UNITS},
        **_under("lives/", run.units.lives._asdict()),
        "test_members": run.members.test,
        "test_predictions": run.test_ensemble,
        "test_rul": run.truth.test,
    }
    if run.truth.weights is not None:
        arrays["val_weights"] = run.truth.weights
    weights: Arrays = {}
    for number, variant in enumerate(run.variants):
        arrays |= _under(prefix_of(number), _curves(variant))
        weights |= _under(prefix_of(number), _learned(variant))
    return Stored(_info(run), run.table, arrays, weights)


def _info(run: Run) -> dict[str, Any]:
    data = run.data._asdict()
    data |= {"usual_life": run.scoring.usual_life, "longest": run.scoring.longest}
    variants = [
        {
            "settings": to_json(variant.design.settings),
            "feature_shape": variant.feature_shape,
            "steps": variant.design.recipe.steps,
        }
        for variant in run.variants
    ]
    return {
        "settings": to_json(run.settings),
        "data": dict(data.pop("origin")) | data,
        **run.platform._asdict(),
        **run.effort._asdict(),
        "constants": run.constants,
        "val_units": run.units.validation,
        "test_units": run.units.test,
        "variants": variants,
    }


def _curves(variant: Variant) -> Arrays:
    arrays: Arrays = {}
    for name, stage in variant.stages.items():
        arrays |= _under(f"{name}/", {**stage.trace._asdict(), "steps": stage.steps})
        if stage.normals:
            arrays |= dict(zip(_NORMALS, stage.normals, strict=True))
    return arrays


def _learned(variant: Variant) -> Arrays:
    each = [_flat(scaler) for scaler in variant.scalers]
    weights = jax.tree.map(lambda *by_fold: np.stack(by_fold), *each) if each else {}
    if variant.envelope:
        ranges = variant.envelope._asdict()
        weights |= _under("envelope/", _flat(ranges.pop("scaler")) | ranges)
    for name, stage in variant.stages.items():
        weights |= _under(f"{name}/", stage.weights) | _under(f"{name}-trunks/", stage.trunks)
    return weights


def _flat(scaler: Scaler) -> Arrays:
    fields = scaler._asdict()
    return _under("learned/", fields.pop("learned")) | _under("scaler/", fields)


def run_of(stored: Stored) -> Run:
    """The inverse of `stored_of`, with placeholders for any custom code."""
    info, table, arrays, _ = stored
    settings, origin = from_json(info["settings"]), dict(info["data"])
    scoring = scoring_of(settings, float(origin.pop("usual_life")), float(origin.pop("longest")))
    described = {name: origin.pop(name) for name in Source._fields if name != "origin"}
    units = Units(
        validation=info["val_units"],
        of_case=np.indices(arrays["val_rul"].shape)[0],
        lives=Lives(**_within("lives/", arrays)),
        test=info["test_units"],
        **{name: arrays[f"val_{name}"] for name in _OF_UNITS},
    )
    return Run(
        table=table,
        members=Predictions(arrays["val_predictions"], arrays["test_members"]),
        unclipped=arrays["val_unclipped"],
        truth=Truth(arrays["val_rul"], arrays["test_rul"], arrays.get("val_weights")),
        units=units,
        scoring=scoring,
        data=Source(**described, origin=origin),
        constants=info["constants"],
        static_parameters=static_in(settings.grid),
        settings=settings,
        variants=tuple(_variant(stored, n, scoring) for n in range(len(info["variants"]))),
        effort=Effort(*(info[name] for name in Effort._fields)),
        platform=Platform(info["versions"], info["device"]),
    )


def _variant(stored: Stored, number: int, scoring: Scoring) -> Variant:
    info = stored.info["variants"][number]
    arrays, weights = (_within(prefix_of(number), flat) for flat in (stored.arrays, stored.weights))
    shape, ranges = tuple(info["feature_shape"]), _within("envelope/", weights)
    trained = [name for name in stored.table.method.unique() if f"{name}/steps" in arrays]
    return Variant(
        design=Design.of(from_json(info["settings"]), scoring, info["steps"], len(shape)),
        stages={name: _stage(name, arrays, weights) for name in trained},
        scalers=[_scaler(weights, fold) for fold in range(len(weights.get("scaler/mean", ())))],
        envelope=_envelope(ranges) if ranges else None,
        feature_shape=shape,
        columns=tuple(stored.info["data"]["columns"]),
    )


def _envelope(arrays: Arrays) -> Envelope:
    return Envelope(_scaler(arrays, ...), *(arrays[name] for name in Envelope._fields[1:]))


def _scaler(weights: Arrays, fold: Any) -> Scaler:
    def of_fold(prefix: str) -> dict[str, Any]:
        return {name: values[fold] for name, values in _within(prefix, weights).items()}

    return Scaler(**of_fold("scaler/"), learned=of_fold("learned/"))


def _stage(name: str, arrays: Arrays, weights: Arrays) -> Stage:
    curves = _within(f"{name}/", arrays)
    steps = curves.pop("steps")
    normals = Normals(*(arrays[key] for key in _NORMALS)) if name == "distribution" else None
    members, trunks = (_within(prefix, weights) for prefix in (f"{name}/", f"{name}-trunks/"))
    return Stage(members, Trace(**curves), steps, normals, trunks)


def _under(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    return {prefix + name: values for name, values in arrays.items()}


def _within(prefix: str, arrays: Arrays) -> dict[str, Any]:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
