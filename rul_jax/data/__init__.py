"""Data sets: C-MAPSS, tables, arrays and the simulator; and their folds and scalers."""

from rul_jax.data.arrays import Windows, from_arrays, from_runs, windows
from rul_jax.data.cmapss import load_cmapss
from rul_jax.data.fleet import Dataset, Fleet, Samples
from rul_jax.data.folds import Folds, split_units
from rul_jax.data.scaling import Scaler, Scaling
from rul_jax.data.simulator import simulate
from rul_jax.data.sources import load

__all__ = [
    "Dataset",
    "Fleet",
    "Folds",
    "Samples",
    "Scaler",
    "Scaling",
    "Windows",
    "from_arrays",
    "from_runs",
    "load",
    "load_cmapss",
    "simulate",
    "split_units",
    "windows",
]
