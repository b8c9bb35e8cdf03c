"""One member's function as a compiled program for a whole block of members."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from rul_jax.training import Constants, Rows


class Fold(NamedTuple):
    """What the members of one fold train on, and the rows that they must predict."""

    rows: Rows
    queries: Int[Array, " queries"]


Member = Callable[[Constants, PRNGKeyArray, Fold, PyTree], PyTree]
"""``(constants, key, fold, start) -> results``, for one member."""


class Arguments(NamedTuple):
    """A block's small inputs, with their leading axes."""

    constants: Constants
    """``[group, point]``"""
    starts: PyTree
    """``[group, fold, seed]``"""
    folds: Int[np.ndarray, " folds"]
    seeds: Int[np.ndarray, " seeds"]
    seed: Int[np.ndarray, ""]


def member_key(seed: Any, fold: Any, replicate: Any) -> PRNGKeyArray:
    """A key that does not depend on the grid point, which is what pairs the members."""
    return functools.reduce(jax.random.fold_in, (fold, replicate), jax.random.key(seed))


def block_program(member: Member, platform: str) -> Any:
    """``(Arguments, Fold stacked over folds) -> results [group, point, fold, seed]``, jitted."""

    def block(given: Arguments, data: Fold) -> PyTree:
        def one_group(constants: Constants, starts: PyTree) -> PyTree:
            return _map(lambda point: one_point(point, starts), constants)

        def one_point(point: Constants, starts: PyTree) -> PyTree:
            return _map(functools.partial(one_fold, point), given.folds, data, starts)

        def one_fold(point: Constants, number: Array, fold: Fold, starts: PyTree) -> PyTree:
            def one_seed(replicate: Array, start: PyTree) -> PyTree:
                return member(point, member_key(given.seed, number, replicate), fold, start)

            return _map(one_seed, given.seeds, starts)

        return _map(one_group, given.constants, given.starts)

    # XLA keeps to 256-bit vectors unless asked; a CPU without wider ones ignores the request.
    options = {"xla_cpu_prefer_vector_width": 512} if platform == "cpu" else None
    return jax.jit(block, compiler_options=options)


def _map(function: Callable, *xs: PyTree) -> PyTree:
    """``vmap``, except over an axis of one, where it would only obscure the matrix products."""
    if len(jax.tree.leaves(xs)[0]) > 1:
        return jax.vmap(function)(*xs)
    lone = function(*jax.tree.map(lambda x: jax.lax.squeeze(x, (0,)), xs))
    return jax.tree.map(lambda y: jax.lax.expand_dims(y, (0,)), lone)
