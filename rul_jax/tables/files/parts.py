"""The tables in a file, folder, archive or workbook, each with a way to read it."""

import dataclasses
import functools
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd

from rul_jax.errors import require
from rul_jax.tables.files.header import NoTable
from rul_jax.tables.files.limits import Tally, require_expansion
from rul_jax.tables.files.text import read_text
from rul_jax.tables.files.unpack import File, unpack
from rul_jax.tables.files.workbook import open_workbook, read_worksheet
from rul_jax.tables.sheet import Sheet, letters, listed

_TABLE = r"(?i)(?!read_?me|licen[cs]e)([^.]*|.*\.(csv|tsv|tab|txt|dat|parquet|pq|xls[xmb]?|ods))"
_TOTAL = r"(?i)(grand )?totals?|sum|average|mean"
_INDEX = r"index|level0|unnamed\d+|row(id|no|number)?"


class Part(NamedTuple):
    """A file or a worksheet."""

    name: PurePosixPath
    """Starting with the name of what the user gave."""
    read: Callable[[], Sheet]


def find_parts(path: Path, scratch: Path, is_id: Callable[[str], object]) -> list[Part]:
    """Everything at or under ``path``, which may lead into an archive or a workbook."""
    root = next(place for place in (path, *path.parents) if place.exists())
    require(root == path or root.is_file(), f"{path}: no such file")
    tally = Tally(str(root), root.stat().st_size if root.is_file() else 0)
    files = list(unpack(File(PurePosixPath(root.resolve().name), root), scratch, tally))
    parts = [part for file in files for part in _parts_of(file, root, files, tally, is_id)]
    require(parts, f"{root} holds no files")
    parts.sort(key=lambda part: part.name)

    wanted = path.relative_to(root).parts
    chosen = [part for part in parts if part.name.parts[1:][: len(wanted)] == wanted]
    inside = listed(["/".join(part.name.parts[1:]) for part in parts], 10)
    require(chosen, f"{root} holds no {'/'.join(wanted)!r}; it holds {inside}")
    return chosen


def _parts_of(
    file: File, root: Path, files: list[File], tally: Tally, is_id: Callable[[str], object]
) -> Iterator[Part]:
    name = str(root.joinpath(*file.name.parts[1:]))
    with file.path.open("rb") as source:
        magic = source.read(4)
    if len(files) > 1 and not re.fullmatch(_TABLE, file.name.name):
        yield Part(file.name, functools.partial(_refuse, name))
    elif magic == b"PAR1":
        yield Part(file.name, functools.partial(_read_parquet, name, file.path, tally))
    elif magic == b"\xd0\xcf\x11\xe0" or (magic == b"PK\x03\x04" and zipfile.is_zipfile(file.path)):
        book = open_workbook(name, file.path)
        for title in book.sheet_names:
            where = f"{name}/{title}" if len(book.sheet_names) > 1 else name
            read = functools.partial(read_worksheet, where, book, title, tally)
            yield Part(file.name / title, read)
    else:
        yield Part(file.name, functools.partial(read_text, name, file.path, tally, is_id))


def _refuse(name: str) -> Sheet:
    raise NoTable(f"{name} is not named like a table")


def _read_parquet(name: str, path: Path, tally: Tally) -> Sheet:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    tally.add_rows(metadata.num_rows, metadata.num_columns)
    unpacked = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    require_expansion(name, path.stat().st_size, unpacked)
    # Runs of equal values take next to no room in the file, and 8 bytes each in memory.
    require_expansion(name, 8 * path.stat().st_size, 8 * metadata.num_rows * metadata.num_columns)
    texts = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
    table = pyarrow.parquet.ParquetFile(path, read_dictionary=texts).read()
    return sheet_of(table.to_pandas(split_blocks=True, self_destruct=True), name)


def sheet_of(frame: pd.DataFrame, name: str = "the table") -> Sheet:
    """A frame as a sheet. A named index becomes columns."""
    levels = [level for level in frame.index.names if level and level not in frame]
    frame = frame.reset_index(levels) if levels else frame.copy(deep=False)
    frame.index, frame.columns = pd.RangeIndex(1, len(frame) + 1), [str(c).strip() for c in frame]
    for i in np.flatnonzero(frame.dtypes == "object"):
        if pd.api.types.infer_dtype(frame.iloc[:, i]) in ("bytes", "mixed", "unknown-array"):
            frame.isetitem(i, frame.iloc[:, i].map(str, na_action="ignore"))  # such as lists
    return Sheet(name, frame)


def is_row_number(column: str) -> bool:
    """Whether a column has no name, or the one that an export gives to its rows' numbers."""
    return not column or bool(re.fullmatch(_INDEX, letters(column)))


def _without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """A line that repeats the header is as good as empty."""

    def says_nothing(values: pd.Series) -> pd.Series:
        is_name = values.dtype.kind == "O" and values.astype("string").str.strip() == values.name
        return (values.isna() | is_name).fillna(True).astype(bool)

    doubted = np.flatnonzero(says_nothing(frame.iloc[:, 0]))
    empty = doubted[frame.iloc[doubted].apply(says_nothing).all(axis=1)] if len(doubted) else []
    return frame.iloc[np.delete(np.arange(len(frame)), empty)] if len(empty) else frame


def tidied(sheet: Sheet, is_id: Callable[[str], object]) -> Sheet:
    """The sheet without its column of row numbers, its empty rows and its row of totals."""
    frame = sheet.frame.rename(columns=str.strip)
    is_index = [is_row_number(column) and not is_id(column) for column in frame]
    if any(is_index):
        frame = frame.loc[:, [not found for found in is_index]]
    repeated = frame.columns[frame.columns.duplicated()]
    require(repeated.empty, f"{sheet.name} has two columns named {listed(repeated, 1)}; rename one")
    frame = _without_empty_rows(frame) if frame.size else frame
    if frame.size and re.fullmatch(_TOTAL, str(frame.iloc[-1, 0]).strip()):
        frame = frame.iloc[:-1]
    if not frame.size:
        raise NoTable(f"{sheet.name} has no rows of data")
    return dataclasses.replace(sheet, frame=frame)
