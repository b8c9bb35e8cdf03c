"""The run folder: plain files that open without this package, and that hold no code."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from rul_jax.data.files import write_csv
from rul_jax.errors import InputError, require
from rul_jax.study import setup
from rul_jax.study.run import Run
from rul_jax.sweep.checkpoint import write_atomically

FORMAT = 1
_FILES = ("arrays.safetensors", "weights.safetensors")


def save_run(run: Run, folder: str | Path) -> None:
    """Write a run. ``run.json`` comes last, so a folder that has it is complete."""
    folder = Path(folder)
    require(not (folder / "run.json").exists(), f"{folder} already holds a run")
    folder.mkdir(parents=True, exist_ok=True)
    baselines = run.table[~run.table.candidate].drop(columns=["candidate", "on_frontier"])
    write_csv(run.results.reset_index(names="row"), folder / "results.csv")
    write_csv(baselines.reset_index(names="row"), folder / "baselines.csv")
    write_csv(run.predictions, folder / "predictions.csv")

    # The table is stored again beside the arrays, so that saving over a CSV loses nothing.
    table = {"table": json.dumps(run.table.to_dict("list"))}
    for name, arrays, metadata in (("arrays", run.arrays, table), ("weights", run.weights, None)):
        contiguous = {key: np.asarray(value, order="C") for key, value in arrays.items()}
        content = safetensors.numpy.save(contiguous, metadata)  # save_file ignores the umask
        write_atomically(folder / f"{name}.safetensors", content)
    record = {
        "format": FORMAT,
        "settings": setup.to_json(run.settings),
        "picks": run.picks,
        "gain_over_shift": run.gain and run.gain._asdict(),
        "hypervolume": {"reference": run.reference.tolist(), **run.hypervolumes},
        "sha256": _digests(folder),
    }
    write_atomically(folder / "run.json", json.dumps(record | run.info, indent=1).encode())


def load_run(folder: str | Path, **own: Any) -> Run:
    """Open a run folder. Pass again any ``model``, ``loss`` or ``optimizer`` of your own."""
    folder = Path(folder)
    unfinished = "; repeat its sweep command to finish it" if any(folder.glob("partial-*")) else ""
    require((folder / "run.json").is_file(), f"{folder} holds no finished run{unfinished}")
    try:
        info = json.loads((folder / "run.json").read_bytes())
        require(
            info.pop("format") <= FORMAT,
            f"{folder} is in a newer format than this version reads ({FORMAT}); upgrade rul-jax",
        )
        recorded = info.pop("sha256")
        for name, digest in _digests(folder).items():
            require(digest == recorded[name], f"{folder} is damaged: {name} has changed")
        with safetensors.safe_open(folder / "arrays.safetensors", "numpy") as file:
            table = pd.DataFrame(json.loads(file.metadata()["table"]))
        arrays, weights = (safetensors.numpy.load_file(folder / name) for name in _FILES)
        settings = setup.from_json(info.pop("settings"))
        info = {key: info[key] for key in _INFO}
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder} is damaged: {type(error).__name__}: {error}") from error
    return Run(dataclasses.replace(settings, **own), info, table, arrays, weights)


_INFO = (
    *("data", "versions", "device", "steps", "members", "member_steps", "train_seconds"),
    *("constants", "mse_row", "val_units", "test_units"),
)


def _digests(folder: Path) -> dict[str, str]:
    digests = {}
    for name in _FILES:
        with (folder / name).open("rb") as file:
            digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests
