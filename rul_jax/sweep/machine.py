"""What this process may use: its devices, its cores and its memory."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil

_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def workers() -> list[Any]:
    """One device per worker thread: every accelerator of this host, or the CPU once per core."""
    devices = jax.local_devices()
    if devices[0].platform != "cpu":
        return devices
    return [devices[i % len(devices)] for i in range(max(cores(), len(devices)))]


def cores() -> int:
    """The cores that this process may run on, within any quota of its container or job."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [text.split() for text in _limits("", "cpu.max")]
    quotas += map(
        list,
        zip(_limits("cpu", "cpu.cfs_quota_us"), _limits("cpu", "cpu.cfs_period_us"), strict=False),
    )
    shares = [int(time) / int(period) for time, period in quotas if time.isdecimal()]
    return math.ceil(min([count or 1, *shares]))


def memory() -> int:
    """Bytes of memory, within any limit of this process's container or job."""
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *map(int, filter(str.isdecimal, limits))])


def memory_in_use() -> int:
    """Bytes that this process holds now."""
    return psutil.Process().memory_info().rss


def _limits(controller: str, name: str) -> Iterator[str]:
    """A limit of this process's control group, and of each above it. Version 2 names none."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            files = (_GROUPS / controller / folder / name for folder in (own, *own.parents))
            yield from (file.read_text().strip() for file in files if file.exists())
