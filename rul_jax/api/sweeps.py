"""Train a sweep, or make a finished one larger."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from rul_jax.api.origin import original_data
from rul_jax.data import Dataset, load
from rul_jax.data.sources import Data
from rul_jax.errors import InputError
from rul_jax.results.record import AllFlagged
from rul_jax.run import folder
from rul_jax.run.custom import placeholders, to_json
from rul_jax.run.extension import additions, plan_extension, warm_starts
from rul_jax.run.plan import Plan, plan_sweep
from rul_jax.run.progress import Progress
from rul_jax.run.report import reading, write_run_page
from rul_jax.run.run import Run
from rul_jax.settings import sort_options
from rul_jax.sweep import Chunk, hosts
from rul_jax.sweep.checkpoint import Checkpoint, lock_folder


def run_sweep(
    data: Data = None,
    out: str | Path | None = None,
    *,
    test: Data = None,
    progress: bool = False,
    on_chunk: Callable[[Chunk], object] | None = None,
    **options: Any,
) -> Run:
    """Train a grid of models on ``data`` and find the frontier between two metrics.

    ``data`` is ``FD001`` to ``FD004``, a table's path, a pandas frame, a `Dataset`, or ``None`` for
    the simulated fleet. ``options`` are the fields of `Settings`, `Protocol` and `Columns`. With
    ``out``, the run and its report are saved there, and the same call resumes an interrupted sweep.
    """
    settings, columns = sort_options(options)
    dataset = load(data, columns, test)
    plan = plan_sweep(settings, dataset)
    watch = _watch(plan, dataset, progress, on_chunk)
    if out is None:
        with watch:
            return plan.train(dataset, on_chunk=watch)
    run = _saved_without_report(Path(out), plan, dataset)
    if run is None:
        with _resumable(Path(out), plan, dataset) as checkpoint, watch:
            run = plan.train(dataset, checkpoint=checkpoint, on_chunk=_loading_the_report(watch))
            if hosts.is_first():
                folder.save_run(run, out)
    return _reported(run, out)


def extend(
    run: Run | str | Path,
    *,
    data: Data = None,
    test: Data = None,
    progress: bool = False,
    on_chunk: Callable[[Chunk], object] | None = None,
    **options: Any,
) -> Run:
    """Make a finished run larger, training only the members that are new.

    ``seeds`` is the new total, and a ``grid``, ``loss`` or ``method`` is added to the run's. The
    result is what one sweep of it all would give. A folder is updated in place. The data is read
    from where it was, unless it is given; and any custom code must be given again.
    """

    def larger(old: Run, checkpoint: Checkpoint | None) -> Run:
        added = additions(old, options)
        old = folder.with_custom_code(old, options)
        dataset = original_data(old.data, data, test)
        plan = plan_extension(old, dataset, added)
        known = warm_starts(old, plan)
        with _watch(plan, dataset, progress, on_chunk) as watch:
            new = plan.train(dataset, known, checkpoint=checkpoint, on_chunk=watch)
        seconds = old.effort.train_seconds + new.effort.train_seconds
        return dataclasses.replace(new, effort=new.effort._replace(train_seconds=seconds))

    if not isinstance(run, str | os.PathLike):
        return larger(folder.open_run(run), None)
    folder.require_run(out := Path(run))
    with lock_folder(out) as checkpoint:  # before reading, or another's points could be lost
        new = larger(folder.load_run(out), checkpoint)
        if hosts.is_first():
            folder.replace_run(new, out)
        return _reported(new, out)


def _watch(plan: Plan, data: Dataset, progress: bool, on_chunk: Callable | None) -> Progress:
    """Say what was read, and return what shows how far training is."""
    shown = progress and hosts.is_first()
    if shown:
        print(reading(data, plan), flush=True)
    return Progress(on_chunk, shown=shown)


def _loading_the_report(then: Callable[[Chunk], object]) -> Callable[[Chunk], None]:
    """Matplotlib is slow to import, and this thread is idle while the workers train."""

    def on_chunk(chunk: Chunk) -> None:
        then(chunk)
        from rul_jax.report import page  # noqa: F401

    return on_chunk


def _reported(run: Run, out: str | Path) -> Run:
    if hosts.is_first():
        write_run_page(run, Path(out))
    hosts.wait_for_all("reported")
    return run


@contextlib.contextmanager
def _resumable(out: Path, plan: Plan, data: Dataset) -> Iterator[Checkpoint]:
    """Hold the folder for this sweep, and refuse it if another's work is there."""
    with lock_folder(out) as checkpoint:
        folder.require_free(out)
        identity = {"data": data.digests(), "hosts": jax.process_count()}
        checkpoint.agree("sweep", to_json(plan.settings) | identity)
        try:
            yield checkpoint
        except AllFlagged:
            checkpoint.discard()  # which frees the folder for other settings
            raise
        hosts.wait_for_all("saved")  # every process keeps its chunks until then


def _saved_without_report(out: Path, plan: Plan, data: Dataset) -> Run | None:
    """This very sweep's run, if it was stopped while its report was being drawn."""
    is_alone = jax.process_count() == 1  # the others of a cluster may not see the folder
    if not (is_alone and folder.holds_run(out)) or (out / "report.html").exists():
        return None
    run = folder.load_run(out)
    if to_json(run.settings) != to_json(plan.settings) or run.data.sha256 != data.digests():
        return None
    if placeholders(run.settings):
        raise InputError(
            f"{out} already holds a run of your own code, which may have changed since, so it is "
            f"kept as it is; its report is now drawn, at {write_run_page(run, out)}"
        )
    return run
