"""Read a table as people save it. This module knows formats, and nothing about fleets."""

import csv
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from rul_jax.data import cmapss
from rul_jax.errors import InputError, require

MAX_BYTES = 4 * 2**30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 1000

Table: TypeAlias = str | Path | pd.DataFrame

_HEAD = 200  # rows searched for the header
_MISSING = ["", "-", "--", "?", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>"]
_INDEX = re.compile(r"|index|level0|unnamed\d+|row(id|no|number)?")
_UNREADABLE = (OSError, ValueError, EOFError, KeyError, csv.Error)
_CORRUPT = (zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def plain(name: object) -> str:
    """A column's name without case, punctuation or a bracketed unit: ``Unit ID`` is ``unitid``."""
    return re.sub(r"[\W_]|\(.*?\)|\[.*?\]", "", str(name).casefold())


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table whose index holds the row numbers that its owner sees."""

    name: str
    frame: pd.DataFrame
    decimal: str = "."

    def error(self, row: int, column: str, problem: str) -> InputError:
        """An error about the cell at position ``row``."""
        return InputError(f"{self.name}, row {self.frame.index[row]}, column {column!r}: {problem}")

    def named(self, name: str) -> str:
        """The column called ``name``, exactly or else in any case and punctuation."""
        alike = [column for column in self.frame if plain(column) == plain(name)]
        require(
            name in self.frame or len(alike) == 1,
            f"{self.name} has no column {name!r}; it has {', '.join(map(repr, self.frame))}",
        )
        return name if name in self.frame else alike[0]

    def matching(self, pattern: str) -> list[str]:
        """The columns whose `plain` names match."""
        return [column for column in self.frame if re.fullmatch(pattern, plain(column))]

    def text(self, column: str) -> pd.Series:
        """A column as stripped text, with "" for an empty cell."""
        values = self.frame[column]
        if values.dtype.kind == "f" and (values.dropna() % 1 == 0).all():
            values = values.astype("Int64")
        return values.astype("string").fillna("").str.strip()

    def is_numeric(self, column: str) -> bool:
        """Whether the column is meant as numbers: most of its filled cells start like one."""
        if self.frame[column].dtype.kind in "biufM":
            return self.frame[column].dtype.kind != "M"
        text = self.text(column)
        text = text[~text.str.lower().isin(_MISSING)]
        number = text.str.fullmatch(r"[-+\u2212]?[\d.,\s\u00a0']*\d\.?([eE][-+]?\d+)?\s*%?")
        dotted_date = text.str.fullmatch(r"\d\d?\.\d\d?\.\d\d(\d\d)?")
        return bool((number & ~dotted_date).sum() > len(text) / 2)

    def numbers(self, column: str) -> np.ndarray:
        """A column as float64, with NaN for an empty cell. Anything else is an error."""
        values = self.frame[column]
        if values.dtype.kind in "biuf":
            numbers = values.to_numpy(float, na_value=np.nan)
            bad = np.abs(numbers) > 1e38
        else:
            text = self.text(column).str.replace("\u2212", "-")
            missing = text.str.lower().isin(_MISSING)
            if self.decimal == ",":  # swap, so that a stray point is refused and not misread
                text = text.str.replace(".", "point").str.replace(",", ".")
            numbers = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
            bad = ~(np.abs(numbers) <= 1e38) & ~missing.to_numpy(bool)
        for row in np.flatnonzero(bad)[:1]:
            raise self.error(
                row,
                column,
                f"{str(values.iloc[row])[:40]!r} is not a plain finite number like "
                f"1234{self.decimal}5; correct or empty the cell, or --ignore the column",
            )
        return numbers

    def filled(self, column: str, empty: np.ndarray) -> None:
        """Refuse the first of the ``empty`` cells."""
        for row in np.flatnonzero(empty)[:1]:
            raise self.error(row, column, "the cell is empty; fill it or delete the row")

    def dates(self, column: str, date_format: str | None) -> pd.Series:
        """A column as UTC timestamps, refusing to guess between day-first and month-first."""
        values = self.frame[column]
        if values.dtype.kind == "M":
            self.filled(column, values.isna().to_numpy())
            return pd.to_datetime(values, utc=True)
        text = self.text(column)
        self.filled(column, (text == "").to_numpy(bool))
        if date_format or text.str.match(r"\d{4}\D").all():
            ways: list[dict] = [{"format": date_format or "ISO8601"}]
        else:
            ways = [{"format": "mixed", "dayfirst": first} for first in (True, False)]
        codes, distinct = pd.factorize(text)
        readings = [pd.to_datetime(distinct, utc=True, errors="coerce", **way) for way in ways]
        for row in np.flatnonzero(readings[0].isna()[codes])[:1]:
            problem = "is not a number or a date; correct it, or give its --date-format"
            raise self.error(row, column, f"{text.iloc[row]!r} {problem}")
        differ = (readings[0] != readings[-1])[codes]
        if differ.any():
            # A leading or second number above 12 settles the order for the whole column.
            leading = distinct.str.extract(r"(\d+)\D(\d+)").astype(float).max()
            if (leading > 12).sum() != 1:
                row = int(differ.argmax())
                problem = "could be day-first or month-first; give --date-format, such as %d/%m/%Y"
                raise self.error(row, column, f"{text.iloc[row]!r} {problem}")
            readings = readings[:1] if leading[0] > 12 else readings[1:]
        return pd.Series(readings[0][codes], index=text.index)


def read_sheet(table: Table, is_text: Callable[[str], object] = lambda name: False) -> Sheet:
    """Open a frame, or a CSV, TSV, spaced text, Parquet or xlsx file, compressed or not.

    Columns whose names satisfy ``is_text`` are never read as numbers, so ``007`` stays ``007``.
    """
    if isinstance(table, pd.DataFrame):
        name, frame, decimal = "the table", _from_frame(table), "."
    else:
        name = str(table)
        require(Path(table).is_file(), f"{name}: no such file")
        try:
            frame, decimal = _read_file(Path(table), is_text)
        except InputError:
            raise
        except _UNREADABLE + _CORRUPT as error:
            reason = " ".join(str(error).split())
            raise InputError(f"{name} cannot be read as a table: {reason}") from error
    _require_size(name, *frame.shape)
    frame = frame.set_axis([str(column).strip() for column in frame], axis=1)
    frame = frame.loc[:, [not _INDEX.fullmatch(plain(c)) or bool(is_text(c)) for c in frame]]
    for column in frame.columns[frame.columns.duplicated()][:1]:
        raise InputError(f"{name} has two columns named {column!r}; rename one")
    frame = frame.dropna(how="all")
    require(frame.size, f"{name} has no rows of data")
    return Sheet(name, frame, decimal)


def _require_size(name: str, rows: int, columns: int) -> None:
    require(rows <= MAX_ROWS, f"{name} has {rows:,} rows; the limit is {MAX_ROWS:,}")
    require(columns <= MAX_COLUMNS, f"{name} has {columns} columns; the limit is {MAX_COLUMNS}")


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.reset_index([n for n in frame.index.names if n and n not in frame] or None)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _read_file(path: Path, is_text: Callable[[str], object]) -> tuple[pd.DataFrame, str]:
    import charset_normalizer
    import fsspec
    import pyarrow.parquet

    too_large = f"{path} is over the limit of {MAX_BYTES / 2**30:g} GiB, uncompressed"
    require(path.stat().st_size <= MAX_BYTES, too_large)
    with fsspec.core.OpenFile(fsspec.filesystem("file"), str(path), compression="infer") as file:
        content = file.read(MAX_BYTES + 1)
    require(len(content) <= MAX_BYTES, too_large)

    if content.startswith(b"PAR1"):
        metadata = pyarrow.parquet.read_metadata(io.BytesIO(content))
        _require_size(str(path), metadata.num_rows, metadata.num_columns)
        return _from_frame(pd.read_parquet(io.BytesIO(content))), "."
    if content.startswith(b"PK"):
        cells = pd.read_excel(io.BytesIO(content), header=None, dtype=object, na_filter=False)
        skip, names = _header(str(path), cells.head(_HEAD).astype(str).to_numpy().tolist())
        frame = cells.iloc[skip:].set_axis(names, axis=1).replace("", np.nan).infer_objects()
        return frame.set_axis(frame.index + 1), "."

    candidates = ["utf_8", "utf_16", "cp1252"]
    match = charset_normalizer.from_bytes(content, cp_isolation=candidates, threshold=1).best()
    if match is None:
        raise InputError(f"{path} is not text, Parquet or xlsx; save it as CSV in UTF-8")
    encoding = match.encoding
    del match  # it holds a decoded copy of the file
    return _read_text(str(path), content, encoding, is_text)


def _read_text(
    name: str, content: bytes, encoding: str, is_text: Callable[[str], object]
) -> tuple[pd.DataFrame, str]:
    head = content[: 2**22].decode(encoding, errors="ignore").lstrip("\ufeff")
    lines = [line.rstrip("\r\n") for line in io.StringIO(head, newline="")][:_HEAD]
    body = [line for line in lines if re.search(r"\d", line) and not line.startswith("#")]
    require(body, f"{name} has no rows of data")
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", "|", ","]  # a comma may be a decimal mark; the others cannot
    try:
        sample = re.sub(r'"[^"]*"', "x", "\n".join(body[len(body) // 2 :])).replace("'", "")
        delimiter = sniffer.sniff(sample, "".join(sniffer.preferred)).delimiter
    except csv.Error:
        delimiter = max(sniffer.preferred, key=sample.count)
        delimiter = delimiter if sample.count(delimiter) > sample.count("\n") else " "
    spaced = delimiter == " "
    stripped = map(str.strip, lines) if spaced else lines
    rows = list(csv.reader(stripped, delimiter=delimiter, skipinitialspace=True))
    skip, names = _header(name, rows)
    _require_size(name, content.count(b"\n") - _HEAD, len(names))

    as_text = [i for i, column in enumerate(names) if is_text(column.strip())]
    decimal = _decimal(name, [c for r in rows[skip:] for i, c in enumerate(r) if i not in as_text])
    frame = pd.read_csv(
        io.BytesIO(content),
        encoding=encoding.replace("utf_8", "utf_8_sig"),
        sep=r"\s+" if spaced else delimiter,
        decimal=decimal,
        skiprows=skip,
        names=range(len(names)),
        dtype=dict.fromkeys(as_text, "string"),
        keep_default_na=False,
        na_values=[""],
        skipinitialspace=True,
        skip_blank_lines=False,
    )
    require(isinstance(frame.index, pd.RangeIndex), f"{name} has rows longer than its header")
    return frame.set_axis(names, axis=1).set_axis(frame.index + skip + 1), decimal


def _header(name: str, rows: list[list[Any]]) -> tuple[int, list[str]]:
    """How many rows come before the data, and the columns' names."""

    def count(row: list[str], pattern: str) -> int:
        return sum(bool(re.fullmatch(pattern, cell.strip())) for cell in row)

    filled = [count(row, r"(?s).+") for row in rows]
    numeric = [count(row, r"[-+]?[\d.,]*\d([eE][-+]?\d+)?") for row in rows]
    require(any(numeric), f"{name} has no rows of numbers")
    usual = np.median([n for n in numeric if n])
    most = np.median([n for n, numbers in zip(filled, numeric, strict=True) if numbers])
    data = next(i for i, n in enumerate(numeric) if n >= usual / 2 and filled[i] > most / 2)
    if data == 0 and numeric[0] < min(filled[0], usual):  # a header with numbers for names
        data = 1
    width = max(len(row) for row in rows[data:] or rows)
    # The header is the last row above the data that is about as full; any title is above that.
    for row in reversed(range(data)):
        if filled[row] >= max(filled[:data]) - 1 and filled[row] > most / 2 and not numeric[row]:
            break
    else:
        row = data - 1
    if row >= 0 and filled[row] > most / 2:
        return row + 1, [*rows[row], *[""] * (width - len(rows[row]))]
    require(
        filled[data] == 2 + len(cmapss.COLUMNS),
        f"{name} has no header; add a first row that names the columns",
    )
    return data, ["unit", "cycle", *cmapss.COLUMNS, *[""] * (width - filled[data])]


def _decimal(name: str, cells: list[str]) -> str:
    """The decimal mark, where the cells show it."""
    commas = [cell for cell in map(str.strip, cells) if re.fullmatch(r"-?\d+,\d+([eE].*)?", cell)]
    points = sum(bool(re.fullmatch(r"-?\d*\.\d+", cell.strip())) for cell in cells)
    if len(commas) <= points:
        return "."
    require(
        not all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas),
        f"{name}: the comma in {commas[0]!r} could mark decimals or thousands; "
        "save the numbers with a decimal point and no thousands separator",
    )
    return ","


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a CSV in which no text can run as a spreadsheet formula."""
    formula = r"^(?=[=+\-@\t\r])(?![-+]?\d+$)"
    text = frame.select_dtypes(exclude=["number", "bool"]).astype(object)
    safe = frame.assign(**text.replace(formula, "'", regex=True))
    safe.rename(columns=lambda name: re.sub(formula, "'", name)).to_csv(path, index=False)
