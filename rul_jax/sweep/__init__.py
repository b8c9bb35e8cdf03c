"""Many members: grids, batching over devices, and checkpoints."""

from rul_jax.sweep.engine import Members, train_members
from rul_jax.sweep.problem import Problem

__all__ = ["Members", "Problem", "train_members"]
