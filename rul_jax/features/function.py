"""A custom feature function, and the check that they do not look ahead."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rul_jax.errors import InputError, name_of, require
from rul_jax.features.base import Features, FeatureSet, Units
from rul_jax.fleet import Fleet, Scaler
from rul_jax.fleet.scaling import channels

_UNITS_CHECKED = 200
_UNITS_CHECKED_CLOSELY = 4
_CLOSE_CUTS = 16


@dataclass(frozen=True)
class Function(FeatureSet):
    """``function(readings, age) -> features``, for one unit's rows in time order.

    The readings are the chosen sensors, scaled and with their gaps filled. The features are then
    standardised on the training units, unless the scaler is ``none``.
    """

    function: Callable[[np.ndarray, np.ndarray], Any]

    name = "function"
    needs_history = True

    def fit(self, fleet: Fleet, folds: Sequence[Units]) -> list[Scaler]:
        """Refuse a function that looks ahead, and measure its features on each fold."""
        scalers = super().fit(fleet, folds)
        self._refuse_leakage(scalers[0], fleet)
        if self.scaling.scaler == "none":
            return scalers
        measured = []
        for scaler, units in zip(scalers, folds, strict=True):
            features = self.apply(scaler, fleet)[fleet.per_row(units)]
            mean, std = features.mean(0, float), features.std(0, float)
            measured.append(scaler._replace(output=np.stack([mean, np.where(std > 0, std, 1)])))
        return measured

    def apply(self, scaler: Scaler, fleet: Fleet) -> Features:
        """Call the function on each unit in turn."""
        by_unit = [self._call(*history) for history in _histories(scaler, fleet)]
        widths = {features.shape[1] for features in by_unit}
        require(len(widths) == 1, f"{self._name} gives units different numbers of features")
        features = np.concatenate(by_unit)
        self._refuse_gaps(features, fleet)
        if not scaler.output.size:
            return features
        mean, std = scaler.output
        require(len(mean) in widths, f"{self._name} gave {len(mean)} features in training")
        return ((features - mean) / std).astype(np.float32)

    @property
    def _name(self) -> str:
        return f"the feature function {name_of(self.function)}"

    def _call(self, readings: np.ndarray, age: np.ndarray) -> Features:
        features = np.array(self.function(readings.copy(), age.copy()), np.float32)
        require(
            features.ndim in (1, 2) and len(features) == len(age),
            f"{self._name} must return a row per reading: for {len(age)} it gave {features.shape}",
        )
        return features.reshape(len(age), -1)

    def _refuse_gaps(self, features: Features, fleet: Fleet) -> None:
        gaps = np.argwhere(~np.isfinite(features))
        if len(gaps):
            row, feature = gaps[0]
            unit = np.searchsorted(fleet.last, row)
            raise InputError(
                f"{self._name} gives {features[row, feature]} for feature {feature} at row "
                f"{row - fleet.first[unit]} of unit {fleet.units[unit]}; fill in such values"
            )

    def _refuse_leakage(self, scaler: Scaler, fleet: Fleet) -> None:
        """Cut units short, and see that the rows that remain keep their features."""
        rng = np.random.default_rng(0)
        histories = _histories(scaler, fleet)
        units = rng.permutation(np.flatnonzero(fleet.lengths > 1))[:_UNITS_CHECKED]
        for place, unit in enumerate(units):
            readings, age = histories[unit]
            whole = self._call(readings, age)
            tolerance = 1e-4 * np.abs(np.nan_to_num(whole, posinf=0, neginf=0)).max(0)
            for rows in _cuts(rng, len(age), closely=place < _UNITS_CHECKED_CLOSELY):
                try:
                    part = self._call(readings[:rows], age[:rows])
                except (ValueError, IndexError):  # it cannot work on so few rows
                    continue
                require(part.shape[1] == whole.shape[1], f"{self._name} varies in its width")
                same = np.isclose(part, whole[:rows], 0, tolerance, equal_nan=True).all(0)
                require(
                    same.all(),
                    f"{self._name} looks ahead: feature {same.argmin()} of unit "
                    f"{fleet.units[unit]} changes when the rows after the first {rows} are left "
                    "out; a row's features may use only that row and earlier ones",
                )


def _cuts(rng: np.random.Generator, rows: int, *, closely: bool) -> list[int]:
    """Where to cut a unit: once at random; or many times, and all through its first rows."""
    if not closely:
        return [int(rng.integers(1, rows))]
    doublings = 2 ** np.arange(np.ceil(np.log2(rows)), dtype=int)
    return [*doublings, *rng.integers(1, rows, _CLOSE_CUTS)]


def _histories(scaler: Scaler, fleet: Fleet) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each unit's scaled readings and ages."""
    readings = np.split(channels(scaler, fleet), fleet.first[1:])
    return list(zip(readings, np.split(fleet.age, fleet.first[1:]), strict=True))
