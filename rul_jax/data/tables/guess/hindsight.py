"""Spot columns that were computed with a unit's whole life in view, and so give its end away."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rul_jax.data.fleet import Fleet

_ROWS_ORDERED = 20_000
_FEWEST_UNITS = 3
_STATISTICS = ("mean", "median", "std", "min", "max", "last")


def find_hindsight(fleet: Fleet) -> dict[str, str]:
    """Such columns, each with what gives it away."""
    if not fleet.columns:
        return {}
    frame = pd.DataFrame(fleet.readings.astype(float), columns=fleet.columns)
    groupings = [fleet.units] if fleet.machines is None else [fleet.units, fleet.machines]
    by_unit = [_statistics(frame, fleet.per_row(pd.factorize(ids)[0])) for ids in groupings]
    labels = _Labels(fleet)
    found = {}
    for name, values in frame.items():
        own = by_unit[0][name]
        if not values.max() > values.min():
            continue
        if not (own["max"] > own["min"]).any():
            reasons = _of_a_constant(fleet, str(name), by_unit)
        else:
            reasons = _of_a_reading(fleet, values.to_numpy(), [u[name] for u in by_unit], labels)
        if reason := next(reasons, None):
            found[str(name)] = reason
    return found


def _statistics(frame: pd.DataFrame, unit: np.ndarray) -> pd.DataFrame:
    return (
        frame.groupby(unit)
        .agg([*_STATISTICS, "first", "count"])
        .loc[unit[np.r_[True, np.diff(unit) != 0]]]
    )


class _Labels:
    """The quantities that a label can be a function of, at some rows of the failed units."""

    def __init__(self, fleet: Fleet) -> None:
        rows = np.flatnonzero(~fleet.per_row(fleet.censored))
        self.rows = rows[:: len(rows) // _ROWS_ORDERED + 1]
        unit = np.searchsorted(fleet.last, self.rows)
        life, length = fleet.life[unit], fleet.lengths[unit]
        rul, rows_left = life - fleet.age[self.rows], fleet.last[unit] - self.rows
        # Life may be counted from the first row, from one step before it, or from the clock's zero.
        lives = (
            life,
            life + life / np.maximum(length - 1, 1),
            life + np.nan_to_num(fleet.start[unit]),
        )
        shares = [rul / np.maximum(total, 1e-30) for total in lives]
        labels = [fleet.rul[self.rows], rul, *shares, rows_left, rows_left / length]
        self.orders = [np.argsort(label) for label in labels if len(label) and np.ptp(label) > 0]

    def are_followed_by(self, values: np.ndarray) -> bool:
        """That covers RUL capped, rescaled, rounded or thresholded, and the share of life used.

        No real sensor orders every row of every unit without one exception.
        """
        return any(is_sorted(values[self.rows][order]) for order in self.orders)


def is_sorted(values: np.ndarray) -> bool:
    """Whether values only rise or only fall, with some slack for rounding."""
    values = values[~np.isnan(values)]
    if len(values) < 3 or np.ptp(values) == 0:
        return False
    ordered = np.sort(values)
    disorder = min(np.abs(values - ordered).mean(), np.abs(values - ordered[::-1]).mean())
    return bool(disorder <= 2e-3 * values.std())


def _of_a_reading(
    fleet: Fleet, values: np.ndarray, by_unit: list[pd.DataFrame], labels: _Labels
) -> Iterator[str]:
    if labels.are_followed_by(values) or _counts_down(fleet, values):
        yield "as a copy of the label"
    if _is_rul_with_noise(fleet, values):
        yield "as the label with noise"
    if len(np.unique(values[:5000])) > 20 and any(map(_is_scaled_by_unit, by_unit)):
        yield "as scaled over each unit's whole life"


def _counts_down(fleet: Fleet, values: np.ndarray) -> bool:
    """Whether the column runs one way to one value at every failure, as on a clock of its own."""
    failed = ~fleet.censored & (fleet.left == 0)
    start, end = values[fleet.first[failed]], values[fleet.last[failed]]
    if len(end) < _FEWEST_UNITS or not np.ptp(end) < 0.01 * np.median(np.abs(end - start)):
        return False
    steps = np.diff(values)[(fleet.age[1:] > 0) & fleet.per_row(failed)[1:]]
    return not ((steps > 0).any() and (steps < 0).any())


def _is_rul_with_noise(fleet: Fleet, values: np.ndarray) -> bool:
    """Whether the column tells each life from its first rows on, and falls as RUL does.

    Wear does not: units start alike, and part only later.
    """
    failed = ~fleet.censored
    if failed.sum() < 2 * _FEWEST_UNITS:
        return False
    seen = fleet.per_row(failed) & ~np.isnan(values)
    early = seen & (fleet.age <= np.quantile(fleet.life[failed], 0.1) / 3)
    rows = pd.DataFrame({"rul": fleet.per_row(fleet.life) - fleet.age, "value": values})
    unit = fleet.per_row(np.arange(len(failed)))
    across = rows[early].groupby(unit[early]).mean()
    if len(across) < 2 * _FEWEST_UNITS or not across.std().all():
        return False
    if abs(across.rul.corr(across.value)) < 0.93:
        return False
    within = rows[seen] - rows[seen].groupby(unit[seen]).transform("mean")
    slopes = [part.rul.cov(part.value) / part.rul.var() for part in (within, across)]
    return bool(0.8 < slopes[0] / slopes[1] < 1.25)


def _is_scaled_by_unit(own: pd.DataFrame) -> bool:
    """Whether a statistic of the whole life is the same round number for every unit."""
    own = own[(own["count"] > 2) & (own["std"] > 0)]
    if len(own) < _FEWEST_UNITS:
        return False
    chance = own["std"] / np.sqrt(own["count"])
    is_centred = any(
        ((own[centre] - level).abs() < 0.1 * chance).all()
        for centre in ("mean", "median")
        for level in (0, 1, 100)
    )
    has_unit_spread = ((own["std"] - 1).abs() < 0.6 / own["count"]).all()
    # A share of the first reading also starts at 1, and a reading that saturates stays at 100.
    peaks_later = (own["first"] < own["max"]).mean() > 0.5 and (own["median"] < own["max"]).all()
    is_stretched = (own["max"] == 1).all() or ((own["max"] == 100) & (own["min"] == 0)).all()
    spans_one = ((own["max"] == 1) & own["min"].isin([0, -1])).all()
    return bool(is_centred or has_unit_spread or spans_one or (is_stretched and peaks_later))


def _of_a_constant(fleet: Fleet, name: str, by_unit: list[pd.DataFrame]) -> Iterator[str]:
    """A setting has few levels and may well order the lives. Hindsight has a value per unit."""
    values = by_unit[0][name]["first"].to_numpy()
    failed, followed = ~fleet.censored, fleet.age[fleet.last]
    start = np.nan_to_num(fleet.start)
    for units in (failed, np.ones_like(failed)):
        for total in (fleet.life, followed, fleet.life + start, followed + start, fleet.lengths):
            if _is_a_function_of(values[units], total[units]):
                yield "as each unit's whole life"
    if len(np.unique(values)) < max(_FEWEST_UNITS, len(np.unique(by_unit[-1].index)) / 2):
        return
    for statistics in by_unit:
        for other in fleet.columns:
            if statistic := _matching_statistic(values, statistics[other]):
                yield f"as the {statistic} of another column over each unit's whole life"


def _is_a_function_of(values: np.ndarray, total: np.ndarray) -> bool:
    known = ~np.isnan(values)
    values, total = values[known], total[known]
    levels = len(np.unique(values))
    if levels < _FEWEST_UNITS or np.ptp(total) == 0:
        return False
    correlation = abs(np.corrcoef(values, total)[0, 1])
    if levels >= 8:
        return correlation > 0.99 or is_sorted(values[np.argsort(total)])
    return correlation > 0.9999


def _matching_statistic(values: np.ndarray, other: pd.DataFrame) -> str | None:
    """A measured load is near its set point, but not as near as to its own mean."""
    near = 0.1 * other["std"] / np.sqrt(other["count"]) + 1e-6 * np.abs(values)
    varies = other["std"] > 0
    for statistic in _STATISTICS if varies.sum() >= _FEWEST_UNITS else ():
        is_known_at_first = (other[statistic] == other["first"])[varies].all()
        if ((other[statistic] - values).abs() <= near)[varies].all() and not is_known_at_first:
            return statistic
    return None
