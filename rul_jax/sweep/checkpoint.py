"""Finished chunks on disk, so that a killed sweep can resume.

A chunk is filed under a hash of all that went into it, and carries a hash of its own bytes. So one
that is stale or damaged is never loaded: it is trained again.
"""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
import safetensors.numpy

from rul_jax.errors import InputError, require
from rul_jax.files import write_atomically

_HASH_BYTES = 32


def pack(leaves: Sequence[np.ndarray]) -> bytes:
    """Arrays as bytes."""
    arrays = {str(i): np.asarray(leaf, order="C") for i, leaf in enumerate(leaves)}
    return safetensors.numpy.save(arrays)


def unpack(content: bytes) -> list[np.ndarray]:
    """The inverse of `pack`."""
    arrays = safetensors.numpy.load(content)
    return [arrays[str(i)] for i in range(len(arrays))]


def fingerprint(*trees: Any) -> str:
    """A hash of pytrees of arrays and text."""
    return hashlib.sha256(pack([*map(_as_array, jax.tree.leaves(trees))])).hexdigest()[:32]


def _as_array(leaf: Any) -> np.ndarray:
    return np.frombuffer(leaf.encode(), np.uint8) if isinstance(leaf, str) else np.asarray(leaf)


@dataclass(frozen=True)
class Checkpoint:
    """One process's scratch folder within a run folder."""

    folder: Path

    @property
    def has_work(self) -> bool:
        """Whether there is any chunk to resume from."""
        return any(self.folder.glob("*.chunk"))

    def agree(self, name: str, identity: dict[str, Any]) -> None:
        """Record what is being computed, or refuse if chunks of something else are here."""
        identity = json.loads(json.dumps(identity))
        before = self.recall(name) or identity
        changed = [key for key in identity if identity[key] != before.get(key)]
        require(
            not changed,
            f"{self.folder.parent} holds an unfinished sweep that differs in "
            f"{', '.join(changed)}; repeat that command to finish it, or choose another --out",
        )
        self.note(name, identity)

    def note(self, name: str, facts: dict[str, Any]) -> None:
        """Keep some facts for `recall`."""
        self._write(f"{name}.note", json.dumps(facts).encode())

    def recall(self, name: str) -> dict[str, Any] | None:
        """What was noted, if any work came of it."""
        content = self._read(f"{name}.note") if self.has_work else None
        return None if content is None else json.loads(content)

    def save(self, name: str, content: bytes) -> None:
        """Store one chunk."""
        self._write(f"{name}.chunk", content)

    def load(self, name: str) -> bytes | None:
        """A stored chunk; ``None`` if it is absent or damaged."""
        return self._read(f"{name}.chunk")

    def discard(self) -> None:
        """Forget every chunk."""
        for path in self.folder.glob("*.chunk"):
            path.unlink()

    def _write(self, name: str, content: bytes) -> None:
        write_atomically(self.folder / name, hashlib.sha256(content).digest() + content)

    def _read(self, name: str) -> bytes | None:
        path = self.folder / name
        stored = path.read_bytes() if path.exists() else b""
        digest, content = stored[:_HASH_BYTES], stored[_HASH_BYTES:]
        return content if hashlib.sha256(content).digest() == digest else None


@contextlib.contextmanager
def lock_folder(out: Path) -> Iterator[Checkpoint]:
    """Become the one writer of a run folder. Scratch files stay only if there is work to resume."""
    checkpoint = Checkpoint(out / f"partial-{jax.process_index()}")
    checkpoint.folder.mkdir(parents=True, exist_ok=True)
    try:
        # The system frees this lock when its owner dies, so a kill leaves nothing stale.
        lock = filelock.FileLock(checkpoint.folder / "lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise InputError(f"another sweep is writing to {out}") from error
    try:
        with lock:
            yield checkpoint
            checkpoint.discard()
    finally:
        if not checkpoint.has_work:
            shutil.rmtree(checkpoint.folder, ignore_errors=True)
