"""Members that an earlier sweep trained, which a larger one takes over."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, PyTree

from rul_jax.sweep.plan import Block, Shape, cut_blocks


def named_leaves(tree: Any) -> dict[str, np.ndarray]:
    """A pytree's leaves, by their stored names, such as ``params/heads/0/bias``."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


class WarmStart(NamedTuple):
    """The members of one task that are trained already."""

    points: pd.DataFrame
    """Its distinct rows stand along the first axis of the ``leaves``."""
    seeds: int
    leaves: Mapping[str, np.ndarray]
    """``[point, fold, seed]``, by `named_leaves`. Predictions are not among them."""

    def find(self, points: pd.DataFrame) -> Int[np.ndarray, " points"]:
        """Where each of the points stands among the earlier ones; -1 for a new one."""
        own = self.points.reindex(columns=points.columns).drop_duplicates()
        numbered = own.assign(place=np.arange(len(own)))
        return points.merge(numbered, how="left").place.fillna(-1).to_numpy(int)

    def fill(self, results: PyTree, places: Int[np.ndarray, " points"]) -> None:
        """Copy what is known into the arrays of a task's results."""
        is_known = places >= 0
        sources = places[is_known]
        for name, values in named_leaves(results).items():
            if name in self.leaves:
                known = self.leaves[name][sources]
                values[is_known, :, : self.seeds] = known


def missing_blocks(
    group: Int[np.ndarray, " points"],
    whole: Shape,
    plan: Shape,
    is_known: Bool[np.ndarray, " points"],
    known_seeds: int,
) -> list[Block]:
    """`cut_blocks` for the new points at every seed, and the known ones at the new seeds."""

    def cut(points: np.ndarray, first_seed: int) -> list[Block]:
        if not points.size or first_seed == whole.seeds:
            return []
        groups, own = np.unique(group[points], return_inverse=True)
        part = whole._replace(groups=len(groups), seeds=whole.seeds - first_seed)
        return [
            Block(groups[block.groups], points[block.points], block.folds, block.seeds + first_seed)
            for block in cut_blocks(own, part, plan)
        ]

    return cut(np.flatnonzero(~is_known), 0) + cut(np.flatnonzero(is_known), known_seeds)
