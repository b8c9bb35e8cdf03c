"""NASA's C-MAPSS turbofan data (Saxena and Goebel, 2008): find it, check it and parse it."""

import hashlib
import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from rul_jax.errors import InputError, require, require_known
from rul_jax.fleet.records import Dataset, Fleet
from rul_jax.settings import REFERENCE_CAP
from rul_jax.tables.files.header import CMAPSS_COLUMNS, CMAPSS_SETTINGS

SUBSETS = ("FD001", "FD002", "FD003", "FD004")
STANDARD_SENSORS = tuple(f"sensor_{i}" for i in (2, 3, 4, 7, 8, 9, 11, 12, 13, 14, 15, 17, 20, 21))

MIRRORS = {
    "https://data.nasa.gov/docs/legacy/CMAPSSData.zip": (
        "sha256:74bef434a34db25c7bf72e668ea4cd52afe5f2cf8e44367c55a82bfd91a5a34f"
    ),
    "https://zenodo.org/records/15346912/files/CMAPSSData.zip?download=1": (
        "md5:79a22f36e80606c69d0e9e4da5bb2b7a"
    ),
    "https://phm-datasets.s3.amazonaws.com/NASA/"
    "6.+Turbofan+Engine+Degradation+Simulation+Data+Set.zip": (
        "sha256:c9c5dec12a945a82e8bb4446589d7fb3cc057b5e5d81fa1a12e25ee9912ad3b2"
    ),
}

# The first 16 digits of the SHA-256 of NASA's train, test and RUL files.
_NASA_HASHES = {
    "FD001": ("963b5e22825b34d8", "3cda7109ce17bafb", "a19c8ec94931949d"),
    "FD002": ("dac6c4dbc4e7c1bd", "de7b5bf7e998a985", "c851dd96a6ea6998"),
    "FD003": ("2abbe9968cc5e8eb", "299babd63c8d987c", "df1e0566306b174a"),
    "FD004": ("27ef6160b6a1dcb2", "1dc675fff0624bac", "196b836b85a95ac7"),
}


def load_cmapss(subset: str, source: str | Path | None = None) -> Dataset:
    """Read one subset from a folder or zip: ``source``, else ``RUL_JAX_DATA``, else a download."""
    subset = subset.upper()
    require_known("C-MAPSS subset", subset, SUBSETS)
    path = Path(source or os.environ.get("RUL_JAX_DATA") or download()).expanduser()
    names = [f"{part}_{subset}.txt" for part in ("train", "test", "RUL")]
    files = _find(path, names)

    train, test = (_fleet(name, files[name]) for name in names[:2])
    left = _numbers(names[2], files[names[2]], width=1)[:, 0]
    require(
        len(left) == len(test.units),
        f"{names[2]} has {len(left)} values but {names[1]} has {len(test.units)} engines",
    )
    require(left.min() >= 0, f"{names[2]}: engine {left.argmin() + 1} has a negative RUL")
    test.left[:] = left

    hashes = {name: hashlib.sha256(files[name]).hexdigest() for name in names}
    differ = [
        name
        for name, known in zip(names, _NASA_HASHES[subset], strict=True)
        if not hashes[name].startswith(known)
    ]
    notes = (f"These files differ from NASA's: {', '.join(differ)}.",) if differ else ()
    origin = {"source": subset, "files": hashes, "differs_from_nasa": differ}
    return Dataset(subset, train, test, cap=REFERENCE_CAP, notes=notes, origin=origin)


def download(mirrors: Mapping[str, str] = MIRRORS, cache: Path | None = None) -> Path:
    """The cached archive, fetched from the first mirror whose file has the right hash."""
    import pooch  # slow to import, and seldom needed

    archive = (cache or pooch.os_cache("rul_jax")) / "CMAPSSData.zip"
    if archive.exists():
        return archive
    for url, known_hash in mirrors.items():
        try:
            pooch.retrieve(url, known_hash, archive.name, archive.parent, progressbar=True)
            return archive
        except (OSError, ValueError) as error:
            reason = "wrong hash" if type(error) is ValueError else type(error).__name__
    raise InputError(
        f"could not download C-MAPSS ({reason}); fetch {next(iter(mirrors))} yourself "
        "and set RUL_JAX_DATA to the zip or to its unpacked folder"
    )


def _find(path: Path, names: list[str]) -> dict[str, bytes]:
    """The named files, in any letter case, from a folder or from zips within zips."""
    require(path.exists(), f"{path} does not exist; set RUL_JAX_DATA to C-MAPSS's folder or zip")
    wanted = {name.lower(): name for name in names}

    def search(name: str, file: Path | zipfile.Path) -> Iterator[tuple[str, bytes]]:
        if name.lower() in wanted:
            yield wanted[name.lower()], file.read_bytes()
        elif name.lower().endswith(".zip") and not name.startswith("._"):
            with zipfile.ZipFile(io.BytesIO(file.read_bytes())) as archive:
                for member in archive.namelist():
                    yield from search(PurePosixPath(member).name, zipfile.Path(archive, member))

    inside = [*path.glob("*"), *path.glob("*/*")] if path.is_dir() else [path]
    found: dict[str, bytes] = {}
    for file in sorted(inside, key=lambda file: file.suffix == ".zip"):
        try:
            found = dict(search(file.name, file)) | found
        except zipfile.BadZipFile as error:
            raise InputError(f"{file} is cut off or is not a zip: {error}") from error
        if len(found) == len(names):
            return found
    raise InputError(f"{next(name for name in names if name not in found)} is not in {path}")


def _numbers(name: str, content: bytes, width: int) -> np.ndarray:
    """Parse rows of ``width`` numbers, or name the first line that is not one."""

    def parse(lines: list[str]) -> np.ndarray | None:
        try:
            rows = np.loadtxt(lines, ndmin=2, comments=None)
        except ValueError:
            return None
        return rows if rows.shape[1] == width and np.isfinite(rows).all() else None

    lines = content.decode("utf-8-sig", errors="replace").splitlines()
    require(any(map(str.strip, lines)), f"{name} is empty")
    if (rows := parse(lines)) is not None:
        return rows
    bad = next(i for i, line in enumerate(lines) if line.strip() and parse([line]) is None)
    raise InputError(
        f"{name}, line {bad + 1}: expected {width} finite numbers split by spaces, found "
        f"{len(lines[bad].split())} fields in {lines[bad][:30]!r}; is the file cut off or edited?"
    )


def _fleet(name: str, content: bytes) -> Fleet:
    rows = _numbers(name, content, width=2 + len(CMAPSS_COLUMNS))
    rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
    unit, cycle = rows[:, 0], rows[:, 1]
    repeated = (np.diff(unit) == 0) & (np.diff(cycle) == 0)
    if repeated.any():
        row = repeated.argmax()
        raise InputError(f"{name}: engine {unit[row]:g} has cycle {cycle[row]:g} twice")
    ids, first, lengths = np.unique(unit, return_index=True, return_counts=True)
    return Fleet(
        units=ids.astype(int).astype(str),
        lengths=lengths,
        start=cycle[first],
        age=cycle - np.repeat(cycle[first], lengths),
        readings=rows[:, 2:].astype(np.float32),
        columns=CMAPSS_COLUMNS,
        left=np.zeros(len(ids)),
        censored=np.zeros(len(ids), bool),
        settings=CMAPSS_SETTINGS,
        standard_sensors=STANDARD_SENSORS,
    )
