"""Finished chunks on disk, so that a killed sweep can resume."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
import safetensors.numpy

from rul_jax.errors import InputError, require

_RUN_FILES = (
    *("results.csv", "baselines.csv", "predictions.csv", "arrays.safetensors"),
    *("weights.safetensors", "report.html", "figures", "tables"),
)


def write_atomically(path: Path, content: bytes) -> None:
    """Leave either the whole file or none of it."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_bytes(content)
    draft.replace(path)


@dataclass(frozen=True)
class Checkpoint:
    """One process's scratch folder within a run folder."""

    folder: Path

    def agree(self, name: str, identity: dict[str, Any]) -> None:
        """Record what is being computed, or refuse if chunks of something else are here."""
        path, identity = self.folder / f"{name}.json", json.loads(json.dumps(identity))
        if (before := self.recall(name)) is not None:
            changed = [key for key in identity if identity[key] != before.get(key)]
            require(
                not changed,
                f"{self.folder.parent} holds an unfinished sweep that differs in "
                f"{', '.join(changed)}; repeat that command to finish it, or choose another --out",
            )
        write_atomically(path, json.dumps(identity).encode())

    def recall(self, name: str) -> dict[str, Any] | None:
        """What `agree` recorded, if any work came of it."""
        path = self.folder / f"{name}.json"
        begun = path.exists() and any(self.folder.glob("*.safetensors"))
        return json.loads(path.read_text()) if begun else None

    def discard(self) -> None:
        """Forget every chunk."""
        for path in self.folder.glob("*.safetensors"):
            path.unlink()

    def save(self, name: str, leaves: list[np.ndarray]) -> None:
        """Store one chunk."""
        arrays = {str(i): np.asarray(leaf, order="C") for i, leaf in enumerate(leaves)}
        write_atomically(self.folder / f"{name}.safetensors", safetensors.numpy.save(arrays))

    def load(self, name: str) -> list[np.ndarray] | None:
        """A stored chunk; ``None`` if it is absent, or was cut short by a power failure."""
        try:
            arrays = safetensors.numpy.load_file(self.folder / f"{name}.safetensors")
        except (FileNotFoundError, safetensors.SafetensorError):
            return None
        return [arrays[str(i)] for i in range(len(arrays))]


@contextlib.contextmanager
def claim(out: Path) -> Iterator[Checkpoint]:
    """Become the one writer of a run folder. Scratch files stay only if there is work to resume."""
    folder = out / f"partial-{jax.process_index()}"
    finished = f"{out} already holds a run; choose another --out, or delete it"
    require(not (out / "run.json").exists(), finished)
    if not any(out.glob("partial-*/*.safetensors")):  # else they are from a save that was cut off
        for name in _RUN_FILES:
            require(not (out / name).exists(), f"{out} already holds {name}; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # The system frees this lock when its owner dies, so a kill leaves nothing stale.
        lock = filelock.FileLock(folder / "lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise InputError(f"another sweep is writing to {out}") from error
    finished_here = False
    try:
        with lock:
            require(not (out / "run.json").exists(), finished)
            yield Checkpoint(folder)
        finished_here = True
    finally:
        if finished_here or not any(folder.glob("*.safetensors")):
            shutil.rmtree(folder, ignore_errors=True)
