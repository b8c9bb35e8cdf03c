"""The Python call behind each command."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import jax

from rul_jax.data import load
from rul_jax.data.files import Table
from rul_jax.data.sources import Data
from rul_jax.errors import require_known
from rul_jax.report import summary
from rul_jax.settings import Columns, Settings
from rul_jax.study import setup
from rul_jax.study.build import build_run
from rul_jax.study.folder import save_run
from rul_jax.study.run import Run
from rul_jax.study.sensitivity import (
    Sensitivity,
    original_data,
    study_scoring,
    training_derivatives,
)
from rul_jax.sweep import hosts
from rul_jax.sweep.checkpoint import claim


def run_sweep(
    data: Data = None,
    out: str | Path | None = None,
    *,
    test: Table | None = None,
    progress: bool = False,
    **options: Any,
) -> Run:
    """Train a grid of models on ``data`` and find the frontier between RMSE and the score.

    ``data`` is ``FD001`` to ``FD004``, a table's path, a pandas frame, a `Dataset`, or ``None`` for
    the simulated fleet. ``options`` are the fields of `Settings` and `Columns`. With ``out``, the
    run and its report are saved there, and the same call resumes an interrupted sweep.
    """
    of_table, of_sweep = (
        [f.name for f in dataclasses.fields(kind)] for kind in (Columns, Settings)
    )
    for name in options:
        require_known("option", name, of_sweep + of_table)
    columns = Columns(**{name: options.pop(name) for name in of_table if name in options})
    settings, leader = Settings(**options), jax.process_index() == 0
    dataset = load(data, columns, test)
    settings = setup.resolve(settings, dataset)
    if progress := progress and leader:
        print(summary.reading(dataset, settings), flush=True)

    with contextlib.nullcontext() if out is None else claim(Path(out)) as checkpoint:
        run = build_run(dataset, settings, checkpoint, progress)
        if out is not None and leader:
            save_run(run, out)
        hosts.agreed(0)  # every process keeps its chunks until the run is saved
    if out is not None and leader:
        from rul_jax.report.page import write_report  # Matplotlib is slow to import

        write_report(run, out)
    return run


def sensitivity(
    run: Run, *, derivatives: bool = False, data: Data = None, pick: str | int = "score"
) -> Sensitivity:
    """How results and rankings move with the constants.

    With ``derivatives``, ``pick`` is trained again to differentiate through its training. That
    reads the run's data from where it was, unless ``data`` is given.
    """
    table = training_derivatives(run, original_data(run, data), pick) if derivatives else None
    return study_scoring(run)._replace(derivatives=table)
