"""Results set side by side: one tidy table, and the ways to show it."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from rul_jax.errors import require, require_known
from rul_jax.report import tables
from rul_jax.report.tables import percent, title
from rul_jax.study.contenders import Panel, differing
from rul_jax.study.contrasts import OWN_BASELINES, POOLED, contrast, ranking_of, reference_of
from rul_jax.study.ranking import Ranking

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WHO = {"single": "single models", "ensemble": "ensembles"}
_VERDICTS = {
    "better": ("better", "is better than"),
    "worse": ("worse", "is worse than"),
    "unclear": ("not clearly different", "cannot be told from"),
}
"""For each, the words in a count and in a sentence."""


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `rul_jax.compare` finds."""

    table: pd.DataFrame
    """A row for each data set, model, loss, split, predictor and metric. Gains are shares."""
    panels: list[Panel]
    against: str
    pick: str

    def __repr__(self) -> str:
        return self.summary()

    def view(self, split: str | None = None, predictor: str | None = None) -> pd.DataFrame:
        """The rows of one split and predictor: by default the first in which most are compared."""
        rows = self.table
        for column, value in {"split": split, "predictor": predictor}.items():
            if value is not None:
                require_known(column, value, rows[column].unique())
                rows = rows[rows[column] == value]
        views = rows.groupby(["split", "predictor"], sort=False)
        return views.get_group(views.verdict.count().idxmax())

    @property
    def views(self) -> list[tuple[str, str]]:
        """The splits and predictors that the table has."""
        return list(dict.fromkeys(zip(self.table.split, self.table.predictor, strict=True)))

    def values(self, split: str | None = None, predictor: str | None = None) -> pd.DataFrame:
        """A paper's table: a row for each model and loss, with each data set's RMSE and score."""
        rows = self.view(split, predictor).query("data != @POOLED")
        return _wide(rows.assign(column=rows.metric.replace("rmse", "RMSE")))

    def gains(
        self, metric: str = "score", split: str | None = None, predictor: str | None = None
    ) -> pd.DataFrame:
        """The same for the gains in one metric, in percent, with the ends of their intervals."""
        rows = self._compared(metric, split, predictor)
        ends = rows.melt(["data", "model", "loss"], ["gain", "low", "high"], "column", "share")
        return _wide(ends.assign(value=100 * ends.share))

    def _compared(self, metric: str, split: str | None, predictor: str | None) -> pd.DataFrame:
        require_known("metric", metric, self.table.metric.unique())
        rows = self.view(split, predictor)
        rows = rows[(rows.metric == metric) & rows.verdict.notna()]
        require(len(rows), "no two models share these units, so there are no gains")
        return rows

    def to_latex(
        self, split: str | None = None, predictor: str | None = None, *, gains: str | None = None
    ) -> str:
        """`values` as a booktabs table; or with ``gains="score"`` or ``"rmse"``, `gains`."""
        table = self.gains(gains, split, predictor) if gains else self.values(split, predictor)
        return f"% {self.describe(split, predictor)}\n{tables.to_latex(table)}"

    def figure(
        self, metric: str = "score", split: str | None = None, predictor: str | None = None
    ) -> "Figure":
        """The gains and their intervals, with a panel for each data set and one for their pool."""
        from rul_jax.report import figures  # Matplotlib is slow to import

        return figures.gains(self._compared(metric, split, predictor), self.baseline)

    @cached_property
    def rankings(self) -> dict[str, Ranking]:
        """By data set, each model's probability of the lowest score under other scales."""
        found = {panel.title: ranking_of(panel, self.pick) for panel in self.panels}
        return {name: ranking for name, ranking in found.items() if ranking}

    @property
    def settings(self) -> pd.DataFrame:
        """The settings in which runs on the same data differ."""
        names = dict.fromkeys(name for panel in self.panels for name in differing(panel.entries))
        rows = [
            {"data": panel.title, "name": entry.model, **{k: entry.setting(k) for k in names}}
            for panel in self.panels
            for entry in panel.entries
            if entry.settings and names
        ]
        return pd.DataFrame(rows)

    @property
    def baseline(self) -> str:
        """What the gains are measured against, in words."""
        own = dict(zip(OWN_BASELINES, ["shifted MSE", "affine baseline", "MSE"], strict=True))
        return f"its own {own[self.against]}" if self.against in own else self.against

    def describe(self, split: str | None = None, predictor: str | None = None) -> str:
        """Whose metrics a `view` holds, and on which labels."""
        first = self.view(split, predictor).iloc[0]
        score = "sum" if first.split == "test" else "mean"
        caps = {entry.results.scoring.cap for panel in self.panels for entry in panel.entries}
        labels = "capped labels" if min(caps) < math.inf else "labels as given"
        return (
            f"These metrics are for {_WHO[first.predictor]} on the {first.split} units, with "
            f"{labels}, and the score is a {score}."
        )

    def tally(self, split: str | None = None, predictor: str | None = None) -> str:
        """How the comparisons of one `view` came out, in a sentence."""
        rows = self.view(split, predictor).query("metric == 'score' and data != @POOLED")
        if rows.verdict.isna().all():
            return f"Nothing could be held against {self.baseline} here."
        return f"In score against {self.baseline}, {_counted(rows)}."

    def findings(self) -> list[str]:
        """The answer in sentences: how the pairs were made, and how each data set came out."""
        rows = self.view()
        scores = rows[(rows.metric == "score") & rows.verdict.notna()]
        lines = [*self._on_pairing(scores)]
        for data, compared in scores.groupby("data", sort=False):
            where = "All data sets together" if data == POOLED else data
            in_rmse = rows[(rows.metric == "rmse") & (rows.data == data)]
            lines.append(f"{where}. {' '.join(_outcomes(compared))} In RMSE, {_counted(in_rmse)}.")
        return lines + self._elsewhere(scores)

    def _elsewhere(self, shown: pd.DataFrame) -> list[str]:
        """The results of models that the first view lacks, such as outside predictions."""
        rows = self.table.query("metric == 'score' and verdict.notna()")
        rest = rows[~(rows.data + rows.model).isin(shown.data + shown.model)]
        groups = rest.groupby(["data", "split", "predictor"], sort=False)
        return [
            f"{data}, for {_WHO[predictor]} on the {split} units. {' '.join(_outcomes(some))}"
            for (data, split, predictor), some in groups
        ]

    def _on_pairing(self, scores: pd.DataFrame) -> Iterator[str]:
        if len(self.panels) > 1:
            each = "; ".join(f"{', '.join(panel.names)} on {panel.title}" for panel in self.panels)
            yield f"Pairs need the same units, labels, cap and scales: {each}."
        entries = [entry for panel in self.panels for entry in panel.entries]
        if flagged := [
            entry.model for entry in entries if entry.model not in set(self.table.model)
        ]:
            yield f"Left out, as every point was flagged or has no metrics: {', '.join(flagged)}."
        if scores.empty:
            yield f"Nothing could be held against {self.baseline} on the same units."
            return
        is_model = any(entry.model == self.against for entry in entries)
        same = ", on the same loss where it has that" if is_model else ""
        several = f", widened to allow for {len(scores)} comparisons" if len(scores) > 1 else ""
        yield (
            f"Each model is held against {self.baseline}{same}, and a positive gain is an "
            f"improvement. {self.describe()} Intervals are at 95%{several}. They count errors up "
            "to five late scales, and judge a best point by choosing it on the other folds."
        )
        if any(len(entry.rows) > 1 and entry.results.seeds == 1 for entry in entries):
            yield "A run with one seed speaks for its very networks, and other seeds may differ."

    def details(self, split: str | None = None, predictor: str | None = None) -> pd.DataFrame:
        """A `view` for reading, with the rows that were compared named."""
        rows = self.view(split, predictor).dropna(subset="verdict")
        if rows.empty:
            return pd.DataFrame()
        columns = {
            "data": rows.data,
            "metric": rows.metric.map(title),
            "model": rows.model + ": " + rows.point,
            "against": rows.against_model + ": " + rows.against_point,
            **{f"{name} %": 100 * rows[name] for name in ("gain", "low", "high")},
            "units won %": 100 * rows.wins,
            "verdict": [*map(tables.verdict, rows.verdict, rows.is_reversed.eq(True))],
        }
        if (rows.beyond_clip + rows.against_beyond_clip).gt(0).any():
            counts = map(tables.beyond_clip, rows.beyond_clip, rows.against_beyond_clip)
            columns["beyond the clip"] = [*counts]
        table = pd.DataFrame(columns)
        return table.drop(columns="data") if len(self.panels) == 1 else table

    def summary(self) -> str:
        """The terminal's text."""
        paragraphs = [f"{self.describe(*v)}\n{tables.to_text(self.values(*v))}" for v in self.views]
        paragraphs += [tables.to_text(table) for table in (self.details(),) if len(table)]
        rankings = [f"{data}. {found.sentence}" for data, found in self.rankings.items()]
        wrapper = textwrap.TextWrapper(110, break_long_words=False, break_on_hyphens=False)
        return "\n\n".join([*paragraphs, *map(wrapper.fill, (*self.findings(), *rankings))])


def _wide(cells: pd.DataFrame) -> pd.DataFrame:
    """Rows by model and loss, and columns by data set, all in the order in which they came."""
    table = cells.pivot(index=["model", "loss"], columns=["data", "column"], values="value")
    rows = pd.MultiIndex.from_frame(cells[["model", "loss"]]).unique()
    columns = pd.MultiIndex.from_product([cells.data.unique(), cells.column.unique()])
    return table.reindex(index=rows, columns=columns).reset_index(col_level=1)


def _outcomes(rows: pd.DataFrame) -> Iterator[str]:
    """A few comparisons in full. Of many, the clear ones, and a count of the rest."""
    shown = rows if len(rows) <= 3 else rows[rows.verdict != "unclear"].head(6)
    if len(shown) == len(rows) - 1:
        shown = rows
    for row in shown.itertuples():
        name = f"{row.model} ({row.loss})" if row.loss else row.model
        if row.is_reversed is True:
            where = " on some of them" if row.data == POOLED else ""
            yield f"Errors beyond the clip would reverse the result for {name}{where}."
        yield f"{name} {_VERDICTS[row.verdict][1]} {row.against}, {_evidence(row)}."
    if len(shown) < len(rows):
        rest = rows.drop(shown.index)
        yield f"Of the {'other ' if len(shown) else ''}{len(rest)} comparisons, {_counted(rest)}."


def _counted(rows: pd.DataFrame) -> str:
    counts = rows.verdict.value_counts().reindex(list(_VERDICTS)).dropna().astype(int)
    each = (
        f"{n} {'is' if n == 1 else 'are'} {_VERDICTS[str(key)][0]}" for key, n in counts.items()
    )
    return " and ".join(each)


def _evidence(row: Any) -> str:
    if pd.notna(row.reason):
        return f"since {row.reason}"
    if pd.isna(row.gain):
        return f"with a score of {tables.number(row.value)} against {tables.number(row.baseline)}"
    gain, low, high = map(percent, (row.gain, row.low, row.high))
    if not row.beyond_clip + row.against_beyond_clip > 0:
        return f"with a gain in score of {gain} ({low} to {high})"
    beyond = f"{row.beyond_clip:,.0f} errors beyond the clip against {row.against_beyond_clip:,.0f}"
    return f"with a gain in clipped score of {gain} ({low} to {high}), and {beyond}"


def comparison_of(panels: list[Panel], against: str | None, pick: str) -> Comparison:
    """Hold the entries of each panel against each other."""
    against = reference_of(panels, against)
    table = contrast(panels, against, pick)
    require(len(table), "these runs have neither validation nor test units")
    return Comparison(table, panels, against, pick)
