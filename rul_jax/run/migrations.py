"""Bring the contents of a released format up to today's, in memory.

These steps spell out what the old formats held, so that no later change elsewhere can move them.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from rul_jax.errors import require
from rul_jax.run.stored import Arrays, Stored, prefix_of


def _from_1(old: Stored) -> Stored:
    """Format 1 had one protocol, validated only failed units, and kept no single test members."""
    settings, arrays, steps = old.info["settings"], dict(old.arrays), old.info["steps"]
    cap, rul, life = settings["cap"], arrays["val_rul"], arrays["val_life"]
    clip = None if settings["optimizer"] else 1.0
    protocol = {"method": "train", "clip_gradients": clip, "validation": "end"}
    settings = settings | {"protocol": protocol, "metrics": {}, "axes": ["rmse", "score"]}
    if settings["max_late"] is not None:  # so that it picks the row that it did
        settings["max_late"] = min(settings["max_late"] / float(np.mean(rul < cap)), 1.0)

    folds, _, channels = old.weights["scaler/projection"].shape
    features = 5 * channels + 1 if settings["features"] == "history" else channels
    data = old.info["data"] | {"feature_shape": [features], "usual_life": cap, "longest": cap}
    if layout := data.pop("layout", None):
        data |= _roles_and_flags(layout)

    arrays |= {
        "test_members": arrays["test_predictions"][:, None, None],
        "val_ages": (life[:, None] - rul).astype(np.float32),
        "val_machine": np.arange(len(life)),
        "lives/entry": 0 * life,
        "lives/exit": life,
        "lives/failed": np.ones(len(life), bool),
        "lives/weight": np.ones(len(life)),
    }
    for stage in ("train", "distribution"):
        if f"{stage}/loss" in arrays:
            arrays[f"{stage}/steps"] = np.arange(0, steps, -(-steps // 30))
    table = old.table.assign(
        val_late=_late(arrays["val_predictions"], rul, cap),
        test_late=_late(arrays["test_predictions"], arrays["test_rul"], cap),
    )
    weights = old.weights | {"scaler/output": np.zeros((folds, 2, 0))}
    info = old.info | {"format": 4, "settings": settings, "data": data}
    return Stored(info, table, arrays, weights)


def _roles_and_flags(layout: dict[str, Any]) -> dict[str, Any]:
    columns = layout["columns"]
    same = ("rul", "failed", "running", "fails_when", "date_format")
    given = {name: columns[name] for name in same} | {x: [columns[x]] for x in ("unit", "time")}
    left_out = dict.fromkeys(columns["ignore"], "as asked")
    roles = given | {"sensors": layout["sensors"], "dated": layout["dated"], "left_out": left_out}
    flags = given | {"ignore": list(left_out)}
    return {"roles": roles, "flags": {name: value for name, value in flags.items() if value}}


def _late(predictions: np.ndarray, rul: np.ndarray, cap: float) -> list[float]:
    """The share late among the labels below the cap, where format 1 counted all labels."""
    if not rul.size:
        return [np.nan] * len(predictions)
    below_cap = rul < cap
    return [np.mean((row > rul) * below_cap) / (below_cap.mean() or 1) for row in predictions]


def _from_4(old: Stored) -> Stored:
    """Format 4 had no roles, one envelope for all variants, and a hidden weight decay for trees."""
    info, data = old.info, dict(old.info["data"])
    lone = {name: info[name] for name in ("settings", "steps", "mse_row")}
    variants = info.get("variants") or [lone | {"feature_shape": data["feature_shape"]}]
    variants = [variant | {"settings": _settings(variant["settings"])} for variant in variants]
    del data["feature_shape"]
    data["threshold"] = _threshold(data.get("roles", {}))
    data["test_reordered"] = "roles" in data  # which is not known, and may be so for any table

    table = old.table.assign(status=old.table.status.replace("frozen", "stalled"))
    table["role"] = _roles(table, [variant["mse_row"] for variant in variants])
    constants = list(info["constants"])
    weights = {
        name.replace("fitted/frozen", "fitted/stalled"): x for name, x in old.weights.items()
    }
    with_trees = [
        f"{prefix_of(number)}learned/uses_trees" in weights and not variant["settings"]["optimizer"]
        for number, variant in enumerate(variants)
    ]
    if any(with_trees):
        applies = np.array(with_trees)[table.get("variant", 0 * table.member)]
        decay = (20 * table.weight_decay).round(12).where(applies)
        table.insert(list(table).index("weight_decay") + 1, "tree_weight_decay", decay)
        constants.insert(constants.index("weight_decay") + 1, "tree_weight_decay")
    for number in range(len(variants)):
        weights |= {prefix_of(number) + name: x for name, x in _envelope(old.weights).items()}
    changed = {"settings": _settings(info["settings"]), "data": data, "constants": constants}
    return Stored(info | changed | {"format": 5, "variants": variants}, table, old.arrays, weights)


def _settings(old: dict[str, Any]) -> dict[str, Any]:
    """A window that was ignored is left out, and a feature set keeps the defaults that it had."""

    def kept(features: Any) -> Any:
        if isinstance(features, list):
            return [*map(kept, features)]
        return features | {"keeps_defaults": True} if isinstance(features, dict) else features

    def with_kept(named: dict) -> dict:
        return named | ({"features": kept(named["features"])} if "features" in named else {})

    grid = old["grid"] or {}
    grid = [*map(with_kept, grid)] if isinstance(grid, list) else with_kept(grid)
    is_flat = old["model"] not in ("cnn", "lstm", "gru", "attention")
    is_ignored = is_flat and old["features"] in ("history", "trees", "auto", "none")
    is_ignored &= "model" not in (grid if isinstance(grid, dict) else set().union(*grid))
    window = None if is_ignored or old["window"] == 30 else old["window"]
    return with_kept(old) | {"grid": grid, "window": window}


def _roles(table: pd.DataFrame, mse_rows: list[Any]) -> np.ndarray:
    for row in mse_rows:
        is_mse = type(row) is int and row in table.index[table.loss == "mse"]
        require(is_mse, f"its mse_row, {row!r}, is not a row of an MSE model")
    kinds = {
        "rule": table.member < 0,
        "shift": table.method == "shift",
        "mse": table.index.isin(mse_rows),
    }
    return np.select(list(kinds.values()), list(kinds), "model")


def _threshold(roles: dict[str, Any]) -> tuple[str, float, bool] | None:
    """The sensor that ``fails_when`` names, whatever its case and unit; the limit; and its side."""
    rule = re.fullmatch(r"\s*(.+?)\s*([<>])=?(.+)", roles.get("fails_when") or "")
    if rule is None:
        return None

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.casefold()) or name

    for sensor in roles["sensors"]:
        if letters(rule[1]) in (letters(sensor), letters(re.sub(r"\(.*?\)|\[.*?\]", "", sensor))):
            return sensor, float(rule[3]), rule[2] == ">"
    return None


def _envelope(weights: Arrays) -> Arrays:
    """The one envelope, with the scaler that it was measured under."""
    scaler = {f"envelope/{k}": x[0] for k, x in weights.items() if k.startswith("scaler/")}
    return scaler | {name: x for name, x in weights.items() if name.startswith("envelope/")}


def _from_5(old: Stored) -> Stored:
    """Up to format 5, ``branch`` always fine-tuned, and only clipped predictions were kept."""

    def tuned(holder: dict[str, Any]) -> dict[str, Any]:
        protocol = holder["settings"]["protocol"] | {"fine_tune": "branch/steps" in old.arrays}
        return holder | {"settings": holder["settings"] | {"protocol": protocol}}

    variants = [*map(tuned, old.info["variants"])]
    arrays = old.arrays | {"val_unclipped": _unclipped(old.table, old.arrays["val_predictions"])}
    return old._replace(info=tuned(old.info) | {"format": 6, "variants": variants}, arrays=arrays)


def _unclipped(table: pd.DataFrame, predictions: np.ndarray) -> np.ndarray:
    """Each MSE model's predictions, as far beyond the clip as its outermost shifts show them."""
    found, variant = [], table.get("variant", 0 * table.member)
    for row in table.index[table.role == "mse"]:
        values = predictions[row]
        shifts = table["shift"][(table.role == "shift") & (variant == variant[row])]
        if len(shifts) and values.size:
            outermost = shifts.idxmin(), shifts.idxmax()
            high, low = (predictions[x] - float(shifts[x]) for x in outermost)
            is_high, is_low = values == values.max(), values == 0
            values = np.select([is_high, is_low], [high.clip(min=values), low.clip(max=0)], values)
        found.append(values)
    return np.stack(found)


MIGRATIONS = {1: _from_1, 4: _from_4, 5: _from_5}
"""From each earlier format to the next."""
