"""Tables for the terminal, Markdown, LaTeX and HTML. Users' text stays text in each."""

import math
import re

import numpy as np
import pandas as pd
from tabulate import tabulate

from rul_jax.run.run import Run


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


def title(metric: str) -> str:
    """A figure of merit's name within a sentence."""
    known = {"rmse": "RMSE", "score": "mean score", "mae": "MAE", "late": "share late"}
    return known.get(metric, metric)


def picks(run: Run) -> pd.DataFrame:
    """The picks and the baselines, with "RMSE / score" in each cell, and any other axes."""
    run.require_validation()
    named = run.picks | run.baselines | run.rules
    rows = run.table.loc[list(named.values())]
    table: dict = {"pick": list(named), "constants": [run.describe(row) for row in rows.index]}
    parts = ["val", "test"] if run.units.test else ["val"]
    labels = {"": " capped", "_uncapped": " uncapped"} if math.isfinite(run.cap) else {"": ""}
    for part in parts:
        for suffix, words in labels.items():
            pairs = rows[[f"{part}_rmse{suffix}", f"{part}_score{suffix}"]].to_numpy()
            if np.isnan(pairs).all():
                continue
            table[part + words] = [" / ".join(map(number, pair)) for pair in pairs]
    for metric in _further_metrics(run):
        table |= {f"{part} {metric}": rows[f"{part}_{metric}"].to_numpy() for part in parts}
    for part in parts if "late" in run.scoring.axes else ["val"]:
        table[f"{part} late"] = [f"{share:.0%}" for share in rows[f"{part}_late"]]
    return pd.DataFrame(table)


def _further_metrics(run: Run) -> list[str]:
    named = dict.fromkeys([*run.scoring.axes, *run.scoring.metrics])
    return [metric for metric in named if metric not in ("rmse", "score")]


def seeds(run: Run) -> pd.DataFrame:
    """Each candidate's single models on the test units, as "mean ± sd" over the seeds."""
    by_row = run.test_table().groupby("row")
    rows = run.results.index
    table: dict = {"row": rows, "constants": [run.describe(row) for row in rows]}
    for metric in ("rmse", "score", *_further_metrics(run)):
        if f"test_{metric}" in by_row.obj:
            figure = by_row[f"test_{metric}"]
            pairs = zip(figure.mean(), figure.std(), strict=True)
            table[f"test {metric}"] = [" ± ".join(map(number, filter(pd.notna, x))) for x in pairs]
    return pd.DataFrame(table)


def headline(run: Run) -> pd.DataFrame:
    """`picks`; or with no validation units, `seeds`; or with no test units either, nothing."""
    if run.is_validated:
        return picks(run)
    return seeds(run) if run.units.test else pd.DataFrame()


def health(run: Run) -> pd.DataFrame:
    """Health-state accuracy and macro F1 of the picks; empty for a single task."""
    columns = run.table.filter(like="_health_").loc[list(run.picks.values())].dropna(axis=1)
    if columns.empty:
        return pd.DataFrame()
    return columns.set_axis(list(run.picks)).reset_index(names="pick")
