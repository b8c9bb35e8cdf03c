"""The three ways to a frontier. Each turns members' answers into rows of predictions."""

import functools
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from rul_jax import analysis, losses
from rul_jax.settings import Settings
from rul_jax.study.scoring import unit_figures
from rul_jax.sweep.grid import as_constants, losses_of
from rul_jax.training.constants import call
from rul_jax.training.heads import BINS

_FLOORS = np.array([0, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2], np.float32)


class Route(NamedTuple):
    """Rows of a run's table, with their predictions."""

    rows: pd.DataFrame
    validation: Float[np.ndarray, "rows seeds units cuts"]
    test: Float[np.ndarray, "rows units"]


def ensemble(raw: Float[np.ndarray, "rows folds seeds units"], cap: np.ndarray) -> np.ndarray:
    """Clip each member's prediction to its row's cap, and average over folds and seeds."""
    return _clip(raw, cap).mean((1, 2))


def _clip(raw: np.ndarray, cap: np.ndarray) -> np.ndarray:
    return np.clip(raw, 0, np.asarray(cap, np.float32)[:, None, None, None])


def trained(rows: pd.DataFrame, validation: np.ndarray, test: np.ndarray) -> Route:
    """A model per row."""
    return Route(rows, _clip(validation, rows.cap), ensemble(test, rows.cap))


def shifted(
    row: pd.DataFrame, validation: np.ndarray, test: np.ndarray, given: list | None
) -> Route:
    """One model moved by constants, which by default are densest near zero."""
    steps = np.linspace(-1, 1, 41)
    shifts = np.array(given or steps * np.abs(steps) * row.cap.item() / 4)
    rows = row.loc[row.index.repeat(len(shifts))].assign(method="shift", shift=shifts)
    moves = shifts.astype(np.float32)[:, None, None, None]
    return trained(rows, validation + moves, test + moves)


def decode_points(
    settings: Settings, points: pd.DataFrame, probabilities: np.ndarray, floor: np.ndarray
) -> np.ndarray:
    """``[point, ...]`` predictions from one member's ``[..., bin]`` probabilities."""
    bins, result = BINS * np.float32(points.cap.iloc[0]), []
    flat = np.asarray(analysis.trim_tails(probabilities, floor)).reshape(-1, len(bins))
    for name, loss in losses_of(settings).items():
        if len(own := points[points.loss == name]):
            constants = as_constants(own[[*own.select_dtypes("number")]], [])
            result.append(analysis.decode(flat, _tables(loss, constants, bins), bins))
    return np.concatenate(result).reshape(len(points), *probabilities.shape[:-1])


@functools.partial(jax.jit, static_argnums=0)
def _tables(loss: object, constants: dict, bins: jax.Array) -> jax.Array:
    def table(constants: dict) -> jax.Array:
        return analysis.loss_table(functools.partial(call, loss, constants=constants), bins)

    return jax.vmap(table)(constants)


def calibrate_tails(
    settings: Settings, probabilities: np.ndarray, targets: np.ndarray, fold: np.ndarray, cap: float
) -> np.ndarray:
    """The `analysis.trim_tails` floor with the best validation score: per fold, then for test.

    A fold's floor is chosen on the other folds' units, so validation stays unbiased.
    """
    scales: dict = {"early_scale": settings.early_scale, "late_scale": settings.late_scale}
    bins = BINS * np.float32(cap)
    table = _tables(
        losses.nasa,
        {k: np.float32([v]) for k, v in scales.items()} | {"linear_beyond": np.float32([np.inf])},
        bins,
    )
    flat = probabilities.reshape(-1, len(bins))
    decoded = [analysis.decode(analysis.trim_tails(flat, f), table, bins) for f in _FLOORS]
    predictions = np.clip(np.reshape(decoded, (-1, *probabilities.shape[:-1])), 0, cap)
    score = unit_figures(predictions, targets, **scales)["score"].mean(1)
    return _FLOORS[[score[:, fold != k].sum(1).argmin() for k in (*range(settings.folds), -1)]]


def decoded(settings: Settings, points: pd.DataFrame, arrays: dict[str, np.ndarray]) -> list[Route]:
    """Each distribution member, decoded for the ``points`` that name it as their ``member``."""
    routes = []
    for member, own in points.groupby("member"):
        floors = arrays["tail_floors"][member]
        val_floor = floors[arrays["val_fold"], None, None]
        validation = decode_points(settings, own, arrays["val_probabilities"][member], val_floor)
        test = decode_points(settings, own, arrays["test_probabilities"][member], floors[-1])
        routes.append(trained(own.assign(method="distribution"), validation, test))
    return routes
