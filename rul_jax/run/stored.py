"""A `Record` as the flat arrays and plain data that its folder holds, and back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from rul_jax.data import Scaler
from rul_jax.data.novelty import Envelope
from rul_jax.methods import Effort, Stage
from rul_jax.methods.base import Normals
from rul_jax.run.design import Extent
from rul_jax.run.own import from_json
from rul_jax.run.record import Platform, Record, Source, Units
from rul_jax.scoring import Predictions, Truth
from rul_jax.survival import Lives
from rul_jax.training import Trace

Arrays = dict[str, np.ndarray]

_NORMALS = ("val_normals", "test_normals", "widening")


class Stored(NamedTuple):
    """The contents of a run folder."""

    info: dict[str, Any]
    """``run.json``"""
    table: pd.DataFrame
    arrays: Arrays
    weights: Arrays


def info_of(record: Record) -> dict[str, Any]:
    """The facts about a run, as ``run.json`` has them."""
    data = record.data._asdict()
    origin, extent = data.pop("origin"), data.pop("extent")
    return {
        "data": data | extent._asdict() | origin,
        **record.platform._asdict(),
        "steps": record.steps,
        **record.effort._asdict(),
        "constants": record.constants,
        "mse_row": record.mse_row,
        "val_units": record.units.validation,
        "test_units": record.units.test,
    }


def arrays_of(record: Record) -> Arrays:
    """Predictions, labels and training curves, as ``arrays.safetensors`` has them."""
    arrays = {
        "val_predictions": record.members.validation,
        "val_rul": record.truth.validation,
        "val_life": record.units.life,
        "val_fold": record.units.fold,
        "val_ages": record.units.ages,
        **_under("lives", record.units.lives._asdict()),
        "test_members": record.members.test,
        "test_predictions": record.test_ensemble,
        "test_rul": record.truth.test,
    }
    if record.truth.weights is not None:
        arrays["val_weights"] = record.truth.weights
    for name, stage in record.stages.items():
        arrays |= _under(name, {**stage.trace._asdict(), "steps": stage.steps})
        if stage.normals:
            arrays |= dict(zip(_NORMALS, stage.normals, strict=True))
    return arrays


def weights_of(record: Record) -> Arrays:
    """Scalers and members' weights, as ``weights.safetensors`` has them."""
    each = [_flat(scaler) for scaler in record.scalers]
    weights = jax.tree.map(lambda *by_fold: np.stack(by_fold), *each) if each else {}
    if record.envelope:
        weights |= _under("envelope", record.envelope._asdict())
    for name, stage in record.stages.items():
        weights |= _under(name, stage.weights)
    return weights


def record_of(stored: Stored) -> Record:
    """The inverse of the functions above."""
    info, table, arrays, weights = stored
    envelope, folds = _within("envelope", weights), len(weights.get("scaler/mean", ()))
    trained = [name for name in table.method.unique() if f"{name}/steps" in arrays]
    return Record(
        settings=from_json(info["settings"]),
        data=_source(info["data"]),
        units=_units(stored),
        truth=Truth(arrays["val_rul"], arrays["test_rul"], arrays.get("val_weights")),
        table=table,
        constants=info["constants"],
        mse_row=info["mse_row"],
        members=Predictions(arrays["val_predictions"], arrays["test_members"]),
        stages={name: _stage(name, stored) for name in trained},
        scalers=[_scaler(weights, fold) for fold in range(folds)],
        envelope=Envelope(**envelope) if envelope else None,
        steps=info["steps"],
        effort=Effort(*(info[name] for name in Effort._fields)),
        platform=Platform(info["versions"], info["device"]),
    )


def _flat(scaler: Scaler) -> Arrays:
    fields = scaler._asdict()
    return _under("learned", fields.pop("learned")) | _under("scaler", fields)


def _scaler(weights: Arrays, fold: int) -> Scaler:
    def own(prefix: str) -> dict[str, Any]:
        return {name: values[fold] for name, values in _within(prefix, weights).items()}

    return Scaler(**own("scaler"), learned=own("learned"))


def _units(stored: Stored) -> Units:
    info, arrays = stored.info, stored.arrays
    return Units(
        validation=info["val_units"],
        life=arrays["val_life"],
        fold=arrays["val_fold"],
        test=info["test_units"],
        lives=Lives(**_within("lives", arrays)),
        ages=arrays["val_ages"],
    )


def _source(data: Mapping[str, Any]) -> Source:
    rest = dict(data)
    extent = Extent(*(float(rest.pop(name)) for name in Extent._fields))
    plain = {name: rest.pop(name) for name in Source._fields if name not in ("extent", "origin")}
    return Source(**plain, extent=extent, origin=rest)


def _stage(name: str, stored: Stored) -> Stage:
    curves = _within(name, stored.arrays)
    steps = curves.pop("steps")
    normals = None
    if name == "distribution":
        normals = Normals(*(stored.arrays[key] for key in _NORMALS))
    return Stage(_within(name, stored.weights), Trace(**curves), steps, normals)


def _under(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    return {f"{prefix}/{name}": values for name, values in arrays.items()}


def _within(prefix: str, arrays: Arrays) -> dict[str, Any]:
    start = f"{prefix}/"
    return {name.removeprefix(start): arrays[name] for name in arrays if name.startswith(start)}
