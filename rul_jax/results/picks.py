"""The rules by which a row is picked. Each works on any subset of the validation units."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rul_jax import analysis
from rul_jax.analysis.uncertainty import totals_by_group
from rul_jax.results.crossfit import Mask
from rul_jax.results.inference import fewest_failures
from rul_jax.results.splits import Split
from rul_jax.results.table import Role
from rul_jax.scoring import Scoring, on_frontier


def rescored(rows: pd.DataFrame, split: Split, metrics: Sequence[str], units: Mask) -> pd.DataFrame:
    """The rows, with those metrics as some of the units have them.

    A metric whose code was not stored stays as all units have it.
    """
    at_hand = [name for name in metrics if split.scoring.metrics.get(name, True)]
    return rows.assign(**{f"val_{x}": split.values(x, rows.index, units) for x in at_hand})


def along_frontier(rows: pd.DataFrame, scoring: Scoring) -> pd.DataFrame:
    """Those of the rows that no other beats, in order along the first axis."""
    return rows[on_frontier(rows, scoring)].sort_values(scoring.columns[0])


def ends_and_knee(candidates: pd.DataFrame, scoring: Scoring) -> dict[str, int]:
    """The best row on each axis, by that axis's name; and the ``knee``."""
    front = along_frontier(candidates, scoring)
    places = 0, -1, analysis.knee(front[scoring.columns].to_numpy())
    return dict(zip([*scoring.axes, "knee"], front.index[[*places]].tolist(), strict=True))


def at_scoring_scales(candidates: pd.DataFrame, scoring: Scoring) -> pd.DataFrame:
    """The points that were trained on the score itself, which need no labels to be named."""
    scales = {name: value for name, value in scoring.scales.items() if name in candidates}
    rows = candidates[candidates.role == Role.MODEL]
    values = rows[list(scales)].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    is_at_scales = np.isclose(values, list(scales.values()), rtol=1e-3).all(1) & bool(scales)
    return rows[is_at_scales & rows.loss.isin(["nasa", "nasa_clipped", ""])]


def advise(rows: pd.DataFrame, split: Split, units: Mask, planned: Sequence[int]) -> int:
    """The row that is best on the other axis, among those whose score is not clearly worse.

    It must hold its own against the lowest score, and against any planned point that has a lower.
    """
    scoring = split.scoring
    front = along_frontier(rows, scoring).sort_values("val_score", ascending=False)
    best = int(front.index[-1])
    if split.cases.failures < fewest_failures("score"):
        return best
    rivals = [best, *rows.val_score[planned].nsmallest(1).index]

    def scores(row: int, *, clipped: bool) -> np.ndarray:
        by_unit = split.by_unit("score", clipped=clipped)[row][:, units]
        return totals_by_group(by_unit, split.cases.groups[units])

    def loses(row: int, rival: int) -> bool:
        gain = analysis.measure_gain(scores(rival, clipped=True), scores(row, clipped=True))
        in_full = 1 - scores(rival, clipped=False).mean() / scores(row, clipped=False).mean()
        # An interval cannot vouch for a row whose errors beyond the clip put it outside.
        is_hidden = gain.share is not None and in_full > max(gain.share.high, 0)
        return in_full > 0 and (gain.verdict == "better" or is_hidden)

    with np.errstate(invalid="ignore", divide="ignore"):
        return next(int(x) for x in front.index if not any(loses(x, rival) for rival in rivals))
