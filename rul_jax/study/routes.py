"""The three ways to a frontier. Each turns members' answers into rows of predictions."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from rul_jax import analysis, metrics
from rul_jax.settings import Settings
from rul_jax.study.scoring import unit_figures
from rul_jax.sweep.grid import as_constants, losses_of
from rul_jax.training.constants import call

_BINS = np.linspace(0, 1, 51, dtype=np.float32)  # as shares of the cap
_WIDENINGS = np.array([0.7, 0.85, 1, 1.2, 1.45, 1.75], np.float32)


class Route(NamedTuple):
    """Rows of a run's table, with their predictions."""

    rows: pd.DataFrame
    validation: Float[np.ndarray, "rows seeds units cuts"]
    test: Float[np.ndarray, "rows units"]


def clip(settings: Settings, rows: pd.DataFrame, raw: np.ndarray) -> np.ndarray:
    """Keep ``[row, ...]`` predictions from 0 to the lower of the training and scoring caps."""
    ceiling = rows.cap.clip(upper=settings.cap).to_numpy(np.float32)
    return np.clip(raw, 0, ceiling[:, None, None, None])


def trained(
    settings: Settings, rows: pd.DataFrame, validation: np.ndarray, test: np.ndarray
) -> Route:
    """A model per row, whose folds and seeds are averaged for the test units."""
    return Route(rows, clip(settings, rows, validation), clip(settings, rows, test).mean((1, 2)))


def shifted(
    settings: Settings, row: pd.DataFrame, validation: np.ndarray, test: np.ndarray
) -> Route:
    """One model moved by constants, which by default are densest near zero."""
    steps, given = np.linspace(-1, 1, 41), (settings.grid or {}).get("shift")
    shifts = np.array(given or steps * np.abs(steps) * row.cap.item() / 4)
    rows = row.loc[row.index.repeat(len(shifts))].assign(method="shift", shift=shifts)
    moves = shifts.astype(np.float32)[:, None, None, None]
    return trained(settings, rows, validation + moves, test + moves)


@functools.partial(jax.jit, static_argnums=0)
def _decode(loss: Callable, constants: dict, mean: Array, spread: Array, cap: Array) -> Array:
    bins = cap * _BINS
    tables = jax.vmap(
        lambda own: analysis.loss_table(functools.partial(call, loss, constants=own), bins)
    )(constants)
    found = analysis.decode(analysis.normal_bins(mean.ravel(), spread.ravel(), bins), tables, bins)
    return found.reshape(len(tables), *mean.shape)


def decode_points(
    settings: Settings, points: pd.DataFrame, normals: np.ndarray, widening: np.ndarray
) -> np.ndarray:
    """``[point, ...]`` predictions from one member's ``[..., (mean, spread)]``."""
    losses, found = losses_of(settings), []
    mean, spread, cap = normals[..., 0], normals[..., 1] * widening, np.float32(points.cap.iloc[0])
    for name, own in points.groupby("loss", sort=False):
        constants = as_constants(own.drop(columns="loss"), [])
        found.append(_decode(losses[str(name)], constants, mean, spread, cap))
    return np.concatenate(found)


def calibrate_tails(
    settings: Settings, normals: np.ndarray, targets: np.ndarray, fold: np.ndarray, cap: float
) -> np.ndarray:
    """The factor on the spread that gives the best validation score: per fold, then for test.

    A fold's factor is chosen on the other folds' units, so validation stays unbiased.
    """
    point = {name: np.array([scale], np.float32) for name, scale in settings.scales.items()}
    mean, spread = np.moveaxis(normals, -1, 0)
    found = [_decode(metrics.nasa_terms, point, mean, spread * w, cap) for w in _WIDENINGS]
    score = unit_figures(np.concatenate(found), targets, **settings.scales)["score"].mean(1)
    return _WIDENINGS[[score[:, fold != k].sum(1).argmin() for k in (*range(settings.folds), -1)]]


def decoded(settings: Settings, points: pd.DataFrame, arrays: dict[str, np.ndarray]) -> list[Route]:
    """Each distribution member, decoded for the ``points`` that name it as their ``member``."""
    routes = []
    for member, own in points.groupby("member"):
        widening = arrays["widening"][member]
        by_unit = widening[arrays["val_fold"], None]
        validation = decode_points(settings, own, arrays["val_normals"][member], by_unit)
        test = decode_points(settings, own, arrays["test_normals"][member], widening[-1])
        routes.append(trained(settings, own.assign(method="distribution"), validation, test))
    return routes
