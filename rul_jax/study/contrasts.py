"""Match like with like within each panel, measure the gains, and pool them across panels."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rul_jax.analysis import Interval, pool
from rul_jax.analysis.gains import verdict_of
from rul_jax.analysis.uncertainty import LEVEL
from rul_jax.errors import require, require_known
from rul_jax.results import crossfit
from rul_jax.results.inference import GainTest, Side, assess_gain
from rul_jax.results.record import VIEWS
from rul_jax.results.results import Results
from rul_jax.results.splits import Split
from rul_jax.results.table import Role, spelt, valid, varying
from rul_jax.study.contenders import Entry, Panel, pairs
from rul_jax.study.ranking import Ranking, rank

View = tuple[str, str]

POOLED = "pooled"
SHIFTED = "mse, shifted"
AFFINE = "mse, affine"
OWN_BASELINES = {"shift": SHIFTED, "affine": AFFINE, "MSE": "mse"}

_COMPARED = ("rmse", "score")
_PICKS = ("rmse", "score", "mae")
_NAMES = ["data", "model", "loss", "run", "row", "point", "split", "predictor", "metric", "value"]
_GAINS = ["baseline", "gain", "low", "high", "wins", "wins_low", "wins_high", "level"]
_AGAINST = ["against", "against_model", "against_point"]
_TAILS = ["beyond_clip", "against_beyond_clip", "is_reversed"]
_COLUMNS = [*_NAMES, *_AGAINST, *_GAINS, "verdict", "reason", *_TAILS]


class Contender(NamedTuple):
    """One entry's models of one loss, and the one of them that validation chose."""

    entry: Entry
    loss: str
    rows: Sequence[int]
    row: int
    function: str = ""
    """The loss's own name, where ``loss`` also names a method or constants."""

    @property
    def name(self) -> str:
        """Its model and its loss."""
        return f"{self.entry.model} ({self.loss})" if self.loss else self.entry.model

    @property
    def point(self) -> str:
        """The chosen row in words, less what the entry's own name says."""
        results, rows = self.entry.results, self.entry.rows
        if len(results.table) == 1 and not self.loss:
            return "predictions as given"
        variant = spelt(rows.iloc[0], results.static_parameters) if "variant" in rows else ""
        return results.describe(self.row).removeprefix(variant).strip()

    def split(self, view: View) -> Split | None:
        """Its results' predictions in that view, if there are any."""
        return self.entry.results.splits.get(view)

    def side(self, view: View, pick: str, like: Results) -> Side:
        """On the units that made the choice, each fold gets that of the other folds.

        Both sides take the folds of one of them, or else even equal results would choose unalike.
        """
        results = self.entry.results
        if view[0] == "test":
            return crossfit.as_given(results.splits[view], self.row)
        if self.loss == AFFINE:
            return self.entry.affine(pick)[view[1]]
        choice = crossfit.lowest(results.validation, pick, self.rows)
        in_view = choice._replace(split=results.splits[view])
        return crossfit.cross_fitted(in_view, self.row, like.validation.cases)


def contenders_of(entry: Entry, pick: str) -> list[Contender]:
    """One for each method and loss; or where nothing was held out to choose by, for each point."""
    results, found = entry.results, []
    own = valid(entry.rows[entry.rows.role != Role.AFFINE])
    for (method, loss), rows in own.groupby(["method", "loss"], sort=False):
        name = loss if method == entry.rows.method.iloc[0] else f"{loss} by {method}".strip()
        name = SHIFTED if (rows.role == Role.SHIFT).all() else name
        if results.is_validated:
            best = int(rows[f"val_{pick}"].idxmin())
            found.append(Contender(entry, name, rows.index.tolist(), best, loss))
            continue
        swept = varying(rows, [*results.static_parameters, *results.constants, "shift"])
        for row, point in rows.iterrows():
            found.append(
                Contender(entry, f"{name} {spelt(point, swept)}".strip(), [row], row, loss)
            )
    return found


def opponent(
    ours: Contender, everyone: list[Contender], against: str, pick: str
) -> Contender | None:
    """Its own baseline; a named contender; or a named model's with the same loss, else its best."""
    if against == "affine":
        rows = valid(ours.entry.rows, Role.AFFINE).index.tolist()
        return Contender(ours.entry, AFFINE, rows, rows[0]) if rows else None
    if against in OWN_BASELINES:
        own = (x for x in everyone if x.entry is ours.entry and x.loss == OWN_BASELINES[against])
        return next((baseline for baseline in own if baseline is not ours), None)
    if named := [other for other in everyone if other.name == against and other.loss]:
        return None if named[0] is ours else named[0]
    theirs = [other for other in everyone if other.entry.model == against]
    if not theirs or ours.entry.model == against:
        return None
    if same := [other for other in theirs if other.loss == ours.loss]:
        return same[0]
    if not theirs[0].entry.can_choose:
        return None
    alike = [other for other in theirs if other.function == ours.function]
    trained = [other for other in theirs if other.loss != SHIFTED]
    return alike[0] if alike else _best_of(trained, pick)


def _best_of(contenders: list[Contender], pick: str) -> Contender:
    table = contenders[0].entry.results.table
    best = min(contenders, key=lambda each: table[f"val_{pick}"][each.row])
    return best._replace(rows=[row for each in contenders for row in each.rows])


def reference_of(panels: list[Panel], against: str | None) -> str:
    """By default the first model with a best point; or if no two share data, each one's shift."""
    entries = [entry for panel in panels for entry in panel.entries]
    if against == "affine":
        has_one = any(len(valid(entry.rows, Role.AFFINE)) for entry in entries)
        require(has_one, "none of these has an affine row; for a run of 0.2.0, call versus")
    if against is not None:
        contenders = (each.name for entry in entries for each in contenders_of(entry, "score"))
        if against not in contenders:
            models = dict.fromkeys([*OWN_BASELINES, *(entry.model for entry in entries)])
            require_known("baseline", against, models)
        return against
    shared = [panel for panel in panels if len(panel.entries) > 1]
    if shared:
        return min(shared[0].entries, key=lambda entry: not entry.can_choose).model
    return "shift" if all(len(valid(entry.rows, Role.SHIFT)) for entry in entries) else "MSE"


class _Match(NamedTuple):
    data: str
    ours: Contender
    theirs: Contender | None

    def is_paired(self, view: View) -> bool:
        if not (self.theirs and self.ours.split(view) and self.theirs.split(view)):
            return False
        return bool(pairs(self.ours.entry.results, self.theirs.entry.results, view[0]))


def contrast(panels: list[Panel], against: str, pick: str) -> pd.DataFrame:
    """A row for each data set, contender, view and metric; and then the pooled rows."""
    require_known("pick", pick, _PICKS)
    matches = []
    for panel in panels:
        everyone = [each for entry in panel.entries for each in contenders_of(entry, pick)]
        matches += [_Match(panel.title, x, opponent(x, everyone, against, pick)) for x in everyone]
    require(len(matches) <= 5000, f"{len(matches):,} contenders are too many; the limit is 5,000")
    can_pool = _are_independent(panels)
    rows = [row for view in VIEWS for row in _rows(matches, view, pick, can_pool)]
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"row": "Int64"})


def _are_independent(panels: list[Panel]) -> bool:
    """Whether no two panels have units in common, which pooling would count twice."""
    each = [
        {split.cases for entry in panel.entries for split in entry.results.splits.values()}
        for panel in panels
    ]
    across = (itertools.product(*two) for two in itertools.combinations(each, 2))
    return not any(ours.shares_units(theirs) for ours, theirs in itertools.chain(*across))


def _rows(matches: list[_Match], view: View, pick: str, can_pool: bool) -> Iterator[dict]:
    """The intervals of one view and metric hold all at once, by Bonferroni's rule."""
    paired = {id(match): match for match in matches if match.is_paired(view)}
    by_name: dict[tuple, list[_Match]] = {}
    for match in paired.values() if can_pool else ():
        by_name.setdefault((match.ours.name, match.theirs and match.theirs.name), []).append(match)
    pools = [alike for alike in by_name.values() if len(alike) > 1]
    level = 1 - (1 - LEVEL) / max(len(paired) + len(pools), 1)

    tests = {}
    for match, metric in itertools.product(matches, _COMPARED):
        if not match.ours.split(view):
            continue
        row = _value_row(match, view, metric)
        if match.theirs and id(match) in paired:
            like = match.theirs.entry.results
            ours, theirs = (each.side(view, pick, like) for each in (match.ours, match.theirs))
            tests[id(match), metric] = found = assess_gain(ours, theirs, metric, level)
            row |= _gain(found, match.theirs, view, metric)
        yield row | _about(view, metric, level if "verdict" in row else np.nan)
    for alike, metric in itertools.product(pools, _COMPARED):
        pooled = _pooled(alike[0], [tests[id(match), metric] for match in alike])
        yield pooled | _about(view, metric, level)


def _about(view: View, metric: str, level: float) -> dict:
    return {"split": view[0], "predictor": view[1], "metric": metric, "level": level}


def _value(contender: Contender, view: View, metric: str) -> float:
    """As in the table of results, the score is a mean on validation and a sum on test."""
    split = contender.entry.results.splits[view]
    is_sum = metric == "score" and view[0] == "test"
    return split.value(metric, contender.row) * (len(split.cases.rul) if is_sum else 1)


def _value_row(match: _Match, view: View, metric: str) -> dict:
    ours = match.ours
    return {
        "data": match.data,
        "model": ours.entry.model,
        "loss": ours.loss,
        "run": ours.entry.name,
        "row": ours.row,
        "point": ours.point,
        "value": _value(ours, view, metric),
    }


def _gain(found: GainTest, theirs: Contender, view: View, metric: str) -> dict:
    return {
        "against": theirs.name,
        "against_model": theirs.entry.model,
        "against_point": theirs.point,
        "baseline": _value(theirs, view, metric),
        **_intervals(found.gain.share, found.gain.wins),
        "verdict": found.verdict,
        "reason": found.reason,
        **_tails([found]),
    }


def _tails(tests: list[GainTest]) -> dict:
    beyond = [sum(x.tails[side].errors for x in tests if x.tails) for side in (0, 1)]
    return dict(zip(_TAILS, [*beyond, any(x.is_reversed for x in tests)], strict=True))


def _intervals(share: Interval | None, wins: Interval | None) -> dict[str, float]:
    values = [*(share or [np.nan] * 3), *(wins or [np.nan] * 3)]
    return dict(zip(_GAINS[1:-1], values, strict=True))


def _pooled(first: _Match, tests: list[GainTest]) -> dict:
    """The mean of the data sets' gains, among those that have one; and of their shares won."""
    assert first.theirs
    shares = [found.gain.share for found in tests if found.gain.share]
    share, wins = pool(shares) if len(shares) > 1 else None, pool([x.gain.wins for x in tests])
    return {
        "data": POOLED,
        "model": first.ours.entry.model,
        "loss": first.ours.loss,
        "point": f"{first.ours.loss}, gains of {len(shares)} of {len(tests)} data sets",
        "against": first.theirs.name,
        "against_model": first.theirs.entry.model,
        "against_point": first.theirs.loss,
        **_intervals(share, wins),
        "verdict": verdict_of(share),
        "reason": None if share else "too few data sets have an interval",
        **_tails(tests),
    }


def ranking_of(panel: Panel, pick: str) -> Ranking | None:
    """Each model's best contender over other scales; of a lone or unvalidated model, all."""
    ranked = []
    for entry in panel.entries:
        contenders = contenders_of(entry, pick)
        has_a_best = contenders and entry.can_choose and len(panel.entries) > 1
        ranked += [_best_of(contenders, pick)] if has_a_best else contenders
    for view in (VIEWS[0], *VIEWS[2:]) if len(ranked) > 1 else ():
        if all(_Match(panel.title, each, ranked[0]).is_paired(view) for each in ranked):
            models = [(each.entry.results.splits[view], each.row) for each in ranked]
            whose = "single models" if view[1] == "single" else "ensembles"
            ranking = rank(models, [each.name for each in ranked])
            return ranking._replace(basis=f" among {whose} on the {view[0]} units")
    return None
