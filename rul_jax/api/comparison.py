"""Compare results, run folders and tables of predictions."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rul_jax.api.outside import results_beside
from rul_jax.errors import require
from rul_jax.report.comparison import Comparison, comparison_of
from rul_jax.results.results import Results
from rul_jax.run.folder import holds_run, load_run
from rul_jax.study.contenders import entries_of, panels_of
from rul_jax.tables.predictions import Predicted, read_predictions


def compare(runs: Any, *, against: str | None = None, pick: str = "score") -> Comparison:
    """Compare `Results`, run folders, or tables and arrays of test predictions.

    ``runs`` is a list, or maps names to them; a name may have a list, with one for each data set.
    Each loss is represented by its best point in the ``pick`` metric on validation. It is held
    ``against`` the same loss of the first model or of the one named, or against its own model's
    ``"shift"``, ``"affine"`` or ``"MSE"``, or against one contender such as ``"mlp (nasa)"``.
    """
    named = [(name, _opened(thing)) for name, thing in _named(runs)]
    entries = [x for name, y in named if isinstance(y, Results) for x in entries_of(name, y)]
    tables = [(name, thing) for name, thing in named if isinstance(thing, Predicted)]
    for name, table in sorted(tables, key=lambda named: named[1].targets is None):
        others = list(dict.fromkeys(entry.results for entry in entries))
        for model, results in results_beside(name, table, others).items():
            entries.append(dataclasses.replace(entries_of(name, results)[0], model=model))

    order = [name for name, _ in named]
    entries.sort(key=lambda entry: order.index(entry.name))
    has_names = isinstance(runs, Mapping) or not any(isinstance(x, Results) for x in runs)
    panels = panels_of(entries, keep_names=len(named) > len(runs), has_names=has_names)
    return comparison_of(panels, against, pick)


def write_comparison(runs: Any, path: str | Path, suffix: str = "svg") -> Path:
    """Write the page of a `Comparison`, or of what `compare` takes.

    Its figures and tables go in a folder beside it, whose name ends in ``-files``.
    """
    from rul_jax.report.page import write_comparison_page  # Matplotlib is slow to import

    found = runs if isinstance(runs, Comparison) else compare(runs)
    return write_comparison_page(found, Path(path), suffix)


def _named(given: Any) -> list[tuple[str, Any]]:
    is_list = isinstance(given, list | tuple)
    require(is_list or isinstance(given, Mapping), "give a list of runs, or map names to them")
    require(given, "there is nothing to compare")
    if is_list:
        return [(str(x) if _is_path(x) else f"run {n}", x) for n, x in enumerate(given, start=1)]
    return [(str(name), x) for name, things in given.items() for x in _several(things)]


def _is_path(thing: Any) -> bool:
    return isinstance(thing, str | os.PathLike)


def _several(things: Any) -> Sequence:
    """A list of runs or tables is several things, and a list of numbers is one."""
    is_list = isinstance(things, list | tuple)
    return things if is_list and not all(isinstance(x, Real) for x in things) else [things]


def _opened(thing: Any) -> Results | Predicted:
    if isinstance(thing, Results):
        return thing
    if _is_path(thing) and (holds_run(Path(thing)) or not Path(thing).is_file()):
        return load_run(thing)
    if _is_path(thing) or isinstance(thing, pd.DataFrame):
        return read_predictions(thing)
    try:
        values = np.asarray(thing, float)
    except (TypeError, ValueError):
        values = np.zeros(())
    require(values.ndim == 1, f"cannot compare a {type(thing).__name__}; give a run or predictions")
    require(np.isfinite(values).all(), "some predictions are not finite")
    return Predicted([""], values[None])
