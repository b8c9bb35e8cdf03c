"""Spot columns that were computed with a unit's whole life in view, and so give its end away."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rul_jax.fleet.records import Fleet
from rul_jax.tables.stretches import Stretches

_ROWS_ORDERED = 20_000
_FEWEST_UNITS = 3
_STATISTICS = ("mean", "median", "std", "var", "min", "max", "last")

Statistics = dict[str, np.ndarray]
"""By the statistic's name, a value for each life; and for each column, until one is chosen."""


def find_leakage(fleet: Fleet) -> dict[str, str]:
    """Such columns, each with what gives it away."""
    groupings = [fleet.units] if fleet.machines is None else [fleet.units, fleet.machines]
    by_unit, labels = [_statistics(fleet, ids) for ids in groupings], _Labels(fleet)
    found = {}
    for i, name in enumerate(fleet.columns):
        own = [{kind: values[:, i] for kind, values in whole.items()} for whole in by_unit]
        if (own[0]["max"] > own[0]["min"]).any():
            reasons = _of_a_reading(fleet, fleet.readings[:, i].astype(float), own, labels)
        else:
            reasons = _of_a_constant(fleet, own[0]["first"], by_unit)
        if reason := next(reasons, None):
            found[name] = reason
    return found


def _statistics(fleet: Fleet, ids: np.ndarray) -> Statistics:
    """Of all the rows that share each life's id."""
    group = pd.factorize(ids)[0]
    frame, row_group = pd.DataFrame(fleet.readings.astype(float)), fleet.per_row(group)
    found = {kind: frame.groupby(row_group).agg(kind) for kind in (*_STATISTICS, "first", "count")}
    for end in ("min", "max"):
        is_there = frame == found[end].to_numpy()[row_group]
        found[f"rows at {end}"] = is_there.groupby(row_group).sum()
    return {kind: values.to_numpy(float)[group] for kind, values in found.items()}


class _Labels:
    """The quantities that a label can be a function of, at some rows of the failed units."""

    def __init__(self, fleet: Fleet) -> None:
        rows = np.flatnonzero(~fleet.per_row(fleet.censored))
        self.rows = rows[:: len(rows) // _ROWS_ORDERED + 1]
        unit = np.searchsorted(fleet.last, self.rows)
        life, length = fleet.life[unit], fleet.lengths[unit]
        rul, rows_left = life - fleet.age[self.rows], fleet.last[unit] - self.rows
        # Life may be counted from the first row, from one step before it, or from the clock's zero.
        step, start = life / np.maximum(length - 1, 1), np.nan_to_num(fleet.start[unit])
        shares = [rul / np.maximum(total, 1e-30) for total in (life, life + step, life + start)]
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
    from_rising, from_falling = values - ordered, values - ordered[::-1]
    disorder = min(np.abs(gaps).mean() for gaps in (from_rising, from_falling))
    return bool(disorder <= 2e-3 * np.abs(values - ordered[len(values) // 2]).mean())


def _of_a_reading(
    fleet: Fleet, values: np.ndarray, by_unit: list[Statistics], labels: _Labels
) -> Iterator[str]:
    if labels.are_followed_by(values) or _counts_down(fleet, values):
        yield "as a copy of the label"
    if _is_rul_with_noise(fleet, values):
        yield "as the label with noise"
    if len(np.unique(values[:5000].round(6))) > 20 and any(map(_is_scaled_by_unit, by_unit)):
        yield "as scaled over each unit's whole life"


def _counts_down(fleet: Fleet, values: np.ndarray) -> bool:
    """Whether the column runs to one value at every failure, as RUL on a clock of its own does.

    A gauge of wear may do so too, but it starts at the same value in every unit.
    """
    failed = ~fleet.censored & (fleet.left == 0)
    start, end = values[fleet.first[failed]], values[fleet.last[failed]]
    if len(end) < _FEWEST_UNITS:
        return False
    way = np.median(np.abs(end - start))
    if not (np.ptp(end) < 0.01 * way and np.std(start) > 0.05 * way):
        return False
    steps = Stretches(fleet.age == 0).change(values)[fleet.per_row(failed)]
    up, down = np.mean(steps > 0), np.mean(steps < 0)
    return min(up, down) == 0 and max(up, down) > 0.3


def _is_rul_with_noise(fleet: Fleet, values: np.ndarray) -> bool:
    """Whether the column tells each life from its first rows on, and falls as RUL does.

    Wear does not: units start alike, and part only later.
    """
    failed = ~fleet.censored
    if failed.sum() < 2 * _FEWEST_UNITS:
        return False
    unit, rul = fleet.per_row(np.arange(len(failed))), fleet.per_row(fleet.life) - fleet.age
    seen = fleet.per_row(failed) & ~np.isnan(values)
    early = seen & (fleet.age <= np.quantile(fleet.life[failed], 0.1) / 3)
    counts = np.bincount(unit[early])
    early_rul, early_value = (
        np.bincount(unit[early], x[early])[counts > 0] / counts[counts > 0] for x in (rul, values)
    )
    if len(early_rul) < 2 * _FEWEST_UNITS or _correlation(early_rul, early_value) < 0.93:
        return False
    rows = pd.DataFrame({"rul": rul[seen], "value": values[seen]})
    within = rows - rows.groupby(unit[seen]).transform("mean")
    slope_within = within.rul.cov(within.value) / within.rul.var()
    slope_across = np.cov(early_rul, early_value)[0, 1] / np.var(early_rul, ddof=1)
    return bool(0.8 < slope_within / slope_across < 1.25)


def _correlation(x: np.ndarray, y: np.ndarray) -> float:
    return abs(np.corrcoef(x, y)[0, 1]) if np.ptp(x) and np.ptp(y) else 0.0


def _is_scaled_by_unit(every: Statistics) -> bool:
    """Whether a statistic of the whole life is the same round number for every unit."""
    varies = (every["count"] > 2) & (every["std"] > 0)
    own = {kind: values[varies] for kind, values in every.items()}
    if varies.sum() < _FEWEST_UNITS:
        return False
    chance = own["std"] / np.sqrt(own["count"])
    is_centred = any(
        np.all(np.abs(own[centre] - level) < 0.1 * chance)
        for centre in ("mean", "median")
        for level in (0, 1, 100)
    )
    is_continuous = np.median(own["rows at min"] + own["rows at max"]) <= 4
    has_unit_spread = np.all(np.abs(own["std"] - 1) < 0.6 / own["count"])

    def is_pinned(end: str, levels: tuple[int, ...]) -> bool:
        """A share of the first reading starts at 1, and a clipped reading rests at its bound."""
        is_reached_later = np.mean(own["first"] != own[end]) > 0.5
        is_met_once = np.median(own[f"rows at {end}"]) < 2
        return is_reached_later and is_met_once and any(np.all(own[end] == x) for x in levels)

    spans_one = np.all(own["max"] == 1) and np.isin(own["min"], [0, -1]).all() and is_continuous
    passes_its_end = np.mean((own["min"] < own["last"]) & (own["last"] < own["max"])) > 0.2
    ends_round = passes_its_end and any(np.all(own["last"] == level) for level in (0, 1, 100))
    is_stretched = is_pinned("max", (0, 1, 100)) or is_pinned("min", (0, 1)) or spans_one
    return bool((is_centred and is_continuous) or has_unit_spread or is_stretched or ends_round)


def _of_a_constant(fleet: Fleet, values: np.ndarray, by_unit: list[Statistics]) -> Iterator[str]:
    """A setting has few levels and may well order the lives. Leakage has a value per unit."""
    failed, followed = ~fleet.censored, fleet.age[fleet.last]
    start = np.nan_to_num(fleet.start)
    for units in (failed, np.ones_like(failed)):
        for total in (fleet.life, followed, fleet.life + start, followed + start, fleet.lengths):
            if _is_a_function_of(values[units], total[units]):
                yield "as each unit's whole life"
    machines = len(set(fleet.units if fleet.machines is None else fleet.machines))
    if len(np.unique(values)) >= max(_FEWEST_UNITS, machines / 2):
        for statistics in by_unit:
            for kind in _matching_statistics(values[:, None], statistics):
                yield f"as the {kind} of another column over each unit's whole life"


def _is_a_function_of(values: np.ndarray, total: np.ndarray) -> bool:
    known = ~np.isnan(values)
    values, total = values[known], total[known]
    levels = len(np.unique(values))
    if levels >= 8:
        return _correlation(values, total) > 0.97 or is_sorted(values[np.argsort(total)])
    return levels >= _FEWEST_UNITS and _correlation(values, total) > 0.9999


def _matching_statistics(values: np.ndarray, others: Statistics) -> Iterator[str]:
    """A measured load is near its set point, but not as near as to its own mean."""
    is_flat = ~(others["std"] > 0)
    near = 0.1 * others["std"] / np.sqrt(others["count"].clip(min=1)) + 1e-6 * np.abs(values)
    for kind in _STATISTICS:
        matches = (is_flat | (np.abs(others[kind] - values) <= near)).all(0)
        is_known_at_first = (is_flat | (others[kind] == others["first"])).all(0)
        if (matches & ~is_known_at_first & (np.sum(~is_flat, 0) >= _FEWEST_UNITS)).any():
            yield kind
