"""How large a table may be. Each limit is checked before the memory is spent."""

from dataclasses import dataclass

from rul_jax.errors import require

MAX_BYTES = 4 * 2**30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 1000
MAX_CELLS = 600_000_000
MAX_WORKSHEET_CELLS = 25_000_000
MAX_FILES = 50_000
MAX_EXPANSION = 100
"""Real tables shrink far less than this when they are compressed."""

ALWAYS_UNPACKED = 2**28
"""Bytes up to which no expansion is too great."""


def require_expansion(name: str, packed: int, unpacked: int) -> None:
    """Refuse what unpacks to too many bytes, or to too many times its size."""
    require(
        unpacked <= MAX_BYTES, f"{name} is over the limit of {MAX_BYTES / 2**30:g} GiB, unpacked"
    )
    require(
        unpacked <= max(ALWAYS_UNPACKED, MAX_EXPANSION * packed),
        f"{name} expands over {MAX_EXPANSION} times, which is the limit; unpack it yourself",
    )


@dataclass
class Tally:
    """The running size of a table that comes in parts."""

    name: str
    packed: int = 0
    """The bytes of what the user named, if that is a file."""
    size: int = 0
    rows: int = 0
    files: int = 0

    def add_file(self, size: int) -> None:
        """Count a file of so many bytes."""
        self.size += size
        self.files += 1
        require_expansion(self.name, self.packed or self.size, self.size)
        require(self.files <= MAX_FILES, f"{self.name} is over the limit of {MAX_FILES:,} files")

    def add_rows(self, rows: int, columns: int) -> None:
        """Count rows that are about to be read."""
        self.rows += rows
        sizes = {
            "rows": (self.rows, MAX_ROWS),
            "columns": (columns, MAX_COLUMNS),
            "cells": (self.rows * columns, MAX_CELLS),
        }
        for what, (size, limit) in sizes.items():
            require(size <= limit, f"{self.name} is over the limit of {limit:,} {what}")
