"""Tables for the terminal, Markdown, LaTeX and HTML. Users' text stays text in each."""

import re

import pandas as pd
from tabulate import tabulate

from rul_jax.study.run import Run


def number(value: float) -> str:
    """Three or four significant figures.

    >>> [number(x) for x in (0.12345, 9.876, 123.45, 4.5e7)]
    ['0.123', '9.88', '123', '4.5e+07']
    """
    if pd.isna(value):
        return "-"
    if 1 <= abs(value) < 1e6:
        return f"{value:.2f}" if abs(value) < 100 else f"{value:.0f}"
    return f"{value:.3g}"


def _render(table: pd.DataFrame, style: str, special: str = "(?!)") -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return number(value)
        return re.sub(special, r"\\\g<0>", re.sub(r"[\x00-\x1f\x7f]", " ", str(value)))

    rows = [[*map(cell, row)] for row in table.itertuples(index=False)]
    align = ["right" if dtype.kind in "fi" else "left" for dtype in table.dtypes] if rows else None
    return tabulate(rows, [*map(cell, table)], style, colalign=align, disable_numparse=True)


def to_text(table: pd.DataFrame) -> str:
    """Aligned columns."""
    return _render(table, "simple")


def to_markdown(table: pd.DataFrame) -> str:
    """A GitHub-flavoured pipe table."""
    return _render(table, "github", special=r"[\\|<*`\[&]|(?<![^\W_])_")


def to_latex(table: pd.DataFrame) -> str:
    """A ``tabular`` for the booktabs package."""
    return _render(table, "latex_booktabs")


def to_html(table: pd.DataFrame) -> str:
    """A ``<table>`` element."""
    return _render(table, "html")


def picks(run: Run) -> pd.DataFrame:
    """The picks and the baselines, with "RMSE / score" in each cell."""
    named = run.picks | run.baselines
    rows = run.table.loc[[*named.values()]]
    table = {"pick": [*named], "constants": [*map(run.describe, named.values())]}
    for part in ("val", "test") if run.info["test_units"] else ("val",):
        for suffix, labels in (("", "capped"), ("_uncapped", "uncapped")):
            pairs = rows[[f"{part}_rmse{suffix}", f"{part}_score{suffix}"]].to_numpy()
            table[f"{part} {labels}"] = [" / ".join(map(number, pair)) for pair in pairs]
    table["val late"] = [f"{share:.0%}" for share in rows.val_late]
    return pd.DataFrame(table)


def health(run: Run) -> pd.DataFrame:
    """Health-state accuracy and macro F1 of the picks; empty for a single task."""
    columns = run.table.filter(like="_health_").loc[[*run.picks.values()]].dropna(axis=1)
    return (
        pd.DataFrame()
        if columns.empty
        else columns.set_axis([*run.picks]).reset_index(names="pick")
    )
