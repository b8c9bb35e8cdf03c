"""Every file in a folder, an archive or a compressed file, as a plain file on disk."""

import bz2
import gzip
import lzma
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from rul_jax.errors import require
from rul_jax.tables.files import limits
from rul_jax.tables.files.limits import Tally, require_expansion

_COMPRESSED: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DEEPEST = 4  # archives within archives
_BLOCK = 2**22


class File(NamedTuple):
    """A file, and its name within whatever the user named."""

    name: PurePosixPath
    path: Path


def unpack(file: File, scratch: Path, tally: Tally, depth: int = 0) -> Iterator[File]:
    """The plain files that ``file`` stands for. Those from archives are written to ``scratch``."""
    require(
        depth <= _DEEPEST, f"{tally.name} has archives over {_DEEPEST} deep, which is the limit"
    )
    suffix = file.name.suffix.lower()
    if file.path.is_dir():
        inside = _in_folder(file)
    elif suffix == ".zip":
        inside = _in_zip(file, scratch, tally)
    elif suffix == ".tar":
        inside = _in_tar(file, scratch, tally)
    elif suffix in (*_COMPRESSED, ".tgz"):
        inside = _decompressed(file, scratch, tally)
    else:
        tally.add_file(file.path.stat().st_size)
        yield file
        return
    for member in inside:
        yield from unpack(member, scratch, tally, depth + 1)


def _is_hidden(name: str) -> bool:
    """What systems and editors leave beside a user's files."""
    folders_and_file = [part for part in PurePosixPath(name).parts if part != ".."]
    return any(part.startswith((".", "__MACOSX", "~$")) for part in folders_and_file)


def _in_folder(folder: File) -> Iterator[File]:
    for path in folder.path.rglob("*"):
        name = path.relative_to(folder.path).as_posix()
        if path.is_file() and not _is_hidden(name):
            yield File(folder.name / name, path)


def _new_file(scratch: Path) -> IO[bytes]:
    """Under a name of our own, so that an archive has no say in where it is written."""
    return tempfile.NamedTemporaryFile(dir=scratch, delete=False)


def _extracted(archive: File, name: str, source: IO[bytes], scratch: Path) -> File:
    with source, _new_file(scratch) as target:
        shutil.copyfileobj(source, target)
    return File(archive.name / name.lstrip("/"), Path(target.name))


def require_small_zip(name: str, path: Path) -> None:
    """A zip states its members' sizes, and Python reads no further than it states."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    require_expansion(name, path.stat().st_size, unpacked)


def _in_zip(file: File, scratch: Path, tally: Tally) -> Iterator[File]:
    require_small_zip(tally.name, file.path)
    with zipfile.ZipFile(file.path) as archive:
        for member in archive.infolist():
            if not member.is_dir() and not _is_hidden(member.filename):
                yield _extracted(file, member.filename, archive.open(member), scratch)


def _in_tar(file: File, scratch: Path, tally: Tally) -> Iterator[File]:
    with tarfile.open(file.path, "r:") as archive:
        members = [m for m in archive if m.isfile() and not _is_hidden(m.name)]
        require_expansion(tally.name, file.path.stat().st_size, sum(m.size for m in members))
        for member in members:
            source = archive.extractfile(member)
            assert source is not None
            yield _extracted(file, member.name, source, scratch)


def _decompressed(file: File, scratch: Path, tally: Tally) -> Iterator[File]:
    """The size is not stated, so it is forecast from how the part so far has expanded."""
    is_tar = file.name.suffix.lower() == ".tgz"
    opener = _COMPRESSED.get(file.name.suffix.lower(), gzip.open)
    size = file.path.stat().st_size
    with file.path.open("rb") as packed, opener(packed) as source, _new_file(scratch) as target:
        while target.write(source.read(_BLOCK)):
            if target.tell() > limits.ALWAYS_UNPACKED // 4:
                require_expansion(tally.name, size, target.tell() * size // packed.tell())
    yield File(file.name.with_suffix(".tar" if is_tar else ""), Path(target.name))
