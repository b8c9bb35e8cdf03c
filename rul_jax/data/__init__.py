"""Where data sets come from: C-MAPSS, tables, arrays and the simulator."""

from rul_jax.data.arrays import Windows, from_arrays, from_runs, windows
from rul_jax.data.cmapss import load_cmapss
from rul_jax.data.simulator import simulate
from rul_jax.data.sources import load
from rul_jax.fleet.folds import Folds, split_units
from rul_jax.fleet.records import Dataset, Fleet, Samples
from rul_jax.fleet.scaling import Scaler, Scaling
from rul_jax.tables import Inspection, Roles, Sheet, find_roles, from_frame, read_table

__all__ = [
    "Dataset",
    "Fleet",
    "Folds",
    "Inspection",
    "Roles",
    "Samples",
    "Scaler",
    "Scaling",
    "Sheet",
    "Windows",
    "find_roles",
    "from_arrays",
    "from_frame",
    "from_runs",
    "load",
    "load_cmapss",
    "read_table",
    "simulate",
    "split_units",
    "windows",
]
