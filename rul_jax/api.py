"""The easy calls. Each is a short composition of public parts."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from rul_jax.data import Dataset, load
from rul_jax.data.sources import Data
from rul_jax.errors import InputError
from rul_jax.methods import with_baselines
from rul_jax.report import summary
from rul_jax.report.progress import Progress
from rul_jax.run import folder
from rul_jax.run.assembly import NothingSound, assemble, digests
from rul_jax.run.design import Design, design_sweep
from rul_jax.run.own import missing_pieces, to_json
from rul_jax.run.run import Run
from rul_jax.settings import sort_options
from rul_jax.study.derivatives import original_data, training_derivatives
from rul_jax.study.sensitivity import Sensitivity, study_scoring
from rul_jax.sweep import Chunk, hosts
from rul_jax.sweep.checkpoint import Checkpoint, claim


def run_sweep(
    data: Data = None,
    out: str | Path | None = None,
    *,
    test: Data = None,
    progress: bool = False,
    on_chunk: Callable[[Chunk], object] | None = None,
    **options: Any,
) -> Run:
    """Train a grid of models on ``data`` and find the frontier between two figures of merit.

    ``data`` is ``FD001`` to ``FD004``, a table's path, a pandas frame, a `Dataset`, or ``None`` for
    the simulated fleet. ``options`` are the fields of `Settings`, `Protocol` and `Columns`. With
    ``out``, the run and its report are saved there, and the same call resumes an interrupted sweep.
    """
    settings, columns = sort_options(options)
    dataset = load(data, columns, test)
    design = design_sweep(settings, dataset)
    is_leader = jax.process_index() == 0
    if progress and is_leader:
        print(summary.reading(dataset, design), flush=True)

    def train(checkpoint: Checkpoint | None) -> Run:
        with Progress(on_chunk, shown=progress and is_leader) as watch:
            sweep = design.sweep(dataset, checkpoint=checkpoint, on_chunk=watch)
            compared = with_baselines(design.methods, sweep, design.points, design.shift)
        return assemble(design, sweep.problem, compared)

    if out is None:
        return train(None)
    run = _saved_without_report(Path(out), design, dataset)
    if run is None:
        with _resumable(Path(out), design, dataset) as checkpoint:
            run = train(checkpoint)
            if is_leader:
                folder.save_run(run, out)
    if is_leader:
        _draw(run, out)
    hosts.wait_for_all("reported")
    return run


@contextlib.contextmanager
def _resumable(out: Path, design: Design, data: Dataset) -> Iterator[Checkpoint]:
    """Hold the folder for this sweep, and refuse it if another's work is there."""
    with claim(out) as checkpoint:
        folder.require_free(out)
        identity = {"data": digests(data), "hosts": jax.process_count()}
        checkpoint.agree("sweep", to_json(design.settings) | identity)
        try:
            yield checkpoint
        except NothingSound:
            checkpoint.discard()  # which frees the folder for other settings
            raise
        hosts.wait_for_all("saved")  # every process keeps its chunks until then


def _saved_without_report(out: Path, design: Design, data: Dataset) -> Run | None:
    """This very sweep's run, if it was stopped while its report was being drawn."""
    is_alone = jax.process_count() == 1  # the others of a cluster may not see the folder
    if not (is_alone and folder.holds_run(out)) or (out / "report.html").exists():
        return None
    run = folder.load_run(out)
    if to_json(run.settings) != to_json(design.settings) or run.data.sha256 != digests(data):
        return None
    if missing_pieces(run.settings):
        raise InputError(
            f"{out} already holds a run of your own code, which may have changed since, so it is "
            f"kept as it is; its report is now drawn, at {_draw(run, out)}"
        )
    return run


def _draw(run: Run, out: str | Path) -> Path:
    from rul_jax.report.page import write_report  # Matplotlib is slow to import

    return write_report(run, out)


def sensitivity(
    run: Run | str | Path,
    *,
    derivatives: bool = False,
    data: Data = None,
    pick: str | int | None = None,
) -> Sensitivity:
    """How results and rankings move with the constants.

    With ``derivatives``, ``pick`` is trained again to differentiate through its training. That
    reads the run's data from where it was, unless ``data`` is given.
    """
    run = folder.open_run(run)
    table = training_derivatives(run, original_data(run, data), pick) if derivatives else None
    return study_scoring(run)._replace(derivatives=table)
