"""One member's function as a compiled program for a whole block of members."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.extend
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from rul_jax.sweep.checkpoint import fingerprint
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


def block_program(member: Member, platform: str, *, is_light: bool = False) -> Any:
    """``(Arguments, Fold stacked over folds) -> results [group, point, fold, seed]``, jitted.

    A CPU takes light members one after another, so that each stays in its cache.
    """
    each = _in_turn if is_light and platform == "cpu" else _at_once

    def block(given: Arguments, data: Fold) -> PyTree:
        def one_group(constants: Constants, starts: PyTree) -> PyTree:
            return each(lambda point: one_point(point, starts), constants)

        def one_point(point: Constants, starts: PyTree) -> PyTree:
            return each(functools.partial(one_fold, point), given.folds, data, starts)

        def one_fold(point: Constants, number: Array, fold: Fold, starts: PyTree) -> PyTree:
            def one_seed(replicate: Array, start: PyTree) -> PyTree:
                return member(point, member_key(given.seed, number, replicate), fold, start)

            return each(one_seed, given.seeds, starts)

        return each(one_group, given.constants, given.starts)

    # XLA keeps to 256-bit vectors unless asked; a CPU without wider ones ignores the request.
    options = {"xla_cpu_prefer_vector_width": 512} if platform == "cpu" else None
    # With its unused arguments dropped, a program's text would not say which ones it takes.
    return jax.jit(block, compiler_options=options, keep_unused=True)


def _at_once(function: Callable, *xs: PyTree) -> PyTree:
    """``vmap``, except over an axis of one, where it would only obscure the matrix products."""
    if len(jax.tree.leaves(xs)[0]) > 1:
        return jax.vmap(function)(*xs)
    lone = function(*jax.tree.map(lambda x: jax.lax.squeeze(x, (0,)), xs))
    return jax.tree.map(lambda y: jax.lax.expand_dims(y, (0,)), lone)


def _in_turn(function: Callable, *xs: PyTree) -> PyTree:
    return jax.lax.map(lambda x: function(*x), xs)


@dataclass(frozen=True)
class Lowered:
    """A program that is ready to compile. It equals any other that computes the same.

    JAX tells functions apart by their identity. That would compile every sweep afresh or, if the
    functions were kept, miss a change in a variable that a user's code reads.
    """

    program: jax.stages.Lowered = field(compare=False)
    digest: str
    """Of its text and its arrays, which covers a custom model, loss and optimiser."""
    signature: tuple
    is_self_contained: bool
    """False if it calls back into Python, or holds arrays that its text leaves out."""

    @classmethod
    def of(cls, jitted: Any, device: Any, *arguments: PyTree) -> "Lowered":
        """For arguments that are on the device."""
        traced = jitted.trace(*arguments)
        program = traced.lower()
        # JAX's settings can change what the same text compiles to.
        signature = device, program.in_tree, program.out_tree, str(jax.config.values)
        text = program.as_text()
        is_self_contained = not re.search(r"callback|jax\.const", text)
        arrays = [] if is_self_contained else [*_closed_over(traced.jaxpr)]
        return cls(program, fingerprint(text, arrays), signature, is_self_contained)

    def compile(self) -> jax.stages.Compiled:
        """Compile it, unless this process has lately compiled its equal."""
        return _compile_once(self) if self.is_self_contained else self.program.compile()


def _closed_over(jaxpr: Any) -> Iterator[Any]:
    for array in getattr(jaxpr, "consts", ()):
        is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        yield jax.random.key_data(array) if is_key else array
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from _closed_over(inner)


@functools.lru_cache(maxsize=64)
def _compile_once(lowered: Lowered) -> jax.stages.Compiled:
    return lowered.program.compile()
