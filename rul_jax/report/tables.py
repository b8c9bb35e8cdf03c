"""Tables for the terminal, Markdown, LaTeX and HTML. Users' text stays text in each."""

import itertools
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd
from tabulate import LATEX_ESCAPE_RULES, tabulate

from rul_jax.results.results import Results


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


def percent(share: float) -> str:
    """A signed share, with a decimal while it is small.

    >>> [percent(x) for x in (0.0314, -0.25, 0)]
    ['+3.1%', '-25%', '+0.0%']
    """
    return f"{share:+.1%}" if abs(share) < 0.0995 else f"{share:+.0%}"


def _flat(table: pd.DataFrame, between: str = " ") -> pd.DataFrame:
    """With two rows of headings made into one."""
    if table.columns.nlevels == 1:
        return table
    return table.set_axis([between.join(pair).strip(" ") for pair in table.columns], axis=1)


def _render(table: pd.DataFrame, style: str, special: str = "(?!)") -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return number(value)
        return re.sub(special, r"\\\g<0>", re.sub(r"[\x00-\x1f\x7f]", " ", str(value)))

    rows = [[*map(cell, row)] for row in table.itertuples(index=False)]
    align = ["right" if dtype.kind in "fi" else "left" for dtype in table.dtypes] if rows else None
    heads = [*map(cell, _flat(table))]
    if style == "simple" and table.columns.nlevels > 1:
        heads = ["\n".join(map(cell, pair)) for pair in table.columns]
    return tabulate(rows, heads, style, colalign=align, disable_numparse=True)


def to_text(table: pd.DataFrame) -> str:
    """Aligned columns."""
    return _render(table, "simple")


def to_markdown(table: pd.DataFrame) -> str:
    """A GitHub-flavoured pipe table."""
    return _render(table, "github", special=r"[\\|<*`\[&]|(?<![^\W_])_")


def to_latex(table: pd.DataFrame) -> str:
    """A ``tabular`` for the booktabs package. Headings of two levels span their columns."""
    if table.columns.nlevels == 1:
        return _render(table, "latex_booktabs")
    spans, rules, first = [], [], 1
    for name, columns in itertools.groupby(table.columns.get_level_values(0)):
        count = len([*columns])
        escaped = "".join(
            LATEX_ESCAPE_RULES.get(letter, letter) for letter in " ".join(name.split())
        )
        spans.append(rf"\multicolumn{{{count}}}{{c}}{{{escaped}}}")
        rules += [rf"\cmidrule(lr){{{first}-{first + count - 1}}}"] if name else []
        first += count
    heading = f"\\toprule\n {' & '.join(spans)} \\\\\n {' '.join(rules)}"
    return to_latex(table.droplevel(0, axis=1)).replace("\\toprule", heading, 1)


def to_html(table: pd.DataFrame) -> str:
    """A ``<table>`` element."""
    return _render(table, "html")


def data_name(results: Results) -> str:
    """The data's name, without the folders of its file."""
    return PurePath(results.data.name).name


def title(metric: str) -> str:
    """A metric's name within a sentence."""
    known = {"rmse": "RMSE", "score": "mean score", "mae": "MAE", "late": "share late"}
    return known.get(metric, metric)


def _named_rows(results: Results) -> pd.Series:
    """By row, its names among the picks and the baselines."""
    results.require_validation()
    named = pd.Series(results.named_rows | results.rules)
    return named.index.to_series().groupby(named.to_numpy(), sort=False).agg(", ".join)


def _metrics(results: Results, metrics: list[str], suffix: str = "") -> dict[str, np.ndarray]:
    rows, parts = (
        _named_rows(results).index,
        ["val", "test"] if results.truth.test.size else ["val"],
    )
    columns = {}
    for part, metric in itertools.product(parts, metrics):
        values = results.table.loc[rows, f"{part}_{metric}{suffix}"].to_numpy()
        heading = {"rmse": "RMSE", "late": "late %"}.get(metric, metric)
        if not np.isnan(values).all():
            columns[f"{part} {heading}"] = 100 * values if metric == "late" else values
    return columns


def picks(results: Results) -> pd.DataFrame:
    """The picks and the baselines, each row once, with one number in each cell."""
    names = _named_rows(results)
    metrics = _metrics(
        results, [*dict.fromkeys(["rmse", "score", *_further_metrics(results), "late"])]
    )
    if "late" not in results.scoring.axes:
        metrics.pop("test late %", None)
    described = [results.describe(row) for row in names.index]
    return pd.DataFrame({"pick": names.to_numpy(), "constants": described, **metrics})


def uncapped(results: Results) -> pd.DataFrame:
    """The same against uncapped labels; empty where none is capped, or validation is in service.

    In service, units are scored from new, when the life beyond the cap would swamp any score.
    """
    truth = results.truth
    is_any_capped = any((rul > results.scoring.cap).any() for rul in (truth.validation, truth.test))
    if not (results.is_validated and is_any_capped) or truth.weights is not None:
        return pd.DataFrame()
    metrics = _metrics(results, ["rmse", "score"], "_uncapped")
    names = {"pick, with uncapped labels": _named_rows(results).to_numpy()} if metrics else {}
    return pd.DataFrame(names | metrics)


def verdict(word: str, is_reversed: bool) -> str:
    """A verdict as a table's cell."""
    return f"reversed beyond the clip; else {word}" if is_reversed else word


def beyond_clip(ours: float = 0, theirs: float = 0) -> str:
    """Both sides' counts of errors beyond the clip, as a table's cell."""
    return f"{ours:.0f} / {theirs:.0f}" if ours + theirs > 0 else "-"


class _Question(NamedTuple):
    """The arguments of `Results.versus`."""

    baseline: str
    metric: str = "score"
    pick: str | None = None
    equal: str | None = None


def _questions(results: Results) -> Iterator[_Question]:
    for pick in (None,) if results.planned is None else ("planned", "score"):
        yield from (_Question(baseline, pick=pick) for baseline in ("MSE", "shift", "affine"))
    yield _Question("MSE", "rmse")
    yield _Question("affine", equal="rmse")
    yield _Question("affine", "rmse", equal="late")
    yield from (_Question(rule, "rmse", "MSE") for rule in results.rules)


def gains(results: Results) -> pd.DataFrame:
    """The verdict's comparisons in full, and the MSE model against the rules."""
    default = "score" if results.planned is None else "planned"
    rows = []
    for baseline, metric, pick, equal in _questions(results) if "MSE" in results.baselines else ():
        found = results.versus(baseline, metric, pick, equal=equal)
        if found and found.gain.share and found.is_matched:
            model = (pick or default).replace("score", "lowest score")
            against = f"{baseline}, no higher {title(equal)}" if equal else baseline
            shares = 100 * np.array([*found.gain.share, found.gain.wins.estimate])
            beyond = beyond_clip(*(tail.errors for tail in found.tails or ()))
            outcome = verdict(found.verdict, found.is_reversed)
            rows.append([model, against, title(metric), *shares, outcome, beyond])
    columns = ["gain %", "low %", "high %", "units won %", "verdict", "beyond the clip"]
    table = pd.DataFrame(rows, columns=["model", "against", "metric", *columns])
    return table if table[columns[-1]].ne("-").any() else table.iloc[:, :-1]


def _further_metrics(results: Results) -> list[str]:
    named = dict.fromkeys([*results.scoring.axes, *results.scoring.metrics])
    return [metric for metric in named if metric not in ("rmse", "score")]


def seeds(results: Results) -> pd.DataFrame:
    """Each candidate's single models on the test units: a mean and a deviation over the seeds."""
    by_row = results.test_table().groupby("row")
    rows = results.table.index[results.table.candidate]
    table: dict = {"row": rows, "constants": [results.describe(row) for row in rows]}
    for metric in ("rmse", "score", *_further_metrics(results)):
        if f"test_{metric}" in by_row.obj:
            table[f"test {metric}"] = by_row[f"test_{metric}"].mean().to_numpy()
            if results.seeds > 1:
                table[f"{metric} sd"] = by_row[f"test_{metric}"].std().to_numpy()
    return pd.DataFrame(table)


def headline(results: Results) -> pd.DataFrame:
    """`picks`; or with no validation units, `seeds`; or with no test units either, nothing."""
    if results.is_validated:
        return picks(results)
    return seeds(results) if results.truth.test.size else pd.DataFrame()


def health(results: Results) -> pd.DataFrame:
    """Health-state accuracy and macro F1 of the picks; empty for a single task."""
    columns = results.table.filter(like="_health_").loc[list(results.picks.values())].dropna(axis=1)
    if columns.empty:
        return pd.DataFrame()
    return columns.set_axis(list(results.picks)).reset_index(names="pick")
