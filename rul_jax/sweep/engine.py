"""Run a function for every point, fold and seed: block by block, on every device and host."""

import contextlib
import json
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int, PyTree

from rul_jax.scoring import Scoring
from rul_jax.sweep import hosts, machine
from rul_jax.sweep.checkpoint import Checkpoint, fingerprint, pack, unpack
from rul_jax.sweep.plan import (
    Block,
    Footprint,
    Shape,
    choose_plan,
    cut_blocks,
    even_plan,
    footprint,
    require_fit,
)
from rul_jax.sweep.problem import Problem
from rul_jax.sweep.program import Arguments, Fold, Member, block_program
from rul_jax.training import Constants, Recipe

_ROWS_HASHED = 20_000  # enough of a fold's rows to tell one feature set from another


class Task(NamedTuple):
    """Work to be done once for every point, fold and seed."""

    name: str
    member: Member
    constants: Constants
    """With a leading axis of points."""
    points: pd.DataFrame | None = None
    """The same as a table, for `Chunk`."""
    starts: PyTree = None
    """What members start from, with leading axes ``[group, fold, seed]``."""
    group: Int[np.ndarray, " points"] | None = None
    """Which of the ``starts`` is each point's."""
    scratch: int = 0
    """Bytes that a member needs beyond those of a training step."""

    @property
    def size(self) -> int:
        """The number of points. A constant that is a lone number holds for all of them."""
        return max(np.size(values) for values in jax.tree.leaves(self.constants))


class Chunk(NamedTuple):
    """A finished block of members, as a sweep's ``on_chunk`` gets it."""

    stage: str
    """The method's name, or ``trunk``."""
    done: int
    total: int
    """How many chunks this process has in this stage."""
    points: pd.DataFrame | None
    folds: Int[np.ndarray, " folds"]
    seeds: Int[np.ndarray, " seeds"]
    results: PyTree
    """With leading axes ``[point, fold, seed]``. Its ``fitted.trace`` holds the training curves."""
    resumed: bool
    """Whether it was loaded from an earlier, unfinished sweep."""


@dataclass(frozen=True, eq=False)
class Sweep:
    """All that a method needs besides its points: what to train, on what, and how to run it."""

    problem: Problem
    recipe: Recipe
    scoring: Scoring = field(default_factory=Scoring)
    _: KW_ONLY
    seeds: int = 1
    seed: int = 0
    chunk: int | None = None
    """The most members in one call. By default it follows from the device, model and memory."""
    checkpoint: Checkpoint | None = None
    on_chunk: Callable[[Chunk], object] | None = None

    @cached_property
    def sizes(self) -> Footprint:
        """The memory that one member and one fold take."""
        return footprint(self.recipe, self.problem.rows(0))

    def require_room(self, points: int) -> None:
        """Refuse, before any training, so many points as would not fit in memory."""
        members = points * self.problem.folds.count * self.seeds
        answers = self.problem.queries(0).nbytes
        working = 3 * self.sizes.data + 3 * self.sizes.activations * (self.chunk or 1)
        require_fit(members, self.sizes.weights + 3 * answers, working)

    def map(self, task: Task) -> tuple[PyTree, float]:
        """Every member's results, as ``[point, fold, seed]``; and the seconds less compilation.

        Each worker thread keeps one core or accelerator busy with one block after another, and
        each process of a cluster takes its share of the blocks.
        """
        self.require_room(task.size)
        return _Mapping(self, task).run()


class _Finished(NamedTuple):
    leaves: list[np.ndarray]
    seconds: float

    def as_bytes(self) -> bytes:
        return pack([*self.leaves, np.array(self.seconds)])

    @classmethod
    def from_bytes(cls, content: bytes) -> "_Finished":
        *leaves, seconds = unpack(content)
        return cls(leaves, float(seconds))


class _Mapping:
    """One call of `Sweep.map`. Workers only compute; all that is written, the caller writes."""

    def __init__(self, sweep: Sweep, task: Task) -> None:
        self.sweep, self.task = sweep, task
        self.devices = machine.workers()
        group = np.zeros(self.task.size, int) if task.group is None else task.group
        sizes = np.bincount(group)
        whole = Shape(len(sizes), int(sizes.max()), sweep.problem.folds.count, sweep.seeds)
        self.blocks = cut_blocks(group, whole, self._plan(whole))
        self.mine = [job for job in range(len(self.blocks)) if hosts.is_mine(job)]
        self.done = 0

        self.lock = threading.Lock()
        self.on_device: dict[Any, tuple[tuple, Fold]] = {}
        self.data_hashes: dict[int, str] = {}
        program = block_program(task.member, self.devices[0].platform)
        self.lowered = {
            device: program.lower(*self._inputs(self.blocks[0], device))
            for device in dict.fromkeys(self.devices)
        }
        shapes, self.tree = jax.tree.flatten(self.lowered[self.devices[0]].out_info)
        leading = self.task.size, whole.folds, whole.seeds
        self.results = [np.empty((*leading, *leaf.shape[4:]), leaf.dtype) for leaf in shapes]

    def run(self) -> tuple[PyTree, float]:
        with hosts.exchange(self.task.name) as others:
            self.others = others
            missing, seconds = self._resume()
            if missing:
                seconds += self._compute(missing)
            for job in range(len(self.blocks)):
                if not hosts.is_mine(job):
                    self._store(job, _Finished.from_bytes(others.receive(job)))
        return jax.tree.unflatten(self.tree, self.results), seconds

    def _plan(self, whole: Shape) -> Shape:
        """A resumed sweep keeps its plan, and all hosts take that of the first."""
        sweep, name = self.sweep, f"{self.task.name}-plan"
        before = sweep.checkpoint.recall(name) if sweep.checkpoint else None
        if before:
            plan = Shape(**before)
        elif sweep.chunk:
            plan = even_plan(whole, sweep.chunk)
        else:
            threads = len(self.devices) * jax.process_count()
            batch, device = sweep.recipe.batch, self.devices[0]
            plan = choose_plan(whole, sweep.sizes, batch, device, threads, self.task.scratch)
        plan = Shape(*json.loads(hosts.from_first(name, json.dumps(plan).encode())))
        if sweep.checkpoint:
            sweep.checkpoint.note(name, plan._asdict())
        return plan

    def _arguments(self, block: Block) -> Arguments:
        def own(values: Any) -> np.ndarray:
            return np.broadcast_to(values, self.task.size)[block.points]

        constants = jax.tree.map(own, self.task.constants)
        where = np.ix_(block.groups, block.folds, block.seeds)
        starts = jax.tree.map(lambda values: values[where], self.task.starts)
        return Arguments(constants, starts, block.folds, block.seeds, np.asarray(self.sweep.seed))

    def _inputs(self, block: Block, device: Any) -> tuple[Arguments, Fold]:
        """The folds' data stays on the device until a block of other folds comes up."""
        problem, folds = self.sweep.problem, tuple(block.folds)
        with self.lock:
            if device not in self.on_device or self.on_device[device][0] != folds:
                self.on_device.pop(device, None)
                each = [(problem.rows(fold), problem.queries(fold)) for fold in folds]
                stacked = Fold(*jax.tree.map(_stacked, *each))
                self.on_device[device] = folds, jax.device_put(stacked, device)
            data = self.on_device[device][1]
        return self._arguments(block), data

    @cached_property
    def code_hash(self) -> str:
        """The program's text covers a user's own model, loss and optimiser."""
        return fingerprint(self.lowered[self.devices[0]].as_text())

    def _data_hash(self, fold: int) -> str:
        if fold not in self.data_hashes:
            with self.lock:
                rows = self.sweep.problem.rows(fold)
            every = max(len(rows.rul) // _ROWS_HASHED, 1)
            some = jax.tree.map(lambda values: np.atleast_1d(values)[::every], rows)
            self.data_hashes[fold] = fingerprint(some, self.sweep.problem.queries(fold))
        return self.data_hashes[fold]

    def _file_name(self, job: int) -> str:
        block = self.blocks[job]
        data = [self._data_hash(fold) for fold in block.folds]
        return f"{self.task.name}-{fingerprint(self.code_hash, data, self._arguments(block))}"

    def _resume(self) -> tuple[list[int], float]:
        """Load what an earlier sweep finished. Returns the other jobs, and the seconds it took."""
        checkpoint = self.sweep.checkpoint
        if not checkpoint or not checkpoint.has_work:
            return self.mine, 0.0
        missing, seconds = [], 0.0
        for job in self.mine:
            content = checkpoint.load(self._file_name(job))
            if content is None:
                missing.append(job)
                continue
            finished = _Finished.from_bytes(content)
            seconds += finished.seconds / len(self.devices)
            self._finish(job, finished, resumed=True)
        return missing, seconds

    def _compute(self, jobs: list[int]) -> float:
        idle: queue.SimpleQueue = queue.SimpleQueue()

        def work(job: int) -> _Finished:
            device, program = idle.get()
            started = time.perf_counter()
            try:
                results = program(*self._inputs(self.blocks[job], device))
                leaves = jax.device_get(jax.tree.leaves(results))
            finally:
                idle.put((device, program))
            return _Finished(leaves, time.perf_counter() - started)

        with _threads(len(self.devices)) as pool:
            compiling = {
                device: pool.submit(self.lowered[device].compile) for device in self.lowered
            }
            for device in self.devices:
                idle.put((device, compiling[device].result()))
            started = time.perf_counter()
            running = {pool.submit(work, job): job for job in jobs}
            for future in as_completed(running):
                self._finish(running.pop(future), future.result(), resumed=False)
            return time.perf_counter() - started

    def _finish(self, job: int, finished: _Finished, *, resumed: bool) -> None:
        self._store(job, finished)
        if self.sweep.checkpoint and not resumed:
            self.sweep.checkpoint.save(self._file_name(job), finished.as_bytes())
        if jax.process_count() > 1:
            self.others.send(job, finished.as_bytes())
        self.done += 1
        if self.sweep.on_chunk:
            self.sweep.on_chunk(self._chunk(self.blocks[job], resumed))

    def _store(self, job: int, finished: _Finished) -> None:
        for everyone, these in zip(self.results, finished.leaves, strict=True):
            everyone[self.blocks[job].places] = these

    def _chunk(self, block: Block, resumed: bool) -> Chunk:
        points, folds, seeds = map(np.unique, (block.points, block.folds, block.seeds))
        leaves = [values[np.ix_(points, folds, seeds)] for values in self.results]
        table = None if self.task.points is None else self.task.points.iloc[points]
        results = jax.tree.unflatten(self.tree, leaves)
        return Chunk(
            self.task.name, self.done, len(self.mine), table, folds, seeds, results, resumed
        )


def _stacked(*arrays: np.ndarray) -> np.ndarray:
    """`np.stack`, but with no copy of a lone array, which may be large."""
    return np.asarray(arrays[0])[None] if len(arrays) == 1 else np.stack(arrays)


@contextlib.contextmanager
def _threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that an interrupt leaves at once, without waiting for the work in hand."""
    pool = ThreadPoolExecutor(count, thread_name_prefix="sweep")
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
