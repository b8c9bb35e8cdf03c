"""Arrays out, for other libraries; and arrays in, to be used exactly as they are given."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike

from rul_jax._windows import window_rows
from rul_jax.data.sources import Data, load
from rul_jax.errors import require
from rul_jax.fleet.records import Dataset, Fleet, Samples
from rul_jax.fleet.scaling import Scaler, Scaling, channels
from rul_jax.labels import CAP_NOTE, cap_in, checked_array
from rul_jax.settings import require_count, require_positive


class Windows(NamedTuple):
    """A data set as the arrays that most RUL code takes."""

    X: Float[np.ndarray, "rows window sensors"]
    y: Float[np.ndarray, " rows"]
    units: Shaped[np.ndarray, " rows"]
    X_test: Float[np.ndarray, "test_units window sensors"]
    y_test: Float[np.ndarray, " test_units"]


def windows(
    data: Data = None,
    *,
    window: int = 30,
    sensors: str | Sequence[str] = "standard",
    scale: str | None = "minmax",
    cap: float | None = None,
) -> Windows:
    """Every whole window of the training units that failed, and each test unit's last window.

    The scaler is fitted on the training units. ``cap`` defaults to the data's own, and
    ``math.inf`` leaves the labels uncapped. A unit with too few rows gives one window, which is
    padded with its first row.

    >>> windows(window=20).X_test.shape
    (40, 20, 12)
    """
    require_count("window", window)
    require_positive("cap", cap, infinite=True)
    dataset = load(data)
    fleet, test = dataset.train, dataset.test
    require(isinstance(fleet, Fleet), "these are arrays already; windows are made from a fleet")
    scaler = Scaling(sensors, scale or "none").fit(fleet, np.ones(len(fleet.units), bool))
    cap = cap or dataset.default_cap()

    rows = np.flatnonzero(fleet.has_past(window - 1) & fleet.per_row(~fleet.censored))
    inputs, labels = _windows_at(rows, fleet, scaler, window, cap)
    tested = _windows_at(test.last, test, scaler, window, cap) if test else (inputs[:0], labels[:0])
    return Windows(inputs, labels, fleet.per_row(fleet.units)[rows], *tested)


def _windows_at(
    rows: np.ndarray, fleet: Fleet, scaler: Scaler, window: int, cap: float
) -> tuple[np.ndarray, np.ndarray]:
    members = window_rows(rows, fleet.per_row(fleet.first), window)
    inputs = channels(scaler, fleet).take(members, axis=0)
    return inputs, np.minimum(fleet.rul[rows], cap).astype(np.float32)


def from_arrays(
    X: ArrayLike,
    y: ArrayLike,
    units: ArrayLike,
    *,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    cap: float | None = None,
    name: str = "your arrays",
) -> Dataset:
    """A data set from inputs of any shape, their labels, and the unit that each row belongs to.

    Nothing is scaled or relabelled. Unless a ``cap`` is given, there is one only where the labels
    already stop at it. Every row of ``test = (X_test, y_test)`` is scored.
    """
    inputs, labels = _checked("X", X, "y", y)
    ids = np.asarray(units)
    require(ids.shape == labels.shape, f"units has shape {ids.shape}, but y has {labels.shape}")
    codes, distinct = pd.factorize(ids)
    require(codes.min() >= 0, f"units has no id at row {codes.argmin()}")
    by_unit = np.argsort(codes, kind="stable")
    train = Samples(distinct.astype(str), np.bincount(codes), inputs[by_unit], labels[by_unit])
    if test is None:
        return _dataset(name, train, None, cap)
    require(len(test) == 2, "test must be a pair, (X_test, y_test)")
    inputs, labels = _checked("X_test", test[0], "y_test", test[1])
    return _dataset(name, train, _numbered(np.ones(len(labels), int), inputs, labels), cap)


def from_runs(
    features: Sequence[ArrayLike],
    targets: Sequence[ArrayLike],
    *,
    test: tuple[Sequence[ArrayLike], Sequence[ArrayLike]] | None = None,
    cap: float | None = None,
    name: str = "your runs",
) -> Dataset:
    """`from_arrays` for lists with an array per unit, as the readers of ``rul-datasets`` give."""
    train = _from_lists("", features, targets)
    if test is None:
        return _dataset(name, train, None, cap)
    require(len(test) == 2, "test must be a pair, (features, targets)")
    return _dataset(name, train, _from_lists("test ", *test), cap)


def _from_lists(part: str, features: Sequence[ArrayLike], targets: Sequence[ArrayLike]) -> Samples:
    require(
        len(features) == len(targets) > 0,
        f"there are {len(features)} arrays of {part}features, and {len(targets)} of targets",
    )
    runs = [
        _checked(f"{part}features[{i}]", x, f"{part}targets[{i}]", y)
        for i, (x, y) in enumerate(zip(features, targets, strict=True))
    ]
    inputs, labels = zip(*runs, strict=True)
    shapes = sorted({x.shape[1:] for x in inputs})
    require(len(shapes) == 1, f"the rows of the {part}features differ in shape: {shapes[:3]}")
    lengths = np.array([len(y) for y in labels])
    return _numbered(lengths, np.concatenate(inputs), np.concatenate(labels))


def _numbered(lengths: np.ndarray, inputs: np.ndarray, labels: np.ndarray) -> Samples:
    return Samples(np.arange(1, len(lengths) + 1).astype(str), lengths, inputs, labels)


def _dataset(name: str, train: Samples, test: Samples | None, cap: float | None) -> Dataset:
    require_positive("cap", cap, infinite=True)
    if test is not None:
        shapes = train.inputs.shape[1:], test.inputs.shape[1:]
        mismatch = f"a training row has shape {shapes[0]}, but a test row has {shapes[1]}"
        require(shapes[0] == shapes[1], mismatch)
    found = None if cap else cap_in(train.rul, train.per_row(train.first))
    notes = (CAP_NOTE.format(found),) if found else ()
    return Dataset(name, train, test, cap=cap or found, time_unit="time units", notes=notes)


def _checked(
    x_name: str, x: ArrayLike, y_name: str, y: ArrayLike
) -> tuple[Float[np.ndarray, "rows ..."], Float[np.ndarray, " rows"]]:
    inputs, labels = checked_array(x_name, x), checked_array(y_name, y)
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    require(inputs.ndim >= 2, f"{x_name} needs an axis of rows and then one or more of features")
    require(
        labels.shape == inputs.shape[:1],
        f"{y_name} has shape {labels.shape}, but {x_name} has {len(inputs)} rows",
    )
    require(labels.min() >= 0, f"{y_name} is negative at row {labels.argmin()}; RUL cannot be")
    return inputs, labels
