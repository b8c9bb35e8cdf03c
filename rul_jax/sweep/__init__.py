"""Many members: grid points, batching over devices and hosts, and checkpoints."""

from rul_jax.sweep.engine import Sweep
from rul_jax.sweep.hosts import join_cluster
from rul_jax.sweep.machine import workers
from rul_jax.sweep.members import Members, from_scratch, train_members
from rul_jax.sweep.points import as_constants, grid_points
from rul_jax.sweep.problem import Problem
from rul_jax.sweep.program import Fold, member_key
from rul_jax.sweep.warm_start import WarmStart
from rul_jax.sweep.work import Chunk, Task

__all__ = [
    "Chunk",
    "Fold",
    "Members",
    "Problem",
    "Sweep",
    "Task",
    "WarmStart",
    "as_constants",
    "from_scratch",
    "grid_points",
    "join_cluster",
    "member_key",
    "train_members",
    "workers",
]
