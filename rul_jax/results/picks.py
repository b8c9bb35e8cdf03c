"""The point that is named in advance, and the one that is advised."""

import numpy as np
import pandas as pd

from rul_jax.analysis.bootstrap import Contrast
from rul_jax.analysis.uncertainty import totals_by_group
from rul_jax.results.inference import fewest_failures
from rul_jax.results.splits import Split
from rul_jax.results.table import Role
from rul_jax.scoring import Scoring, on_frontier


def at_scoring_scales(candidates: pd.DataFrame, scoring: Scoring) -> pd.DataFrame:
    """The points that were trained on the score itself, which need no labels to be named."""
    scales = {name: value for name, value in scoring.scales.items() if name in candidates}
    rows = candidates[candidates.role == Role.MODEL]
    values = rows[list(scales)].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    is_at_scales = np.isclose(values, list(scales.values()), rtol=1e-3).all(1) & bool(scales)
    return rows[is_at_scales & rows.loss.isin(["nasa", "nasa_clipped", ""])]


def advise(rows: pd.DataFrame, split: Split, planned: int | None) -> int:
    """The row that is best on the other axis, among those whose score is not clearly worse.

    It must hold its own against the lowest score, and against any planned point.
    """
    front = rows.val_score[on_frontier(rows, split.scoring)].sort_values(ascending=False).index
    rivals = dict.fromkeys(row for row in (planned, front[-1]) if row is not None)
    if split.cases.failures < fewest_failures("score"):
        return int(front[-1])
    holding = (row for row in front if not any(_loses(split, row, rival) for rival in rivals))
    return int(next(holding, front[-1]))


def _loses(split: Split, row: int, rival: int) -> bool:
    ours, theirs = (split.value("score", x) for x in (row, rival))
    if ours <= theirs:
        return False
    scores = totals_by_group(split.clipped_metrics.score[[row, rival]], split.cases.groups)
    own_tail, their_tail = np.array([ours, theirs]) - scores.mean((1, 2))
    if split.beyond_clip(row) and own_tail > their_tail:  # for which no interval can vouch
        return True
    behind = Contrast(scores[0], scores[1], power=0).interval()
    return behind is None or behind.low > 0
