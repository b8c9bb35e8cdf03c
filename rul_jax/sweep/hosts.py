"""Spread a sweep over several processes with `jax.distributed`.

Processes hand each other bytes through the cluster's key-value store. A collective would tie them
to one deadline and to equal numbers of devices.
"""

import contextlib
import importlib.util
import os
import re
import signal
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax

from rul_jax.errors import require

_START_SECONDS = 3600
_WEEK_SECONDS = 7 * 24 * 3600
_POLL_MILLISECONDS = 1000  # Ctrl-C is seen only between waits
_PIECE_BYTES = 2**26  # far under the limit of one message


def join_cluster() -> None:
    """Join the other processes if Slurm, a TPU pod or ``JAX_NUM_PROCESSES`` says there are any."""
    arguments = cluster_arguments(os.environ)
    may_be_a_pod = importlib.util.find_spec("libtpu") is not None
    if arguments is None and not may_be_a_pod:
        return
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        jax.distributed.initialize(**arguments or {}, initialization_timeout=_START_SECONDS)
    except ValueError:
        if arguments is None:  # JAX has looked for a pod, and found none
            return
        raise
    signal.signal(signal.SIGTERM, on_terminate)  # JAX's preemption service would swallow it
    jax.devices()  # backends wait only briefly for each other, so start them all now


def cluster_arguments(env: Mapping[str, str]) -> dict[str, Any] | None:
    """What `jax.distributed.initialize` cannot find out alone; ``None`` with no sign of others."""
    arguments: dict[str, Any] = {}
    if "SLURM_LOCALID" in env and "JAX_LOCAL_DEVICE_IDS" not in env:
        arguments["local_device_ids"] = _slurm_devices(env)
    if "JAX_NUM_PROCESSES" in env:
        arguments["num_processes"] = int(env["JAX_NUM_PROCESSES"])
        return arguments | {"process_id": int(env.get("JAX_PROCESS_ID", 0))}
    return arguments if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1 else None


def _slurm_devices(env: Mapping[str, str]) -> list[int]:
    """This task's share of the GPUs that it sees; none stands for all.

    Left alone, JAX takes just the one whose number is the task's own.
    """
    visible = env.get("CUDA_VISIBLE_DEVICES") or env.get("ROCR_VISIBLE_DEVICES")
    bindings = env.get("SLURM_TRES_PER_TASK", "") + env.get("SLURM_TRES_BIND", "")
    is_bound = "SLURM_GPUS_PER_TASK" in env or "gpu" in bindings
    if not visible or is_bound:
        return []
    per_node = [
        int(tasks)
        for tasks, nodes in re.findall(
            r"(\d+)(?:\(x(\d+)\))?", env.get("SLURM_STEP_TASKS_PER_NODE", "1")
        )
        for _ in range(int(nodes or 1))
    ]
    tasks = per_node[min(int(env.get("SLURM_NODEID", 0)), len(per_node) - 1)]
    devices = len(visible.split(","))
    return list(range(int(env["SLURM_LOCALID"]) % devices, devices, tasks))


def is_first() -> bool:
    """Whether this is the process that writes and prints."""
    return jax.process_index() == 0


def is_mine(job: int) -> bool:
    """Whether a job is this process's to do."""
    return job % jax.process_count() == jax.process_index()


def _store() -> Any:
    from jax._src.distributed import global_state  # JAX's public interface has only collectives

    advice = "call rj.sweep.join_cluster() before anything else uses JAX"
    require(jax.distributed.is_initialized(), f"this process is one of several; {advice}")
    return global_state.client


@dataclass
class Exchange:
    """A place where any process leaves bytes under a number, and the others wait for them."""

    name: str
    _sent: list[str] = field(default_factory=list)

    def send(self, number: int, content: bytes) -> None:
        """Leave bytes, in pieces, of which the last is empty."""
        starts = range(0, len(content) + _PIECE_BYTES, _PIECE_BYTES)
        for piece, start in enumerate(starts):
            key = f"rul_jax/{self.name}/{number}-{piece}"
            _store().key_value_set_bytes(key, b"." + content[start : start + _PIECE_BYTES])
            self._sent.append(key)

    def receive(self, number: int) -> bytes:
        """Wait as long as it takes. If the sender dies, the cluster stops every process."""
        pieces: list[bytes] = []
        while not pieces or pieces[-1]:
            key = f"rul_jax/{self.name}/{number}-{len(pieces)}"
            try:
                pieces.append(_store().blocking_key_value_get_bytes(key, _POLL_MILLISECONDS)[1:])
            except jax.errors.JaxRuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise
        return b"".join(pieces)


@contextlib.contextmanager
def exchange(name: str) -> Iterator[Exchange]:
    """An `Exchange` that every process opens, and that is emptied when all are done with it."""
    opened = Exchange(name)
    yield opened
    wait_for_all(f"{name}-read")
    for key in opened._sent:
        _store().key_value_delete(key)
    wait_for_all(f"{name}-emptied")


def wait_for_all(name: str) -> None:
    """Return once every process has come this far."""
    if jax.process_count() > 1:
        _store().wait_at_barrier(f"rul_jax-{name}", 1000 * _WEEK_SECONDS)


def from_first(name: str, content: bytes) -> bytes:
    """The first process's ``content``."""
    if jax.process_count() == 1:
        return content
    with exchange(name) as shared:
        if jax.process_index() == 0:
            shared.send(0, content)
        return shared.receive(0)
