"""A sweep: a function run for every point, fold and seed."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from rul_jax.scoring import Scoring
from rul_jax.sweep import hosts, machine
from rul_jax.sweep.checkpoint import Checkpoint
from rul_jax.sweep.plan import (
    Footprint,
    Shape,
    choose_plan,
    cut_blocks,
    even_plan,
    footprint,
    light_plan,
    require_fit,
)
from rul_jax.sweep.problem import Problem
from rul_jax.sweep.program import Fold
from rul_jax.sweep.warm_start import WarmStart, missing_blocks
from rul_jax.sweep.work import Chunk, Layout, Task, Work
from rul_jax.training import Constants, Recipe, Weights, predict
from rul_jax.training.fit import first_weights

_COPIES_OF_PREDICTIONS = 3  # as computed, as sorted into units, and about one more for statistics
_LIBRARIES = 450 * 2**20  # bytes that the compiler and the report take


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
    warm_start: Mapping[str, WarmStart] = field(default_factory=dict)
    """By the name of their task, members that are taken over and not trained again."""
    variant: int = 0
    """Which of the sweeps that share the checkpoint this is."""

    @cached_property
    def sizes(self) -> Footprint:
        """The memory that one member and one fold take."""
        return footprint(self.recipe, self.problem.rows(0))

    def memory_needed(self, task: Task, plan: Shape) -> int:
        """The bytes that this process will hold at its peak, from now until its report is drawn."""
        folds, threads = self.problem.folds.count, len(machine.workers())
        on_host = machine.workers()[0].platform == "cpu"
        kept = _COPIES_OF_PREDICTIONS * self.problem.queries(0).nbytes
        working, data = task.scratch, 0
        if not task.data:
            kept += self.sizes.weights
            working += self.sizes.training
            data = self.problem.features_kept(self.sizes.data) + 2 * plan.folds * self.sizes.data
        at_once = threads * math.prod(plan) if on_host else 0
        members = task.size * folds * self.seeds
        return machine.memory_in_use() + _LIBRARIES + data + members * kept + at_once * working

    def require_room(self, points: int) -> None:
        """Refuse points whose predictions alone would not fit, before anything is prepared."""
        members = points * self.problem.folds.count * self.seeds
        require_fit(members, members * _COPIES_OF_PREDICTIONS * self.problem.queries(0).nbytes)

    def map(self, task: Task) -> tuple[PyTree, float]:
        """Every member's results, as ``[point, fold, seed]``; and the seconds less compilation.

        Each worker thread keeps one core or accelerator busy with one block after another, and
        each process of a cluster takes its share of the blocks.
        """
        work = self.prepare(task)
        seconds = work.run()
        return work.results, seconds

    def prepare(self, task: Task) -> Work:
        """The first half of `map`. Compilation goes on in the background."""
        folds = self.problem.folds.count
        sizes = np.bincount(task.groups)
        whole = Shape(len(sizes), int(sizes.max()), folds, self.seeds)
        plan = self._plan(task, whole)
        require_fit(task.size * folds * self.seeds, self.memory_needed(task, plan))
        if not task.fresh:
            return self._planned(task, whole, plan)
        first = self._initialising(task.name, task.fresh)
        work = self._planned(task._replace(starts=first.results, fresh=None), whole, plan)
        work.first = first
        return work

    def _planned(self, task: Task, whole: Shape, plan: Shape) -> Work:
        blocks = cut_blocks(task.groups, whole, plan)
        layout = Layout(blocks, blocks[0], self.seeds)
        warm_start = self.warm_start.get(task.name)
        if warm_start is None or task.points is None:
            return self._work(task, layout)

        places = warm_start.find(task.points)
        missing = missing_blocks(task.groups, whole, plan, places >= 0, warm_start.seeds)
        work = self._work(task, layout._replace(blocks=missing))
        warm_start.fill(work.results, places)
        if hasattr(work.results, "predictions"):
            self._predict_again(task, work.results, np.flatnonzero(places >= 0), warm_start.seeds)
        return work

    def _initialising(self, name: str, recipe: Recipe) -> Work:
        """Random weights take a third of a member's compilation. Apart, the two compile at once."""

        def member(constants: Constants, key: PRNGKeyArray, inputs: PyTree, start: None) -> Weights:
            return first_weights(recipe, key, inputs)

        shape = self.problem.rows(0).features.shape[1:]
        example = np.ones((2, *([recipe.window] if recipe.window else []), *shape), np.float32)
        task = Task(f"{name}-first", member, Constants(), data=[example] * self.problem.folds.count)
        return replace(self, chunk=1, checkpoint=None, on_chunk=None).prepare(task)

    def _work(self, task: Task, layout: Layout) -> Work:
        return Work(task, layout, self.problem, self.seed, self.checkpoint, self.on_chunk)

    def _predict_again(self, task: Task, members: PyTree, points: np.ndarray, seeds: int) -> None:
        """Predict with the members that were taken over, since a run keeps only clipped values."""

        def member(constants: Constants, key: PRNGKeyArray, fold: Fold, weights: Weights) -> list:
            return predict(self.recipe, weights, constants, fold.rows, fold.queries)

        constants = jax.tree.map(lambda x: np.broadcast_to(x, task.size)[points], task.constants)
        weights = jax.tree.map(lambda x: x[points, :, :seeds], members.fitted.weights)
        again = Task(f"{task.name}-again", member, constants, None, weights, np.arange(len(points)))
        predictions, _ = replace(self, seeds=seeds, checkpoint=None, on_chunk=None).map(again)
        for everyones, these in zip(members.predictions, predictions, strict=True):
            everyones[points, :, :seeds] = these

    def _plan(self, task: Task, whole: Shape) -> Shape:
        """A resumed sweep keeps its plan, and all hosts take that of the first."""
        name = f"{task.name}-{self.variant}-plan"
        before = self.checkpoint.recall(name) if self.checkpoint else None
        plan = Shape(**before) if before else self._fresh_plan(task, whole)
        plan = Shape(*json.loads(hosts.from_first(name, json.dumps(plan).encode())))
        if self.checkpoint:
            self.checkpoint.note(name, plan._asdict())
        return plan

    def _fresh_plan(self, task: Task, whole: Shape) -> Shape:
        if self.chunk:
            return even_plan(whole, self.chunk)
        devices = machine.workers()
        threads = len(devices) * jax.process_count()
        if task.data:
            return light_plan(whole, task.scratch, devices[0], threads)
        return choose_plan(whole, self.sizes, self.recipe.batch, devices[0], threads, task.scratch)
