"""A fleet's records, and how they are split into folds and scaled."""

from rul_jax.fleet.folds import Folds, split_units
from rul_jax.fleet.records import Dataset, Fleet, Samples
from rul_jax.fleet.scaling import Scaler, Scaling

__all__ = ["Dataset", "Fleet", "Folds", "Samples", "Scaler", "Scaling", "split_units"]
