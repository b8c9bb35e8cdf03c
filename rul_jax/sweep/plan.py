"""Cut a sweep's members into blocks, each of which is one vmapped call."""

import itertools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from rul_jax.errors import require
from rul_jax.sweep import machine
from rul_jax.training import Recipe, Rows, initialise
from rul_jax.training.network import embed

MAX_MEMBERS = 1_000_000

_CPU_CACHE = 6 * 2**20  # activations per call beyond which wider calls ran no faster
_CPU_WIDEST = 16
_DEEP = 4096  # bytes of activations per row from which one member fills a core's cache by itself


class Shape(NamedTuple):
    """Members along each axis. The points of one group start from the same trunk."""

    groups: int
    points: int
    folds: int
    seeds: int


class Block(NamedTuple):
    """The members of one call. An axis repeats its last entry, so all blocks have one shape."""

    groups: Int[np.ndarray, " groups"]
    points: Int[np.ndarray, "groups points"]
    folds: Int[np.ndarray, " folds"]
    seeds: Int[np.ndarray, " seeds"]

    @property
    def places(self) -> tuple[np.ndarray, ...]:
        """Where its results go in arrays that start ``[point, fold, seed]``."""
        return self.points[:, :, None, None], self.folds[:, None], self.seeds


class Footprint(NamedTuple):
    """Sizes in bytes."""

    weights: int
    activations: int
    """What one member keeps for a backward pass."""
    data: int
    """One fold's rows."""

    @property
    def training(self) -> int:
        """What one member takes while it trains, with its gradients and its optimiser's state."""
        return 3 * self.activations + 6 * self.weights


def size_of(tree: Any) -> int:
    """Bytes in a pytree of arrays or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def footprint(recipe: Recipe, data: Rows) -> Footprint:
    """Measure one member, without running it."""

    def trace(data: Rows) -> tuple:
        key = jax.random.key(0)
        inputs = data.inputs(jax.numpy.zeros(recipe.batch, int), recipe.window)
        weights = initialise(recipe, key, inputs)

        def features(params: Any) -> jax.Array:
            return embed(recipe, weights._replace(params=params), inputs, key)[0]

        _, backward = jax.vjp(features, weights.params)
        return weights, backward, inputs

    weights, kept, inputs = map(size_of, jax.eval_shape(trace, data))
    activations = max(kept - inputs - weights, 1)  # members share their inputs
    return Footprint(weights, activations, size_of(data))


def choose_plan(
    whole: Shape, sizes: Footprint, batch: int, device: Any, threads: int, extra: int = 0
) -> Shape:
    """The shape of a block. A member needs ``extra`` bytes beyond those of a training step."""
    if device.platform == "cpu":
        # Small models gain from sharing their first product and each operation's overhead.
        is_deep = sizes.activations > _DEEP * batch
        width = 1 if is_deep else int(np.clip(_CPU_CACHE // sizes.activations, 2, _CPU_WIDEST))
        most = whole._replace(folds=1, seeds=1)
    else:
        memory = _memory_of(device)
        width = memory // 2 // (sizes.training + extra)
        most = whole if whole.folds * sizes.data < memory // 8 else whole._replace(folds=1)
    return even_plan(most, min(width, math.ceil(math.prod(whole) / threads)))


def light_plan(whole: Shape, scratch: int, device: Any, threads: int) -> Shape:
    """The shape of a block of light members, which need ``scratch`` bytes each.

    It has one of a few sizes, so that a sweep with more points can use the same program.
    """
    if device.platform == "cpu":
        return whole._replace(groups=1, points=8 if whole.points <= 256 else 32)
    fitting = max(_memory_of(device) // 4 // (scratch * whole.folds * whole.seeds), 1)
    points = 256 if whole.points <= 1024 * threads else 1024
    return whole._replace(groups=1, points=min(points, fitting))


def _memory_of(device: Any) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", 2**33)


def even_plan(whole: Shape, width: int) -> Shape:
    """Blocks of at most ``width`` members, with as little padding as their number allows.

    Points come first, since they share their batches.

    >>> even_plan(Shape(groups=1, points=65, folds=5, seeds=3), width=16)
    Shape(groups=1, points=13, folds=1, seeds=1)
    """
    sizes = {}
    for axis in ("points", "groups", "seeds", "folds"):
        count = getattr(whole, axis)
        blocks = math.ceil(count / max(width, 1))
        sizes[axis] = math.ceil(count / blocks)
        width //= count  # once an axis has been split, this leaves the later ones a member each
    return Shape(**sizes)


def cut_blocks(group: Int[np.ndarray, " points"], whole: Shape, plan: Shape) -> list[Block]:
    """Every member's block, fold by fold. ``group`` says which trunk each point starts from."""

    def runs(count: int, size: int) -> list[np.ndarray]:
        return [np.minimum(start + np.arange(size), count - 1) for start in range(0, count, size)]

    by_group = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
    blocks = []
    for folds, groups in itertools.product(
        runs(whole.folds, plan.folds), runs(whole.groups, plan.groups)
    ):
        longest = max(len(by_group[g]) for g in groups)
        for places in runs(longest, plan.points):
            points = np.stack([by_group[g].take(places, mode="clip") for g in groups])
            blocks += [Block(groups, points, folds, s) for s in runs(whole.seeds, plan.seeds)]
    return blocks


def require_fit(members: int, needed: int) -> None:
    """Refuse too many members, or more bytes than would fit in memory."""
    memory = machine.memory()
    require(
        members <= MAX_MEMBERS and needed <= 0.8 * memory,
        f"{members:,} members need {needed / 2**30:,.1f} GiB in all, but this machine has "
        f"{memory / 2**30:.1f} GiB and the limit is {MAX_MEMBERS:,} members; "
        "use a smaller grid, model or batch, or fewer seeds",
    )
