"""Spread a sweep over several processes with `jax.distributed`."""

import os
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils


def join_cluster() -> None:
    """Join the other processes if Slurm, a TPU pod or ``JAX_COORDINATOR_ADDRESS`` names any."""
    env = os.environ
    if "JAX_NUM_PROCESSES" in env:
        count, index = int(env["JAX_NUM_PROCESSES"]), int(env.get("JAX_PROCESS_ID", 0))
        jax.distributed.initialize(num_processes=count, process_id=index)
    elif int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1 or "," in env.get("TPU_WORKER_HOSTNAMES", ""):
        jax.distributed.initialize()


def share(count: int) -> list[int]:
    """This process's jobs out of ``count``."""
    return list(range(jax.process_index(), count, jax.process_count()))


def gather(mine: list[Any], count: int, like: Any) -> Any:
    """Stack the results of every process's `share` in job order. ``like`` has one's shapes."""
    hosts = jax.process_count()
    blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like)
    stacked = jax.tree.map(
        lambda *x: np.stack(x), *mine, *[blank] * (-(-count // hosts) - len(mine))
    )
    if hosts == 1:
        return stacked
    everyone = multihost_utils.process_allgather(stacked)
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:])[:count], everyone)


def agreed(value: Any) -> Any:
    """The first process's value, which also waits for all of them."""
    return value if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(value)
