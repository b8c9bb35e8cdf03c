"""Write tables for spreadsheets."""

import re
from pathlib import Path

import pandas as pd


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a CSV in which no text can run as a spreadsheet formula."""
    formula = r"^(?=[=+\-@\t\r])(?![-+]?\d+$)"
    text = frame.select_dtypes(exclude=["number", "bool"]).astype(object)
    safe = frame.assign(**text.replace(formula, "'", regex=True))
    safe.rename(columns=lambda name: re.sub(formula, "'", name)).to_csv(path, index=False)
