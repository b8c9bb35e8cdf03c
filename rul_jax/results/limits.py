"""The best row within limits: as validation found them, or with a guarantee for new units."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from rul_jax.analysis.risk import certified, units_to_certify
from rul_jax.analysis.uncertainty import totals_by_group
from rul_jax.errors import InputError
from rul_jax.results.custom import mean_by_unit
from rul_jax.results.splits import Source, Split, power_of
from rul_jax.scoring import METRICS

_MOST_UNITS = 10**9  # more than any fleet has
_PROBES = 33  # predictions and labels at which a metric's highest value is looked for


class LimitUnmet(InputError):
    """No row keeps within the limits."""


def best_within(rows: pd.DataFrame, lowest: str, at_most: Mapping[str, float]) -> int:
    """The best candidate within the limits; or if there is none, the best baseline."""
    for column, limit in at_most.items():
        least, rows = rows[column].min(), rows[rows[column] <= limit]
        if rows.empty:
            raise LimitUnmet(f"no point has {column} at most {limit}; the least is {least:.3g}")
    return int((rows[rows.candidate] if rows.candidate.any() else rows)[lowest].idxmin())


def best_certified(
    split: Split,
    rows: pd.DataFrame,
    lowest: str,
    at_most: Mapping[str, float],
    confidence: float,
    data: Source,
) -> int:
    """The best of the rows whose limits hold on new units with that confidence."""
    best_within(rows, lowest, at_most)  # which refuses limits that even these units break
    limits = {column.removeprefix("val_"): limit for column, limit in at_most.items()}
    found = [_excess(split, metric, limit, rows.index) for metric, limit in limits.items()]
    excess, highest = np.stack([x for x, _ in found], axis=1), np.array([x for _, x in found])
    can_break = ~(highest <= 0)
    excess, highest = excess[:, can_break], highest[can_break]
    if not len(highest):
        return int(rows[lowest].idxmin())
    objective = _by_group(split, lowest.removeprefix("val_"), rows.index)
    passed = certified(excess, highest, objective, confidence)
    if len(passed):
        return int(rows[lowest].iloc[passed].idxmin())

    needed = units_to_certify(excess, highest, confidence) / excess.shape[2] * data.units
    remedy = "no number of units would do, since one unit could be so far above the limit"
    if needed < _MOST_UNITS:
        about = math.ceil(float(f"{max(needed, 1.1 * data.units):.2g}"))
        remedy = f"that would take about {about:,} units, and there are {data.units:,}"
    stated = " and ".join(f"{column} at most {limit}" for column, limit in at_most.items())
    raise LimitUnmet(f"no row has {stated} with {100 * confidence:g}% confidence; {remedy}")


def _excess(split: Split, metric: str, limit: float, rows: pd.Index) -> tuple[np.ndarray, float]:
    """Each row's excess in each group of units, and the highest that it could be."""
    values = _by_group(split, metric, rows)
    weights = totals_by_group(split.weight_of(metric), split.cases.groups)
    limit = limit * abs(limit) ** (1 / power_of(metric) - 1)
    excess = values - limit * weights
    return excess, max((_highest(split, metric) - limit) * weights.max(), excess.max())


def _by_group(split: Split, metric: str, rows: pd.Index) -> np.ndarray:
    is_known = metric in (*METRICS, *split.scoring.metrics)
    values = mean_by_unit(split, metric, rows.tolist()) if is_known else None
    if values is None:
        raise InputError(f"a guarantee needs a mean over capped labels, which {metric} is not")
    return totals_by_group(values, split.cases.groups)


def _highest(split: Split, metric: str) -> float:
    """The metric of the worst single case, among all the predictions that a row could make."""
    scoring = split.scoring
    labels = np.linspace(0, scoring.span, _PROBES)
    reach = np.array([-1, 1]) * _MOST_UNITS * scoring.span
    guesses = np.r_[labels, reach].clip(*scoring.bounds(math.inf))
    predictions, targets = (grid.reshape(-1, 1) for grid in np.meshgrid(guesses, labels))
    if metric in METRICS:
        by_case = scoring.uncapped.by_unit(predictions[None, None], targets)
        return float(by_case[METRICS.index(metric)].max())
    with np.errstate(all="ignore"):  # a relative error has no value where both are 0
        values = [scoring.custom(metric, *case) for case in zip(predictions, targets, strict=True)]
    return max((value for value in values if not math.isnan(value)), default=math.inf)
