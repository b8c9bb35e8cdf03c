"""A table's cells as text or numbers, with errors that name the row and column."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from rul_jax.errors import InputError, require

MISSING = (
    *("", "-", "--", "---", "?", "NA", "N/A", "NaN", "-NaN", "NULL", "None", "<NA>", r"\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "ERR", "Error", "Bad", "Invalid", "Missing"),
)
"""What stands in for a number that there is none of, in any letter case."""

NUMBER = r"[-+(−]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?[-)%]?"  # noqa: RUF001

_LARGEST = 1e37  # instruments write 9.9e37 for an overload, and float32 ends soon after
_GLANCE = 2000  # rows that are enough to see what a column holds


def letters(name: object) -> str:
    """A column's name without case or punctuation: ``Unit ID`` is ``unitid``."""
    return re.sub(r"[\W_]", "", str(name).casefold()) or str(name)


def plain(name: object) -> str:
    """`letters`, without what is in brackets: ``Time (h)`` is ``time``."""
    return letters(re.sub(r"\(.*?\)|\[.*?\]", "", str(name)))


def listed(names: Collection[str], most: int = 40) -> str:
    """Names in quotes, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)) for name in list(names)[:most]) + more


class Text(NamedTuple):
    """A column as its distinct cells, stripped, so that work on text is done once for each."""

    cells: pd.Index
    codes: Int[np.ndarray, " rows"]

    @classmethod
    def of(cls, values: pd.Series) -> "Text":
        """An empty cell becomes "", and a whole number loses its decimal point."""
        codes, distinct = pd.factorize(values)
        if distinct.dtype.kind == "f" and (distinct % 1 == 0).all():
            distinct = pd.Index([f"{number:.0f}" for number in distinct])
        cells = pd.Index(distinct, dtype="string[pyarrow]")
        if (codes < 0).any():
            cells = cells.append(pd.Index([""], dtype=cells.dtype))
        if cells.str.contains(r"[^\x00-\x7f]").any():
            cells = cells.str.normalize("NFKC")  # such as a no-break space, or full-width digits
        merged, clean = pd.factorize(cells.str.replace("\0", "").str.strip())
        return cls(clean, merged[codes])

    def matches(self, pattern: str) -> Bool[np.ndarray, " rows"]:
        """Which rows match a pattern in lower case."""
        return np.asarray(self.cells.str.lower().str.fullmatch(f"(?:{pattern})"), bool)[self.codes]

    def at(self, row: int) -> str:
        """One row's cell."""
        return str(self.cells[self.codes[row]])


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table whose index holds the row numbers that its owner sees."""

    name: str
    frame: pd.DataFrame
    decimal: str = "."
    added: tuple[str, ...] = ()
    """The columns that were added to name each row's file or worksheet, and then its folder."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Files and worksheets that were not read, and why."""
    lacking: Mapping[str, str] = field(default_factory=dict)
    """The columns that some file lacks, each with such a file."""
    cache: dict = field(default_factory=dict, repr=False)

    @cached_property
    def columns(self) -> list[str]:
        """The table's own columns."""
        return [column for column in self.frame if column not in self.added]

    @property
    def parts(self) -> list[str]:
        """The files and worksheets that were read."""
        return list(self.text(self.added[0]).cells) if self.added else []

    def without(self, names: Collection[str]) -> "Sheet":
        """The sheet less some of its own columns."""
        columns = [column for column in map(self.named, names) if column not in self.added]
        return replace(self, frame=self.frame.drop(columns=columns)) if columns else self

    def place(self, row: int) -> str:
        """Where the row at a position stands."""
        if len(self.parts) < 2:
            return f"row {self.frame.index[row]}"
        return f"row {self.frame.index[row]} of {self.text(self.added[0]).at(row)!r}"

    def error(self, row: int, column: str, problem: str) -> InputError:
        """An error about the cell at position ``row``."""
        return InputError(f"{self.name}, {self.place(row)}, column {column!r}: {problem}")

    def refuse(self, rows: np.ndarray, column: str, problem: str) -> None:
        """Raise an `error` about the first of ``rows``, if there are any."""
        if len(rows):
            raise self.error(rows[0], column, problem)

    def refuse_cell(self, is_bad: np.ndarray, column: str, problem: str) -> None:
        """The same for the first row that ``is_bad``, quoting its cell."""
        if is_bad.any():
            row = int(is_bad.argmax())
            raise self.error(row, column, f"{self.text(column).at(row)[:40]!r} {problem}")

    def filled(self, column: str, empty: np.ndarray) -> None:
        """Refuse the first of the ``empty`` cells."""
        self.refuse(np.flatnonzero(empty), column, "the cell is empty; fill it or delete the row")

    def find(self, name: str) -> str | None:
        """The column called ``name``, exactly or else in any case and punctuation."""
        if name in self.frame:
            return name
        alike = [
            column for column in self.frame if letters(name) in (letters(column), plain(column))
        ]
        return alike[0] if len(alike) == 1 else None

    def named(self, name: str) -> str:
        """`find`, for a column that must be there."""
        column = self.find(name)
        require(column, f"{self.name} has no column {name!r}; it has {listed(self.columns)}")
        return str(column)

    def matching(self, pattern: str, among: Collection[str] | None = None) -> list[str]:
        """The columns whose `plain` names match."""
        columns = self.columns if among is None else among
        return [column for column in columns if re.fullmatch(pattern, plain(column))]

    def only(self, pattern: str, among: Collection[str], flag: str) -> str | None:
        """The one column that is `matching`, if any. Between two, the ``flag`` must choose."""
        found = self.matching(pattern, among)
        require(
            len(found) < 2,
            f"{self.name}: {' or '.join(map(repr, found))} could be the {flag} column; "
            f"choose with --{flag} COLUMN",
        )
        return found[0] if found else None

    def text(self, column: str) -> Text:
        """A column as text."""
        if ("text", column) not in self.cache:
            self.cache["text", column] = Text.of(self.frame[column])
        return self.cache["text", column]

    def share(self, column: str, pattern: str) -> float:
        """The share of a column's filled cells that match, among some from all over the table."""
        values = self.frame[column].dropna()
        text = Text.of(values.iloc[:: len(values) // _GLANCE + 1])
        filled = ~text.matches(any_of(MISSING))
        return float(text.matches(pattern)[filled].sum() / max(filled.sum(), 1))

    def is_numeric(self, column: str) -> bool:
        """Whether the column is meant as numbers: most of its filled cells look like one."""
        kind = self.frame[column].dtype.kind
        if kind in "biufmM":
            return kind != "M"
        dotted_dates = self.share(column, r"\d+\.\d\d?\.(\d\d?|\d{4})([. ]\d\d)*")
        return self.share(column, f"{NUMBER}|true|false|-?inf") - dotted_dates > 0.5

    def numbers(self, column: str, missing: Collection[str | float] = ()) -> Float[np.ndarray, "_"]:
        """A column as floats, in which durations are hours. Unknown text is an error.

        Empty cells, infinities and the ``missing`` codes become NaN.
        """
        values = self.frame[column]
        if values.dtype.kind == "m":
            values = values / pd.Timedelta(hours=1)
        if values.dtype.kind in "biuf":
            numbers = values.to_numpy(float, na_value=np.nan)
        else:
            numbers = self._parsed(column, [*MISSING, *map(str, missing)])
        is_code = np.abs(numbers) > _LARGEST
        for code in pd.to_numeric(pd.Series(list(missing), dtype=object), errors="coerce").dropna():
            is_code |= np.abs(numbers - code) <= 1e-7 * abs(code)  # as near as float32 comes
        return np.where(is_code, np.nan, numbers) if is_code.any() else numbers

    def _parsed(self, column: str, missing: list[str]) -> np.ndarray:
        codes, distinct = pd.factorize(self.frame[column])
        cells = pd.Series(np.asarray(distinct, object))
        # Stacked files can leave numbers among the text, and those have no spelling to read.
        is_text = cells.map(lambda cell: isinstance(cell, str)).to_numpy(bool)
        text = Text.of(cells[is_text])
        numbers = pd.to_numeric(cells.mask(is_text), errors="coerce").to_numpy(float, copy=True)
        numbers[is_text] = _spelt_numbers(text.cells, self.decimal)[text.codes]

        unread = np.isnan(numbers)
        unread[is_text] &= ~text.matches(any_of(missing))
        if unread.any():
            cell = str(cells[unread].iloc[0])[:40]
            raise self.error(
                int(np.argmax(codes == unread.argmax())),
                column,
                f"{cell!r} is not a number like 1234{self.decimal}5; correct the cell, or give "
                f"--missing {cell!r} if it stands for no reading",
            )
        return np.append(numbers, np.nan)[codes]


def any_of(cells: Collection[str]) -> str:
    """A pattern for `Text.matches`."""
    return "|".join(re.escape(cell.lower()).replace("\\ ", " ") for cell in cells)


def _spelt_numbers(cells: pd.Index, decimal: str) -> np.ndarray:
    """Numbers with thousands separators or an accountant's minus; NaN for any other text."""
    text = pd.Series(cells).str.lower().replace({"true": "1", "false": "0"})
    text = text.str.replace("\u2212", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    text = text.str.replace(r"^(.+)-$", r"-\1", regex=True).str.removesuffix("%").str.rstrip()
    groups = r"[ '.]" if decimal == "," else r"[ ',]"
    grouped = text.str.fullmatch(rf"-?[1-9]\d?\d?({groups}\d{{3}})+([{decimal}]\d*)?")
    text = text.mask(grouped, text.str.replace(groups, "", regex=True))
    if decimal == ",":  # a stray point is then refused, and not misread
        text = text.str.replace(".", "point").str.replace(",", ".")
    return pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
