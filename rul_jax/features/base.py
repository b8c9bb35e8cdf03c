"""What every feature set has, and the two that add nothing to the scaled readings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jaxtyping import Bool, Float

from rul_jax.data import Fleet, Scaler, Scaling
from rul_jax.data.fleet import REFERENCE_CAP
from rul_jax.data.scaling import alike, channels

Units = Bool[np.ndarray, " units"]
Features = Float[np.ndarray, "rows features"]


@dataclass(frozen=True, kw_only=True)
class FeatureSet:
    """Turns a fleet's readings into a model's inputs. Override `apply`, and `fit` if need be."""

    scaling: Scaling = Scaling()
    time_scale: float = REFERENCE_CAP
    """The length of time that matters to these units, which is usually the cap on RUL."""

    name: ClassVar[str]
    windowed: ClassVar[bool] = False
    """Whether every model sees a window of rows. A sequence model always does."""
    needs_history: ClassVar[bool] = False
    """Whether a prediction needs the unit's rows from its first one on."""

    def fit(self, fleet: Fleet, folds: Sequence[Units]) -> list[Scaler]:
        """A scaler for each fold, learned from that fold's training units alone."""
        return alike([self.scaling.fit(fleet, units) for units in folds])

    def apply(self, scaler: Scaler, fleet: Fleet) -> Features:
        """Features for every row."""
        return channels(scaler, fleet)

    def apply_in_training(
        self, scaler: Scaler, fleet: Fleet, train: Fleet, units: Units
    ) -> Features:
        """`apply`, to a fleet that starts with ``train``, whose ``units`` the scaler has seen."""
        return self.apply(scaler, fleet)

    def decay(self, scaler: Scaler) -> float:
        """A factor on the weight decay of the members that train on these features."""
        return 1.0


class Readings(FeatureSet):
    """No features: a row's own scaled readings."""

    name = "none"


class Window(FeatureSet):
    """The last rows' scaled readings. Windows are not stored: `Rows` gathers them per batch."""

    name = "window"
    windowed = True
