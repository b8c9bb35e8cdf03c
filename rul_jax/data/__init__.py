"""One `Fleet` type: C-MAPSS, tables and the simulator produce it; features and folds use it."""

from rul_jax.data.cmapss import load_cmapss
from rul_jax.data.fleet import Dataset, Fleet
from rul_jax.data.simulator import simulate
from rul_jax.data.sources import load

__all__ = ["Dataset", "Fleet", "load", "load_cmapss", "simulate"]
