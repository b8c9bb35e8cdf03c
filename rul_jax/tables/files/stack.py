"""Stack the parts of a table. Each is read, or named as skipped."""

import collections
import csv
import dataclasses
import lzma
import os
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from rul_jax.errors import InputError, require
from rul_jax.tables.files.header import NoTable
from rul_jax.tables.files.limits import Tally
from rul_jax.tables.files.parts import Part, find_parts, sheet_of, tidied
from rul_jax.tables.names import is_usual_id
from rul_jax.tables.sheet import Sheet, letters, listed

type Table = str | Path | pd.DataFrame | Sheet

_UNREADABLE = (OSError, ValueError, EOFError, KeyError, RuntimeError, csv.Error)
_CORRUPT = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)
_SMALL = 0.1  # a table of other columns is skipped if it has under this share of the cells


def read_table(table: Table, ids: tuple[str, ...] = ()) -> Sheet:
    """Open a frame, a file, or all the files in a folder or an archive.

    A path may lead into an archive or a workbook, as ``book.xlsx/Train`` does. The ``ids``, and
    columns with an id's usual names, are never read as numbers, so ``007`` stays ``007``.
    """

    def is_id(column: str) -> bool:
        return is_usual_id(column) or letters(column) in map(letters, ids)

    if isinstance(table, Sheet):
        return table
    if isinstance(table, pd.DataFrame):
        Tally("the table").add_rows(*table.shape)
        return tidied(sheet_of(table), is_id)
    require(isinstance(table, str | os.PathLike), "give a table as a path or a pandas frame")
    with tempfile.TemporaryDirectory() as scratch:
        with _reading(str(table)):
            parts = find_parts(Path(table), Path(scratch), is_id)
        sheets, skipped = _read_each(str(table), parts, is_id)
    records, others = _records_and_others(str(table), sheets)
    _require_one_purpose(str(table), list(records))
    return dataclasses.replace(_stacked(str(table), records), skipped=skipped | others)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _UNREADABLE + _CORRUPT as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{name} cannot be read as a table: {reason}") from error


def _inner(name: PurePosixPath) -> str:
    """A part's name within what the user gave."""
    return "/".join(name.parts[1:]) or name.name


def _read_each(
    name: str, parts: list[Part], is_id: Callable[[str], object]
) -> tuple[dict[str, Sheet], dict[str, str]]:
    """The tables; and the parts that hold none. A table that cannot be read is an error."""
    sheets, skipped = {}, {}
    for part in parts:
        inner = _inner(part.name)
        try:
            with _reading(name if len(parts) == 1 else f"{inner!r} in {name}"):
                sheets[inner] = tidied(part.read(), is_id)
        except NoTable:
            if len(parts) == 1:
                raise
            skipped[inner] = "no table"
    require(sheets, f"{name} holds no table, but only {listed(skipped, 10)}")
    return sheets, skipped


def _records_and_others(
    name: str, sheets: dict[str, Sheet]
) -> tuple[dict[str, Sheet], dict[str, str]]:
    """The records are the parts that share most columns with the largest one."""
    largest = max(sheets, key=lambda part: sheets[part].frame.size)
    usual = set(map(letters, sheets[largest].frame))

    def is_alike(sheet: Sheet) -> bool:
        own = set(map(letters, sheet.frame))
        return len(own & usual) >= 0.6 * len(own | usual)

    records = {part: sheet for part, sheet in sheets.items() if is_alike(sheet)}
    others = {part: sheet for part, sheet in sheets.items() if part not in records}
    cells = sum(sheet.frame.size for sheet in records.values())
    if sum(sheet.frame.size for sheet in others.values()) > _SMALL * cells:
        raise InputError(
            f"{name}: {largest!r} and {next(iter(others))!r} have different columns; "
            f"name one of them, as in {name}/{largest}"
        )
    return records, {part: f"other columns: {listed(s.columns, 8)}" for part, s in others.items()}


def _require_one_purpose(name: str, parts: list[str]) -> None:
    """Test units stop before their failure, so they must not pass for training units."""
    by_purpose = collections.defaultdict(list)
    for part in parts:
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", part)
        by_purpose[any(re.fullmatch(r"(?i)train(ing)?|learning", w) for w in words)].append(part)
    if len(by_purpose) > 1:
        train, other = (f"{name}/{by_purpose[is_train][0]}" for is_train in (True, False))
        raise InputError(
            f"{name} holds training units and others, which are never stacked; "
            f"give {train}, and maybe --test {other}"
        )


def _stacked(name: str, sheets: dict[str, Sheet]) -> Sheet:
    first, *others = sheets.values()
    frame, lacking = first.frame, {}
    if others:
        spelling = {letters(column): column for column in first.frame}

        def respelt(column: str) -> str:
            return column if column in first.frame else spelling.setdefault(letters(column), column)

        frames = {part: sheet.frame.rename(columns=respelt) for part, sheet in sheets.items()}
        Tally(name).add_rows(sum(map(len, frames.values())), len(spelling))
        frame = pd.concat(frames.values())
        lacking = {c: part for part, own in frames.items() for c in frame if c not in own}
    added = _origins(frame, {part: len(sheet.frame) for part, sheet in sheets.items()})
    decimal = "," if any(sheet.decimal == "," for sheet in sheets.values()) else "."
    return Sheet(name, frame.assign(**added), decimal, tuple(added), lacking=lacking)


def _origins(frame: pd.DataFrame, rows: dict[str, int]) -> dict[str, pd.Categorical]:
    """The columns ``file`` and, if there are several, ``folder``."""
    files = _short_names(list(rows))
    origins = {"file": files, "folder": [file.rpartition("/")[0] for file in files]}
    part = np.repeat(range(len(rows)), list(rows.values()))
    taken = set(map(letters, frame))
    return {
        f"source {kind}" if kind in taken else kind: pd.Categorical(names)[part]
        for kind, names in origins.items()
        if all(names)
    }


def _short_names(parts: list[str]) -> list[str]:
    """Without the suffix, and without the folders and file names that all have in common."""
    bare = [re.sub(r"\.[a-zA-Z]\w*(?=/|$)", "", part).split("/") for part in parts]
    common = set.intersection(*map(set, bare))
    short = ["/".join(step for step in steps if step not in common) or steps[-1] for steps in bare]
    return short if len(set(short)) == len(parts) else parts
