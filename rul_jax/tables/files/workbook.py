"""Excel and OpenDocument workbooks, through calamine."""

import contextlib
import datetime
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from rul_jax.errors import require
from rul_jax.tables.files import limits
from rul_jax.tables.files.header import HEAD, find_header
from rul_jax.tables.files.limits import Tally
from rul_jax.tables.files.unpack import require_small_zip
from rul_jax.tables.sheet import Sheet


def open_workbook(name: str, path: Path) -> Any:
    """A workbook, once it is known to be small enough."""
    if zipfile.is_zipfile(path):
        require_small_zip(name, path)
        _require_no_stray_cell(name, path)
    with _calamine() as calamine, path.open("rb") as file:
        return calamine.CalamineWorkbook.from_filelike(file)


@contextlib.contextmanager
def _calamine() -> Iterator[Any]:
    """The library, with its errors as ordinary ones."""
    import python_calamine  # here, so that a machine that reads no tables can do without it

    try:
        yield python_calamine
    except python_calamine.CalamineError as error:
        raise ValueError(error) from error


def _require_no_stray_cell(name: str, path: Path) -> None:
    """calamine fills the whole rectangle up to the last cell, whose place each worksheet states."""
    with zipfile.ZipFile(path) as archive:
        worksheets = [n for n in archive.namelist() if n.startswith("xl/worksheets/")]
        heads = b"".join(archive.open(worksheet).read(4096) for worksheet in worksheets)
    for letters, row in re.findall(r'dimension ref="\w+:([A-Z]+)(\d+)"', heads.decode("latin-1")):
        column = sum((ord(letter) - 64) * 26**i for i, letter in enumerate(reversed(letters)))
        _require_few_cells(name, int(row), column)


def _require_few_cells(name: str, rows: int, columns: int) -> None:
    require(
        rows * columns <= limits.MAX_WORKSHEET_CELLS,
        f"{name} reaches to row {rows:,} and column {columns:,}, over the limit of "
        f"{limits.MAX_WORKSHEET_CELLS:,} cells a sheet; delete stray cells, or save it as CSV",
    )


def read_worksheet(name: str, book: Any, title: str, tally: Tally) -> Sheet:
    """The table on one worksheet."""
    with _calamine():
        worksheet = book.get_sheet_by_name(title, load_merged_cells=True)
    _require_few_cells(name, worksheet.total_height, worksheet.total_width)
    tally.add_rows(worksheet.height, worksheet.width)
    rows = worksheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in worksheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1] if column < len(rows[0]) else ():
            row[column] = rows[top][column]  # an id may be merged down all of its rows
    skip, names = find_header(name, [[*map(_spelt, row)] for row in rows[:HEAD]])
    body = pd.DataFrame(rows[skip:], columns=range(len(names)), dtype=object)
    body = body[[row != names for row in rows[skip:]]]  # without repeated header lines
    frame = body.mask(body == "").infer_objects()
    for column in frame.select_dtypes(exclude=["number", "datetime", "timedelta", "bool"]):
        frame[column] = frame[column].map(_spelt, na_action="ignore")
    return Sheet(name, frame.set_axis(names, axis=1).set_axis(frame.index + skip + 1))


def _spelt(cell: Any) -> str:
    """A cell as it would stand in a CSV."""
    if isinstance(cell, float) and cell.is_integer():
        return f"{cell:.0f}"
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)
