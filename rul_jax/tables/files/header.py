"""Find a table's header among titles, rows of units and data."""

import re
import statistics
from typing import NamedTuple

from rul_jax.errors import InputError
from rul_jax.tables.sheet import NUMBER

CMAPSS_SETTINGS = ("setting_1", "setting_2", "setting_3")
CMAPSS_COLUMNS = (*CMAPSS_SETTINGS, *(f"sensor_{i}" for i in range(1, 22)))

HEAD = 200
"""How many rows are searched for the header."""


class NoTable(InputError):
    """A file or worksheet holds something else, such as notes."""


class _Row(NamedTuple):
    cells: list[str]
    numbers: int
    words: int
    """Distinct cells that start with a letter."""

    @classmethod
    def of(cls, cells: list[str]) -> "_Row":
        stripped = [cell.strip() for cell in cells]
        numbers = sum(bool(re.fullmatch(NUMBER, cell)) for cell in stripped)
        words = {cell for cell in stripped if re.match(r"[^\W\d]", cell)}
        return cls(cells, numbers, len(words))


def find_header(name: str, head: list[list[str]]) -> tuple[int, list[str]]:
    """How many of a table's first rows come before the data, and the columns' names."""
    rows = [_Row.of(cells) for cells in head]
    with_numbers = [row for row in rows if row.numbers]
    if not with_numbers:
        raise NoTable(f"{name} has no rows of numbers")
    width = statistics.mode(len(row.cells) for row in with_numbers)
    usual_numbers = statistics.median(row.numbers for row in with_numbers)

    def is_data(row: _Row) -> bool:
        return row.numbers > usual_numbers / 2 and row.words < width

    def likeness_to_a_header(row: _Row) -> int:
        """A header names every column, which neither a title nor a row of units does."""
        return min(row.words, width) - abs(len(row.cells) - width)

    first_data = next((i for i, row in enumerate(rows) if is_data(row)), len(rows) - 1)
    top = max(range(first_data + 1), key=lambda i: likeness_to_a_header(rows[i]))
    words_below = rows[top + 1].words if top + 1 < len(rows) else 0
    if top == first_data and rows[top].words <= words_below:
        return first_data, _nasa_names(name, usual_numbers, width)

    has_units_row = top + 1 < first_data and _holds_units(rows[top + 1])
    return top + 1 + has_units_row, _padded(rows[top].cells, width, rows[first_data])


def _holds_units(row: _Row) -> bool:
    """As in "°C" or "m/s2". A first row of data with few readings has a number at least."""
    return not re.search(r"\d\d", "".join(row.cells)) and row.numbers <= row.words / 3


def _nasa_names(name: str, numbers: float, width: int) -> list[str]:
    """Only NASA's layout can do without a header."""
    names = ["unit", "cycle", *CMAPSS_COLUMNS]
    if numbers != len(names):
        kind = InputError if numbers > max(width / 2, 1) else NoTable
        raise kind(f"{name} has no header; add a first row that names the columns")
    return names + [""] * (width - len(names))


def _padded(names: list[str], width: int, data: _Row) -> list[str]:
    """A short header lacks the name of a trailing separator's column, or of R's row names."""
    unnamed = [""] * (width - len(names))
    ends_with_separator = not data.cells[-1].strip()
    return names + unnamed if ends_with_separator else unnamed + names
