"""Read a table as people save it. This module knows formats, and nothing about fleets."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeAlias

import pandas as pd

from rul_jax.data.tables.header import find_header
from rul_jax.data.tables.sheets import Sheet, plain
from rul_jax.errors import InputError, require

MAX_BYTES = 4 * 2**30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 1000

Table: TypeAlias = str | Path | pd.DataFrame

_HEAD = 200  # rows searched for the header
_TOTAL = r"(?i)(grand )?totals?|sum|average|mean"
_INDEX = re.compile(r"|index|level0|unnamed\d+|row(id|no|number)?")
_UNREADABLE = (OSError, ValueError, EOFError, KeyError, csv.Error)
_CORRUPT = (zipfile.BadZipFile, zlib.error, lzma.LZMAError)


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
    repeated = frame.columns[frame.columns.duplicated()]
    if len(repeated):
        raise InputError(f"{name} has two columns named {repeated[0]!r}; rename one")
    frame = frame.dropna(how="all")
    if len(frame) and any(re.fullmatch(_TOTAL, str(cell).strip()) for cell in frame.iloc[-1, :1]):
        frame = frame.iloc[:-1]
    require(frame.size, f"{name} has no rows of data")
    return Sheet(name, frame, decimal)


def _require_size(name: str, rows: int, columns: int) -> None:
    require(rows <= MAX_ROWS, f"{name} has {rows:,} rows; the limit is {MAX_ROWS:,}")
    require(columns <= MAX_COLUMNS, f"{name} has {columns} columns; the limit is {MAX_COLUMNS}")


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.reset_index([n for n in frame.index.names if n and n not in frame] or None)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _read_file(path: Path, is_text: Callable[[str], object]) -> tuple[pd.DataFrame, str]:
    """The table in a file, and its decimal mark."""
    content = _contents(path)
    if content.startswith(b"PAR1"):
        return _read_parquet(str(path), content), "."
    if content.startswith(b"PK"):
        return _read_workbook(str(path), content), "."
    return _read_text(str(path), content, _encoding(str(path), content), is_text)


def _contents(path: Path) -> bytes:
    """A file's bytes, uncompressed if its name says that they are compressed."""
    too_large = f"{path} is over the limit of {MAX_BYTES / 2**30:g} GiB, uncompressed"
    require(path.stat().st_size <= MAX_BYTES, too_large)
    openers: dict[str, Any] = {
        ".gz": gzip.open,
        ".bz2": bz2.open,
        ".xz": lzma.open,
        ".zip": _open_zip,
    }
    buffer = io.BytesIO()
    with openers.get(path.suffix.lower(), open)(path, "rb") as file:
        while buffer.write(file.read(2**24)):
            require(buffer.tell() <= MAX_BYTES, too_large)
    return buffer.getvalue()


def _open_zip(path: Path, mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        files = [member.filename for member in archive.infolist() if not member.is_dir()]
        names = [name for name in files if not Path(name).name.startswith(".")]
        require(len(names) == 1, f"{path} holds {len(names)} files; unpack it and name one table")
        return archive.open(names[0])


def _read_parquet(name: str, content: bytes) -> pd.DataFrame:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(io.BytesIO(content))
    _require_size(name, metadata.num_rows, metadata.num_columns)
    return _from_frame(pd.read_parquet(io.BytesIO(content)))


def _read_workbook(name: str, content: bytes) -> pd.DataFrame:
    book = pd.read_excel(io.BytesIO(content), None, header=None, dtype=object, na_filter=False)
    cells, *others = book.values()
    require(
        not any(other.shape[1] == cells.shape[1] and len(other) > 1 for other in others),
        f"{name} has several sheets of one width; save the records on a single sheet",
    )
    skip, names = find_header(name, [[*map(str, row)] for row in cells[:_HEAD].to_numpy()])
    body = cells.iloc[skip:].set_axis(names, axis=1)
    frame = body.where(body != "").infer_objects()
    return frame.set_axis(frame.index + 1)


def _encoding(name: str, content: bytes) -> str:
    import charset_normalizer

    candidates = ["utf_8", "utf_16", "cp1252"]
    match = charset_normalizer.from_bytes(content, cp_isolation=candidates, threshold=1).best()
    if match is None:
        raise InputError(f"{name} is not text, Parquet or xlsx; save it as CSV in UTF-8")
    return match.encoding


def _delimiter(body: list[str]) -> str:
    """The separator in the later half of some lines, which is past any title."""
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", "|", ","]  # a comma may be a decimal mark; the others cannot
    later = "\n".join(body[len(body) // 2 :])
    sample = re.sub(r'"[^"]*"', "x", later).replace("'", "")
    try:
        return sniffer.sniff(sample, "".join(sniffer.preferred)).delimiter
    except csv.Error:
        commonest = max(sniffer.preferred, key=sample.count)
        return commonest if sample.count(commonest) > sample.count("\n") else " "


def _read_text(
    name: str, content: bytes, encoding: str, is_text: Callable[[str], object]
) -> tuple[pd.DataFrame, str]:
    head = content[: 2**22].decode(encoding, errors="ignore").lstrip("\ufeff")
    lines = [line.rstrip("\r\n") for line in io.StringIO(head, newline="")][:_HEAD]
    body = [line for line in lines if re.search(r"\d", line) and not line.startswith("#")]
    require(body, f"{name} has no rows of data")
    delimiter = _delimiter(body)
    spaced = delimiter == " "
    stripped = map(str.strip, lines) if spaced else lines
    rows = list(csv.reader(stripped, delimiter=delimiter, skipinitialspace=True))
    skip, names = find_header(name, rows)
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
