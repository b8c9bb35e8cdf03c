"""Decide how many members go into one vmapped call, and which device runs each call."""

import math
import os
from typing import Any, NamedTuple

import jax
import psutil

from rul_jax.errors import require
from rul_jax.training import Recipe, Rows
from rul_jax.training.fit import initialise

MAX_MEMBERS = 1_000_000

_CPU_CACHE = 6 * 2**20  # activations per call beyond which wider calls ran no faster
_CPU_WIDEST = 16
_DEEP = 4096  # bytes of activations per row from which one member fills a core's cache by itself


class Plan(NamedTuple):
    """The shape of a chunk: grid points by seeds, all of one fold."""

    points: int
    seeds: int


def workers() -> list[Any]:
    """One device per worker thread: every accelerator of this host, or the CPU once per core."""
    devices = jax.local_devices()
    if devices[0].platform != "cpu":
        return devices
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return [devices[i % len(devices)] for i in range(max(cores or 1, len(devices)))]


def size_of(tree: Any) -> int:
    """Bytes in a pytree of arrays or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def footprint(recipe: Recipe, data: Rows) -> tuple[int, int]:
    """Bytes of one member's weights, and of the activations that it keeps for a backward pass."""

    def trace(data: Rows) -> tuple:
        inputs = data.inputs(jax.numpy.zeros(recipe.batch, int), recipe.window)
        weights = initialise(recipe, key := jax.random.key(0), inputs)
        _, backward = jax.vjp(
            lambda params: recipe.backbone.apply(params, weights.state, inputs, key)[0],
            weights.params["backbone"],
        )
        return weights, backward, inputs

    weights, kept, inputs = map(size_of, jax.eval_shape(trace, data))
    return weights, max(kept - inputs - weights, 1)  # members share their inputs


def choose_plan(
    shape: tuple[int, int, int], sizes: tuple[int, int], batch: int, device: Any, threads: int
) -> Plan:
    """Plan ``shape = (points, folds, seeds)`` members of the given `footprint`."""
    (points, _, seeds), (weights, activations) = shape, sizes
    if device.platform == "cpu":
        # Small models gain from sharing their first product and each operation's overhead.
        deep = activations > _DEEP * batch
        width, seeds = 1 if deep else min(max(_CPU_CACHE // activations, 2), _CPU_WIDEST), 1
    else:
        memory = (device.memory_stats() or {}).get("bytes_limit", 2**33)
        width = memory // 2 // (3 * activations + 6 * weights)
    return even_plan(points, seeds, min(width, math.ceil(math.prod(shape) / threads)))


def even_plan(points: int, seeds: int, width: int) -> Plan:
    """Chunks of at most ``width`` members, with as little padding as their number allows.

    >>> even_plan(points=65, seeds=1, width=16)
    Plan(points=13, seeds=1)
    """

    def even(count: int, most: int) -> int:
        return math.ceil(count / math.ceil(count / max(most, 1)))

    return Plan(even(points, width), even(seeds, width // points))


def require_fit(members: int, each: int, working: int) -> None:
    """Refuse a sweep whose results, held twice while they are joined, would not fit in memory."""
    needed, memory = 2 * members * each + working, psutil.virtual_memory().total
    require(
        members <= MAX_MEMBERS and needed <= 0.8 * memory,
        f"{members:,} members need {needed / 2**30:,.1f} GiB, but this machine has "
        f"{memory / 2**30:.1f} GiB and the limit is {MAX_MEMBERS:,} members; "
        "use a smaller grid, model or batch, or fewer seeds",
    )
