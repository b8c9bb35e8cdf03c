"""Train grid points x folds x seeds: `training.fit` under ``vmap``, chunk by chunk."""

import functools
import hashlib
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from tqdm import tqdm

from rul_jax.sweep import hosts
from rul_jax.sweep.checkpoint import Checkpoint
from rul_jax.sweep.plan import Plan, choose_plan, even_plan, footprint, require_fit, workers
from rul_jax.sweep.problem import Problem
from rul_jax.training import Fitted, Recipe, Rows, fit, forward
from rul_jax.training.constants import Constants
from rul_jax.training.fit import Weights


class Members(NamedTuple):
    """Trained members. From `train_members`, every array starts ``[point, fold, seed]``."""

    fitted: Fitted
    answers: list[Any]
    """`training.forward` at each of `Problem.queries`."""


def member_key(seed: Any, fold: Any, replicate: Any) -> PRNGKeyArray:
    """A key that does not depend on the grid point, which is what pairs the members."""
    return functools.reduce(jax.random.fold_in, (fold, replicate), jax.random.key(seed))


def answer(
    recipe: Recipe, weights: Weights, constants: Constants, data: Rows, rows: Array | np.ndarray
) -> list[Array]:
    """`training.forward` at ``rows``, a batch at a time so that it needs no more memory."""
    batches = jnp.resize(rows, (math.ceil(len(rows) / recipe.batch), recipe.batch))
    outputs = jax.lax.map(
        lambda rows: forward(recipe, weights, constants, data.inputs(rows, recipe.window)), batches
    )
    return [x.reshape(-1, x.shape[-1])[: len(rows)] for x in outputs]


def _chunk_program(recipe: Recipe, platform: str) -> Any:
    """``(constants, replicates, seed, fold, data, queries) -> Members[point, seed]``, jitted."""

    def chunk(
        constants: Constants, replicates: Array, seed: Array, fold: Array, data: Rows, rows: Array
    ) -> Members:
        def member(constants: Constants, replicate: Array) -> Members:
            fitted = fit(recipe, constants, member_key(seed, fold, replicate), data)
            return Members(fitted, answer(recipe, fitted.weights, constants, data, rows))

        return _map(lambda c: _map(functools.partial(member, c), replicates), constants)

    # XLA keeps to 256-bit vectors unless asked; a CPU without wider ones ignores the request.
    options = {"xla_cpu_prefer_vector_width": 512} if platform == "cpu" else None
    return jax.jit(chunk, compiler_options=options)


def _map(function: Callable, xs: Any) -> Any:
    """``vmap``, except over an axis of one, where it would only obscure the matrix products."""
    if len(jax.tree.leaves(xs)[0]) > 1:
        return jax.vmap(function)(xs)
    return jax.tree.map(lambda y: y[None], function(jax.tree.map(lambda x: x[0], xs)))


def train_members(
    recipe: Recipe,
    constants: dict[str, np.ndarray],
    problem: Problem,
    *,
    seeds: int = 1,
    seed: int = 0,
    chunk: int | None = None,
    checkpoint: Checkpoint | None = None,
    name: str = "training",
    progress: bool = False,
) -> tuple[Members, float]:
    """Train a member per row of ``constants``, fold and seed. Also returns the seconds it took.

    Each worker thread keeps one core or accelerator busy with one chunk after another, and each
    process of a cluster takes its share of the chunks. Compilation is left out of the seconds.
    """
    shape = points, folds, _ = len(constants["cap"]), len(problem.scalers), seeds
    devices, lock = workers(), threading.Lock()
    fold_data = functools.lru_cache(1)(lambda fold: (problem.rows(fold), problem.queries(fold)))

    data, queries = fold_data(0)
    weights, activations = sizes = footprint(recipe, data)
    each = weights + 8 * len(queries) * recipe.head.size
    require_fit(math.prod(shape), each, 3 * data.features.nbytes + 3 * activations * (chunk or 1))
    del data
    if before := checkpoint and checkpoint.recall(name):
        plan = Plan(*before["plan"])
    elif chunk:
        plan = even_plan(points, seeds, chunk)
    else:
        threads = len(devices) * jax.process_count()
        plan = choose_plan(shape, sizes, recipe.batch, devices[0], threads)
    plan = Plan(*map(int, hosts.agreed(plan)))
    starts = range(folds), range(0, points, plan.points), range(0, seeds, plan.seeds)
    jobs = list(itertools.product(*starts))

    def arguments(job: int, device: Any) -> tuple:
        fold, point, replicate = jobs[job]
        # The last chunk repeats its last member, so that every chunk has one shape.
        chosen = np.minimum(point + np.arange(plan.points), points - 1)
        replicates = replicate + np.arange(plan.seeds)
        with lock:
            shared = fold_data(fold)
        own = {k: v[chosen] for k, v in constants.items()}, replicates, seed, fold
        return jax.device_put((*own, *shared), device)

    program = _chunk_program(recipe, devices[0].platform)
    lowered = {device: program.lower(*arguments(0, device)) for device in set(devices)}
    like = lowered[devices[0]].out_info
    if checkpoint:  # the program's text covers a user's own model, loss and optimiser
        code = hashlib.sha256(lowered[devices[0]].as_text().encode()).hexdigest()
        checkpoint.agree(name, {"plan": plan, "code or JAX version": code})

    idle: queue.SimpleQueue = queue.SimpleQueue()

    def run(job: int) -> list[np.ndarray]:
        device, started = idle.get(), time.perf_counter()
        try:
            members = jax.device_get(compiled[device](*arguments(job, device)))
        finally:
            idle.put(device)
        leaves = [*jax.tree.leaves(members), np.array(time.perf_counter() - started)]
        if checkpoint:
            checkpoint.save(f"{name}-{job}", leaves)
        return leaves

    mine = hosts.share(len(jobs))
    done = {job: x for job in mine if checkpoint and (x := checkpoint.load(f"{name}-{job}"))}
    seconds = sum(float(leaves[-1]) for leaves in done.values()) / len(devices)
    bar = tqdm(
        desc=f"{name} {math.prod(shape):,} members",
        total=len(mine),
        initial=len(done),
        bar_format="{desc} {percentage:3.0f}% |{bar:24}| {elapsed}, {remaining} left",
        smoothing=0,
        mininterval=0.5,
        disable=not progress,
    )
    pool = ThreadPoolExecutor(len(devices))
    try:
        compiled = dict(
            zip(lowered, pool.map(lambda x: x.compile(), lowered.values()), strict=True)
        )
        for device in devices:
            idle.put(device)
        bar.unpause()
        started = time.perf_counter()
        futures = {pool.submit(run, job): job for job in mine if job not in done}
        for future in as_completed(futures):
            done[futures.pop(future)] = future.result()
            bar.update()
        seconds += time.perf_counter() - started
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        bar.close()

    def arrange(x: np.ndarray) -> np.ndarray:
        x = x.reshape(*map(len, starts), *x.shape[1:])
        x = np.moveaxis(x, (1, 3), (0, 1))  # point block, point, fold, seed block, seed
        x = x.reshape(x.shape[0] * plan.points, folds, x.shape[3] * plan.seeds, *x.shape[5:])
        return x[:points, :, :seeds]

    tree = jax.tree.structure(like)
    stacked = hosts.gather(
        [jax.tree.unflatten(tree, done.pop(job)[:-1]) for job in mine], len(jobs), like
    )
    return jax.tree.map(arrange, stacked), seconds
