"""A feature set is a value. A row's features depend on it and its unit's earlier rows alone."""

from rul_jax.features.base import FeatureSet, Readings, Window
from rul_jax.features.fitted import Auto, Trees
from rul_jax.features.function import Function
from rul_jax.features.history import History

FEATURES = {kind.name: kind for kind in (Auto, History, Trees, Window, Readings)}
"""The feature sets that a sweep knows by name."""

__all__ = ["FEATURES", "Auto", "FeatureSet", "Function", "History", "Readings", "Trees", "Window"]
