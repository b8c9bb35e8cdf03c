"""Bring the contents of an older run folder up to today's format, in memory."""

import numpy as np

from rul_jax.run.stored import Stored
from rul_jax.survival import Lives


def _from_1(old: Stored) -> Stored:
    """Format 1 had one protocol and one pair of axes, and kept only the ensemble's test answers."""
    settings, data = old.info["settings"], old.info["data"]
    protocol = {"method": "train", "clip_gradients": None if settings["optimizer"] else 1.0}
    settings = settings | {"protocol": protocol, "metrics": {}, "axes": ["rmse", "score"]}

    folds, _, channels = old.weights["scaler/projection"].shape
    features = 5 * channels + 1 if settings["features"] == "history" else channels
    cap = settings["cap"]
    data = data | {"feature_shape": [features], "usual_life": cap, "longest": cap}

    arrays = old.arrays | {"test_members": old.arrays["test_predictions"][:, None, None]}
    steps = old.info["steps"]
    for stage in ("train", "distribution"):
        if f"{stage}/loss" in arrays:
            arrays[f"{stage}/steps"] = np.arange(0, steps, -(-steps // 30))
    weights = old.weights | {"scaler/output": np.zeros((folds, 2, 0))}
    return Stored(old.info | {"settings": settings, "data": data}, old.table, arrays, weights)


def _from_2(old: Stored) -> Stored:
    """Format 2 kept a table's ``layout``, with fewer roles, and validated failed units alone."""
    data = dict(old.info["data"])
    if layout := data.pop("layout", None):
        columns = layout["columns"]
        same = ("rul", "failed", "running", "fails_when", "date_format")
        data["roles"] = {name: columns[name] for name in same} | {
            "unit": [columns["unit"]],
            "time": [columns["time"]],
            "sensors": layout["sensors"],
            "dated": layout["dated"],
            "left_out": dict.fromkeys(columns["ignore"], "as asked"),
        }
    settings = old.info["settings"]
    settings = settings | {"protocol": settings["protocol"] | {"validation": "end"}}
    life = old.arrays["val_life"]
    lives = Lives(
        entry=0 * life, exit=life, failed=np.ones(len(life), bool), weight=np.ones(len(life))
    )
    arrays = {f"lives/{name}": values for name, values in lives._asdict().items()}
    arrays["val_ages"] = (life[:, None] - old.arrays["val_rul"]).astype(np.float32)
    info = old.info | {"data": data, "settings": settings}
    return old._replace(info=info, arrays=old.arrays | arrays)


MIGRATIONS = {1: _from_1, 2: _from_2}
"""From each older format to the next."""
