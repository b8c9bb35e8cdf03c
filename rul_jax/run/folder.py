"""The run folder: plain files that open without this package, and that hold no code."""

import dataclasses
import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from rul_jax.errors import InputError, require
from rul_jax.files import drafted, write_atomically, write_csv
from rul_jax.results.results import Results
from rul_jax.run.custom import require_used, with_code
from rul_jax.run.design import Design
from rul_jax.run.migrations import MIGRATIONS
from rul_jax.run.run import Run
from rul_jax.run.stored import Stored, run_of, stored_of

FORMAT = 6

_ARRAYS, _WEIGHTS = "arrays.safetensors", "weights.safetensors"
_TABLES = ("results.csv", "baselines.csv", "predictions.csv")
_OTHER_FILES = (*_TABLES, "report.html", "repeat.toml", "figures", "tables")
_NEXT = ".extended"
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, safetensors.SafetensorError)


def holds_run(folder: Path) -> bool:
    """Whether a run was saved here to the end."""
    return (folder / "run.json").is_file()


def require_free(folder: Path) -> None:
    """Refuse a folder in which a new run would overwrite anything but its own earlier attempt."""
    require(
        not holds_run(folder), f"{folder} already holds a run; choose another --out, or delete it"
    )
    if not any(folder.glob("partial-*/*.chunk")):
        for name in (*_OTHER_FILES, _ARRAYS, _WEIGHTS):
            require(
                not (folder / name).exists(), f"{folder} already holds {name}; choose another --out"
            )


def save_run(run: Run, folder: str | Path) -> None:
    """Write a run. ``run.json`` comes last, so a folder that has it is complete."""
    folder, stored = Path(folder), stored_of(open_run(run))
    require(not holds_run(folder), f"{folder} already holds a run")
    shutil.rmtree(folder / _NEXT, ignore_errors=True)  # the update of a run that is now gone
    folder.mkdir(parents=True, exist_ok=True)
    baselines = run.table[~run.table.candidate].drop(columns=["candidate", "role", "on_frontier"])
    write_csv(run.results.reset_index(names="row"), folder / "results.csv")
    write_csv(baselines.reset_index(names="row"), folder / "baselines.csv")
    write_csv(run.predictions, folder / "predictions.csv")

    # The table is stored again beside the arrays, so that saving over a CSV loses nothing.
    _save_arrays(folder / _ARRAYS, stored.arrays, {"table": json.dumps(run.table.to_dict("list"))})
    _save_arrays(folder / _WEIGHTS, stored.weights)
    hashes = {name: _digest(folder / name) for name in (_ARRAYS, _WEIGHTS)}
    info = {"format": FORMAT, **_findings(run), "sha256": hashes, **stored.info}
    write_atomically(folder / "run.json", json.dumps(info, indent=1).encode())


def _findings(run: Run) -> dict[str, Any]:
    """What ``run.json`` holds for other programs, and is never read back."""
    volumes = (
        {"reference": run.reference.tolist(), **run.hypervolumes} if run.is_validated else None
    )
    return {
        "picks": run.picks,
        "mse_row": run.baselines.get("MSE"),
        "gain_over_shift": run.gain._asdict() if run.gain else None,
        "hypervolume": volumes,
        "steps": max(variant.design.recipe.steps for variant in run.variants),
    }


def replace_run(run: Run, folder: Path) -> None:
    """Put a run in the place of the folder's. Whenever this is stopped, one of the two opens."""
    _move_in(folder)
    try:
        save_run(run, folder / _NEXT)
    finally:
        _move_in(folder)  # which only clears up, unless the new run is complete


def _move_in(folder: Path) -> None:
    waiting = folder / _NEXT
    if holds_run(waiting):
        (folder / "report.html").unlink(missing_ok=True)
        for name in (*_TABLES, _ARRAYS, _WEIGHTS, "run.json"):
            with drafted(folder / name) as draft:
                shutil.copyfile(waiting / name, draft)
        (waiting / "run.json").unlink()
    shutil.rmtree(waiting, ignore_errors=True)


def _save_arrays(path: Path, arrays: dict, metadata: dict[str, str] | None = None) -> None:
    contiguous = {name: np.asarray(values, order="C") for name, values in arrays.items()}
    with drafted(path) as draft:
        draft.touch()
        usual_mode = draft.stat().st_mode
        try:
            safetensors.numpy.save_file(contiguous, draft, metadata)
        except safetensors.SafetensorError as error:  # which is how it reports a full disk
            raise OSError(f"cannot write {path}: {error}") from error
        draft.chmod(usual_mode)  # save_file makes a file that only its owner can read


def load_run(folder: str | Path, **code: Any) -> Run:
    """Open a run folder. Pass again any custom ``model``, ``loss``, ``features`` and so on.

    Any ``metrics`` that are passed are worked out afresh, so they may be new.
    """
    require(isinstance(folder, str | os.PathLike), "give a Run, or the path of a run folder")
    folder = Path(folder)
    require_run(folder)
    if holds_run(folder / _NEXT):  # `replace_run` was stopped part of the way through
        folder = folder / _NEXT
    try:
        run = run_of(_read(folder))
        _check(run)
    except _OtherFormat as error:
        raise InputError(f"{folder} is in {error}") from None
    except InputError as error:
        raise InputError(f"{folder} is damaged: {error}") from error
    except _DAMAGE as error:
        raise InputError(f"{folder} is damaged: {type(error).__name__}: {error}") from error
    require_used(run.settings, code)
    return with_custom_code(run, code) if code else run


def require_run(folder: Path) -> None:
    """Refuse a folder that holds no finished run."""
    unfinished = "; repeat its sweep command to finish it" if any(folder.glob("partial-*")) else ""
    require(holds_run(folder), f"{folder} holds no finished run{unfinished}")


def with_custom_code(run: Run, code: Mapping[str, Any]) -> Run:
    """A reloaded run, with the code for some of its placeholders."""
    variants = []
    for variant in run.variants:
        settings, steps = with_code(variant.design.settings, code), variant.design.recipe.steps
        design = Design.of(settings, run.scoring, steps, len(variant.feature_shape))
        variants.append(dataclasses.replace(variant, design=design))
    run = dataclasses.replace(run, settings=with_code(run.settings, code), variants=tuple(variants))
    return run.with_metrics(code["metrics"]) if code.get("metrics") else run


def open_run(run: Results | str | Path) -> Run:
    """The run itself, or the one in a folder."""
    if not isinstance(run, Results):
        return load_run(run)
    if not isinstance(run, Run):
        raise InputError("this takes a Run; results from predictions alone hold no trained model")
    return run


def open_results(results: Results | str | Path) -> Results:
    """The results themselves, or the run in a folder."""
    return results if isinstance(results, Results) else load_run(results)


def _read(folder: Path) -> Stored:
    info = json.loads((folder / "run.json").read_bytes())
    if info["format"] > FORMAT:
        raise _OtherFormat(f"a newer format than this version reads ({FORMAT}); upgrade rul-jax")
    if info["format"] not in (*MIGRATIONS, FORMAT):
        raise _OtherFormat(f"format {info['format']}, which no release wrote; sweep again")
    for name in (_ARRAYS, _WEIGHTS):
        require(_digest(folder / name) == info["sha256"][name], f"{name} has changed")
    with safetensors.safe_open(folder / _ARRAYS, "numpy") as file:
        table = pd.DataFrame(json.loads(file.metadata()["table"]))
    arrays, weights = (safetensors.numpy.load_file(folder / name) for name in (_ARRAYS, _WEIGHTS))
    stored = Stored(info, table, arrays, weights)
    while stored.info["format"] < FORMAT:
        stored = MIGRATIONS[stored.info["format"]](stored)
    return stored


class _OtherFormat(Exception):
    """The folder is in a format that this version does not read."""


def _check(run: Run) -> None:
    """Hold ``run.json``, which no hash covers, against the arrays."""
    sizes = {
        "seeds": (run.settings.seeds, run.seeds),
        "folds": (run.settings.folds, len(np.unique(run.units.fold))),
        "variants": (len(run.variants), np.max(run.table.get("variant", 0)) + 1),
        "val_units": (len(run.units.validation), len(run.truth.validation)),
        "test_units": (len(run.units.test), len(run.truth.test)),
    }
    for name, (stated, found) in sizes.items():
        require(stated == found, f"run.json has {stated} {name}, but the arrays have {found}")
    for column in (*run.constants, *run.static_parameters, *run.scoring.columns):
        require(column in run.table, f"its table has no column {column!r}")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
