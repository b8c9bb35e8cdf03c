"""What trained members show besides their RUL: whether they are valid, and their health task."""

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from rul_jax import metrics
from rul_jax.sweep import Members, Sweep, as_constants
from rul_jax.training.objectives import HEALTH_STATES, health_state

_ABSURD = 1e4  # a prediction, as a multiple of the labels' size
_FLAT = 1e-4  # a range of predictions, likewise


def status_of(sweep: Sweep, points: pd.DataFrame, members: Members) -> np.ndarray:
    """Per point, the worst status among its members. Test rows play no part in it."""
    watched = members.predictions[0][:, :, :, : len(sweep.problem.watched(0))]
    cap = points.cap.to_numpy(np.float32)[:, None, None]
    size = np.where(np.isfinite(cap), cap, sweep.recipe.head.longest)
    lowest, highest = watched.min(3), watched.max(3)
    spread = np.clip(highest[..., 0], 0, cap) - np.clip(lowest[..., 0], 0, cap)
    flags = {
        "diverged": ~(np.maximum(-lowest, highest).max(-1) < _ABSURD * size),
        "stalled": members.fitted.stalled,
        "constant": spread <= _FLAT * size,
    }
    return np.select([flag.any((1, 2)) for flag in flags.values()], list(flags), "ok")


def health_metrics(sweep: Sweep, points: pd.DataFrame, outputs: list) -> dict[str, np.ndarray]:
    """Columns of the health-state head's accuracy and macro F1; none for a single task."""
    if len(outputs) == 1:
        return {}
    logits, truth = sweep.problem.split(outputs[1]), sweep.problem.truth
    tested = logits.test.mean((1, 2)) if sweep.scoring.ensemble else logits.test
    validated = truth.evenly(logits.validation.argmax(-1)), truth.evenly(truth.validation)
    parts = {"val": validated, "test": (tested.argmax(-1), truth.test)}
    edges = as_constants(sweep.recipe, points).objective
    columns = {}
    for part, (states, rul) in parts.items():
        found = np.full((2, len(points)), np.nan)
        if rul.size:
            found = _classification_metrics(states, rul, edges["degrading"], edges["critical"])
        columns[f"{part}_health_accuracy"] = np.asarray(found[0], float)
        columns[f"{part}_health_f1"] = np.asarray(found[1], float)
    return columns


@jax.jit
def _classification_metrics(
    states: Array, rul: Array, degrading: Array, critical: Array
) -> tuple[Array, Array]:
    def one_point(point: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        states, degrading, critical = point
        true = jax.numpy.broadcast_to(health_state(rul, degrading, critical), states.shape)
        return (states == true).mean(), metrics.macro_f1(states, true, classes=len(HEALTH_STATES))

    return jax.lax.map(one_point, (states, degrading, critical))
