"""A table's cells as text, numbers or dates, with errors that name the row and column."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rul_jax.errors import InputError, require

_MISSING = ["", "-", "--", "?", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>"]
NUMBER = r"[-+(−]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?[-)%]?"  # noqa: RUF001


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
        codes, distinct = pd.factorize(values.astype("string").fillna(""))
        clean = distinct.str.normalize("NFKC").str.replace("\0", "").str.strip()
        return pd.Series(clean[codes], index=values.index)

    def is_numeric(self, column: str) -> bool:
        """Whether the column is meant as numbers: most of its filled cells start like one."""
        if self.frame[column].dtype.kind in "biufM":
            return self.frame[column].dtype.kind != "M"
        text = self.text(column)
        text = text[~text.str.lower().isin(_MISSING)]
        number = text.str.fullmatch(NUMBER)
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
            text = text.str.replace(r"^\((.*)\)$|^(.+)-$", r"-\1\2", regex=True)
            groups = r"[ '.]" if self.decimal == "," else r"[ ',]"
            grouped = text.str.fullmatch(rf"-?[1-9]\d?\d?({groups}\d{{3}})+([{self.decimal}]\d*)?")
            text = text.mask(grouped, text.str.replace(groups, "", regex=True))
            if self.decimal == ",":  # a stray point is then refused, and not misread
                text = text.str.replace(".", "point").str.replace(",", ".")
            numbers = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
            bad = ~(np.abs(numbers) <= 1e38) & ~missing.to_numpy(bool)
        if bad.any():
            row = int(bad.argmax())
            raise self.error(
                row,
                column,
                f"{str(values.iloc[row])[:40]!r} is not a plain finite number like "
                f"1234{self.decimal}5; correct or empty the cell, or --ignore the column",
            )
        return numbers

    def refuse(self, rows: np.ndarray, column: str, problem: str) -> None:
        """Raise an `error` about the first of ``rows``, if there are any."""
        if len(rows):
            raise self.error(rows[0], column, problem)

    def filled(self, column: str, empty: np.ndarray) -> None:
        """Refuse the first of the ``empty`` cells."""
        self.refuse(np.flatnonzero(empty), column, "the cell is empty; fill it or delete the row")

    def dates(self, column: str, date_format: str | None) -> pd.Series:
        """A column as UTC timestamps, refusing to guess between day-first and month-first."""
        values = self.frame[column]
        if values.dtype.kind == "M":
            self.filled(column, values.isna().to_numpy())
            return pd.to_datetime(values, utc=True)
        text = self.text(column)
        self.filled(column, (text == "").to_numpy(bool))
        if date_format or text.str.match(r"\d{4}\D|\d{8}$").all():
            ways: list[dict] = [{"format": date_format or "ISO8601"}]
        else:
            ways = [{"format": "mixed", "dayfirst": first} for first in (True, False)]
        codes, distinct = pd.factorize(text)
        readings = [pd.to_datetime(distinct, utc=True, errors="coerce", **way) for way in ways]
        unread = readings[0].isna()[codes]
        if unread.any():
            row = int(unread.argmax())
            problem = "cannot be read as a date; correct it, or give its --date-format"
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
