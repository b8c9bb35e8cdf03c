"""Carry a task out block by block, on every device and host, and keep what is finished."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int, PyTree

from rul_jax.sweep import hosts, machine
from rul_jax.sweep.checkpoint import Checkpoint, fingerprint, pack, unpack
from rul_jax.sweep.plan import Block
from rul_jax.sweep.problem import Problem
from rul_jax.sweep.program import Arguments, Fold, Lowered, Member, block_program
from rul_jax.training import Constants, Recipe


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
    data: Sequence[PyTree] | None = None
    """What each fold's members get in place of a `Fold`, if they need no features.

    Such members are light: they run no network, and are too quick to be worth a checkpoint.
    """
    fresh: Recipe | None = None
    """If given, each member's start is this recipe's first weights, under the member's key."""

    @property
    def size(self) -> int:
        """The number of points. A constant that is a lone number holds for all of them."""
        return max(np.size(values) for values in jax.tree.leaves(self.constants))

    @property
    def groups(self) -> Int[np.ndarray, " points"]:
        """Each point's `group`; all are in one if there are no starts."""
        return np.zeros(self.size, int) if self.group is None else self.group


class Layout(NamedTuple):
    """How a task's members are shared out."""

    blocks: list[Block]
    """Those that are to be computed, which may be none."""
    like: Block
    """A block of the shape that all have."""
    seeds: int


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


@dataclass(frozen=True)
class _Finished:
    leaves: list[np.ndarray]
    seconds: float

    @cached_property
    def as_bytes(self) -> bytes:
        return pack([*self.leaves, np.array(self.seconds)])

    @classmethod
    def from_bytes(cls, content: bytes) -> "_Finished":
        *leaves, seconds = unpack(content)
        return cls(leaves, float(seconds))


class Work:
    """A task, ready to `run`. Workers only compute; all that is written, the caller writes."""

    def __init__(
        self,
        task: Task,
        layout: Layout,
        problem: Problem,
        seed: int,
        checkpoint: Checkpoint | None,
        on_chunk: Callable[[Chunk], object] | None,
    ) -> None:
        self.task, self.blocks, self.problem, self.seed = task, layout.blocks, problem, seed
        self.checkpoint, self.on_chunk = None if task.data else checkpoint, on_chunk
        self.devices = machine.workers()
        self.mine = [job for job in range(len(self.blocks)) if hosts.is_mine(job)]
        self.done = 0
        self.first: Work | None = None
        """The work that fills this one's starts, if nothing else does."""

        self.lock = threading.Lock()
        self.on_device: dict[Any, tuple[tuple, Fold]] = {}
        program = block_program(task.member, self.devices[0].platform, is_light=bool(task.data))
        lowered = {
            device: Lowered.of(program, device, *self._inputs(layout.like, device))
            for device in dict.fromkeys(self.devices)
        }
        self.on_device.clear()  # another task may run before this one
        shapes, self.tree = jax.tree.flatten(lowered[self.devices[0]].program.out_info)
        leading = task.size, problem.folds.count, layout.seeds
        self.leaves = [np.zeros((*leading, *leaf.shape[4:]), leaf.dtype) for leaf in shapes]
        self.code_hash = lowered[self.devices[0]].digest
        compilers = ThreadPoolExecutor(len(lowered))
        needed = lowered if self.mine else {}
        self.compiled = {device: compilers.submit(x.compile) for device, x in needed.items()}
        compilers.shutdown(wait=False)

    @property
    def results(self) -> PyTree:
        """The arrays that `run` fills. A later task may be prepared with them as its starts."""
        return jax.tree.unflatten(self.tree, self.leaves)

    def run(self, meanwhile: Callable[[], object] = lambda: None) -> float:
        """Fill the `results`, and return the seconds that it took, less compilation.

        The caller's thread does ``meanwhile`` once the workers have been set going.
        """
        if self.first:
            self.first.run()
        with hosts.exchange(self.task.name) as others:
            self.others = others
            missing, seconds = self._resume()
            seconds += self._compute(missing, meanwhile)
            for job in range(len(self.blocks)):
                if not hosts.is_mine(job):
                    self._store(job, _Finished.from_bytes(others.receive(job)))
        self.on_device.clear()
        return seconds

    def _arguments(self, block: Block) -> Arguments:
        def own(values: Any) -> np.ndarray:
            return np.broadcast_to(values, self.task.size)[block.points]

        constants = jax.tree.map(own, self.task.constants)
        where = np.ix_(block.groups, block.folds, block.seeds)
        starts = jax.tree.map(lambda values: values[where], self.task.starts)
        return Arguments(constants, starts, block.folds, block.seeds, np.asarray(self.seed))

    def _inputs(self, block: Block, device: Any) -> tuple[Arguments, Fold]:
        """The folds' data stays on the device until a block of other folds comes up."""
        folds = tuple(block.folds)
        with self.lock:
            if device not in self.on_device or self.on_device[device][0] != folds:
                self.on_device.pop(device, None)
                stacked = jax.tree.map(_stacked, *map(self._data_of, folds))
                self.on_device[device] = folds, jax.device_put(stacked, device)
            data = self.on_device[device][1]
        return self._arguments(block), data

    def _data_of(self, fold: int) -> PyTree:
        if self.task.data:
            return self.task.data[fold]
        return Fold(self.problem.rows(fold), self.problem.queries(fold))

    def _file_name(self, job: int) -> str:
        block = self.blocks[job]
        data = [self.problem.digest(fold) for fold in block.folds]
        return f"{self.task.name}-{fingerprint(self.code_hash, data, self._arguments(block))}"

    def _resume(self) -> tuple[list[int], float]:
        """Load what an earlier sweep finished. Returns the other jobs, and the seconds it took."""
        checkpoint = self.checkpoint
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

    def _compute(self, jobs: list[int], meanwhile: Callable[[], object]) -> float:
        idle: queue.SimpleQueue = queue.SimpleQueue()
        moments: list[float] = []

        def work(job: int) -> _Finished:
            device = idle.get()
            try:
                program = self.compiled[device].result()
                moments.append(started := time.perf_counter())
                results = program(*self._inputs(self.blocks[job], device))
                leaves = jax.device_get(jax.tree.leaves(results))
            finally:
                idle.put(device)
            moments.append(ended := time.perf_counter())
            return _Finished(leaves, ended - started)

        with _threads(len(self.devices)) as pool:
            for device in self.devices:
                idle.put(device)
            running = {pool.submit(work, job): job for job in jobs}
            meanwhile()
            for future in as_completed(running):
                self._finish(running.pop(future), future.result(), resumed=False)
        return max(moments, default=0.0) - min(moments, default=0.0)

    def _finish(self, job: int, finished: _Finished, *, resumed: bool) -> None:
        self._store(job, finished)
        if self.checkpoint and not resumed:
            self.checkpoint.save(self._file_name(job), finished.as_bytes)
        if jax.process_count() > 1:
            self.others.send(job, finished.as_bytes)
        self.done += 1
        if self.on_chunk:
            self.on_chunk(self._chunk(self.blocks[job], resumed))

    def _store(self, job: int, finished: _Finished) -> None:
        for everyone, these in zip(self.leaves, finished.leaves, strict=True):
            everyone[self.blocks[job].places] = these

    def _chunk(self, block: Block, resumed: bool) -> Chunk:
        points, folds, seeds = map(np.unique, (block.points, block.folds, block.seeds))
        leaves = [values[np.ix_(points, folds, seeds)] for values in self.leaves]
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
