"""Write files whole or not at all, and CSV that is safe to open in a spreadsheet."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd


def write_atomically(path: Path, content: bytes) -> None:
    """Leave either the whole file or none of it."""
    with drafted(path) as draft:
        draft.write_bytes(content)


@contextlib.contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of ``path`` only once it is complete."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a CSV in which no text can run as a spreadsheet formula."""
    formula = r"^(?=[=+\-@\t\r])(?![-+]?\d+$)"
    text = frame.select_dtypes(exclude=["number", "bool"]).astype(object)
    safe = frame.assign(**text.replace(formula, "'", regex=True))
    safe.rename(columns=lambda name: re.sub(formula, "'", name)).to_csv(path, index=False)
