"""CSV and its kin: the encoding and the separator come from libraries, and pandas reads it."""

import csv
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rul_jax.errors import InputError, require
from rul_jax.tables.files.header import HEAD, NoTable, find_header
from rul_jax.tables.files.limits import Tally
from rul_jax.tables.sheet import MISSING, NUMBER, Sheet

_ENCODINGS = ("utf_8", "utf_16", "cp1252")  # the first that fits is taken
_BLOCK = 2**20
_SNIFFED = 30


class _Survey(NamedTuple):
    lines: int
    sample: bytes
    """The first block that is not plain ASCII."""


def read_text(name: str, path: Path, tally: Tally, is_id: Callable[[str], object]) -> Sheet:
    """The table in a text file. Columns whose names satisfy ``is_id`` stay text."""
    survey = _survey(path)
    encoding = _encoding(name, survey.sample)
    with path.open(encoding=encoding, newline="") as file:
        lines = [file.readline(_BLOCK) for _ in range(min(survey.lines + 1, HEAD))]
    separator = _separator(name, lines)
    spaced = separator == " "
    stripped = map(str.strip, lines) if spaced else lines
    rows = list(csv.reader(stripped, delimiter=separator, skipinitialspace=True))
    skip, names = find_header(name, rows)
    tally.add_rows(survey.lines - skip, len(names))

    ids = [i for i, column in enumerate(names) if is_id(column)]
    decimal = _decimal(name, [c for row in rows[skip:] for i, c in enumerate(row) if i not in ids])
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            path,
            compression=None,
            encoding=encoding.replace("utf_8_sig", "utf-8"),  # pandas drops the mark itself
            sep=r"\s+" if spaced else separator,
            decimal=decimal,
            skiprows=skip,
            names=range(len(names)),
            dtype=dict.fromkeys(ids, "string[pyarrow]"),
            keep_default_na=False,
            na_values={
                i: [""] if i in ids else _not_numbers(name, i, rows[skip:])
                for i, name in enumerate(names)
            },
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    require(isinstance(frame.index, pd.RangeIndex), f"{name} has rows longer than its header")
    frame.index, frame.columns = frame.index + skip + 1, names
    return Sheet(name, frame, decimal)


def _not_numbers(name: str, column: int, rows: list[list[str]]) -> list[str]:
    """What counts as empty. Among numbers, a repeated header line must not make a column text."""
    cells = [row[column].strip() for row in rows if column < len(row)]
    numbers = [cell for cell in cells if re.fullmatch(NUMBER, cell)]
    if len(set(numbers)) <= 2:
        return [""]
    return [*MISSING] if re.fullmatch(NUMBER, name) else [*MISSING, name]


def _survey(path: Path) -> _Survey:
    lines, sample = 0, b""
    with path.open("rb") as file:
        while block := file.read(_BLOCK) + file.readline(_BLOCK):
            line_feeds = np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))
            lines += int(line_feeds) or block.count(b"\r")
            if not sample and not block.isascii():
                sample = block
    return _Survey(lines, sample)


def _encoding(name: str, sample: bytes) -> str:
    import charset_normalizer  # here, so that a machine that reads no tables can do without it

    if sample.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "utf_16"
    matches = charset_normalizer.from_bytes(sample, cp_isolation=[*_ENCODINGS], threshold=9)
    fitting = {encoding for match in matches for encoding in match.could_be_from_charset}
    if "utf_8" in fitting:
        return "utf_8_sig"
    if "cp1252" in fitting:
        return "cp1252"
    raise InputError(f"{name} is not text, Parquet or a workbook; save it as CSV in UTF-8")


def _separator(name: str, lines: list[str]) -> str:
    """The separator in the later half of the first lines, which is past any title."""
    body = [line.rstrip("\r\n") for line in lines if re.search(r"\d", line) and line[0] != "#"]
    if not body:
        raise NoTable(f"{name} has no rows of data")
    sample = re.sub(r'"[^"]*"', "x", "\n".join(body[len(body) // 2 :][:_SNIFFED])).replace("'", "")
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", "|", ","]  # a comma may be a decimal mark; the others cannot
    try:
        return sniffer.sniff(sample, "".join(sniffer.preferred)).delimiter
    except csv.Error:  # the rows differ in length, or have only spaces between their cells
        commonest = max(sniffer.preferred, key=sample.count)
        return commonest if sample.count(commonest) > sample.count("\n") else " "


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
