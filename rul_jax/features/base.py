"""What every feature set has, and the two that add nothing to the scaled readings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from jaxtyping import Bool, Float

from rul_jax.fleet import Fleet, Scaler, Scaling
from rul_jax.fleet.scaling import alike, channels
from rul_jax.settings import REFERENCE_CAP

Units = Bool[np.ndarray, " units"]
Features = Float[np.ndarray, "rows features"]


# A default is told from an equal value of the user's by its identity, and only a default gives way.
_DEFAULT_SCALING, _DEFAULT_TIME_SCALE = Scaling(), float(int(REFERENCE_CAP))


@dataclass(frozen=True, kw_only=True)
class FeatureSet:
    """Turns a fleet's readings into a model's inputs. Override `apply`, and `fit` if need be."""

    scaling: Scaling = _DEFAULT_SCALING
    """Unless it is given, a sweep uses its protocol's."""
    time_scale: float = _DEFAULT_TIME_SCALE
    """The length of time that matters to these units. Unless it is given, a sweep uses its cap."""

    name: ClassVar[str]
    windowed: ClassVar[bool] = False
    """Whether every model sees a window of rows. A sequence model always does."""
    needs_history: ClassVar[bool] = False
    """Whether a prediction needs the unit's rows from its first one on."""
    tree_weight_decay: ClassVar[float | None] = None
    """The default weight decay in folds whose features hold a forest's prediction, if any may."""

    def with_defaults(self, scaling: Scaling, time_scale: float) -> Self:
        """With these values for the fields that were not given."""
        if self.scaling is not _DEFAULT_SCALING:
            scaling = self.scaling
        if self.time_scale is not _DEFAULT_TIME_SCALE:
            time_scale = self.time_scale
        return replace(self, scaling=scaling, time_scale=time_scale)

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

    def has_trees(self, scaler: Scaler) -> bool:
        """Whether a fold's features hold a forest's prediction."""
        return False


class Readings(FeatureSet):
    """No features: a row's own scaled readings."""

    name = "none"


class Window(FeatureSet):
    """The last rows' scaled readings. Windows are not stored: `Rows` gathers them per batch."""

    name = "window"
    windowed = True
