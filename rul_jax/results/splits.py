"""The validation and the test split: their units, their cases, and when two of them pair."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from rul_jax.analysis.uncertainty import systematic_sample
from rul_jax.scoring import METRICS, Scoring, Truth, UnitMetrics
from rul_jax.survival import Lives

FEW_FAILURES = 10
"""Below this many failed units, no interval is worth stating."""

_MOST_CUTS = 64
_USUAL_FOLDS = 5


class Source(NamedTuple):
    """What results remember of their data."""

    name: str
    units: int
    rows: int
    time_unit: str = "time units"
    notes: Sequence[str] = ()
    columns: Sequence[str] = ()
    sha256: Mapping[str, str] = {}
    """Of the ``train`` units and, if there are any, the ``test`` units."""
    threshold: tuple[str, float, bool] | None = None
    test_reordered: bool = False
    origin: Mapping[str, Any] = {}
    """File hashes, and what it takes to read the data again."""


class Units(NamedTuple):
    """Unit ids, folds and ages of the validation split, and the ids of the test split."""

    validation: list[str]
    of_case: Int[np.ndarray, "*cases"]
    """Each validation case's unit, as its position in ``validation``."""
    ages: Float[np.ndarray, "*cases"]
    life: Float[np.ndarray, " units"]
    fold: Int[np.ndarray, " units"]
    machine: Int[np.ndarray, " units"]
    lives: Lives
    """The true ages at each unit's first row and at its end; NaN where they are not known."""
    test: Any
    """The id of each test case's unit."""

    @classmethod
    def from_ids(cls, ids: np.ndarray, rul: np.ndarray, folds: np.ndarray, test: Any) -> "Units":
        """From each case's id, label and fold alone. A unit's life is its highest label."""
        index, names = pd.factorize(ids)
        life, unknown = _highest(rul, index), np.full(len(names), np.nan)
        return cls(
            validation=names.astype(str).tolist(),
            of_case=index,
            ages=life[index] - rul,
            life=life,
            fold=_highest(folds, index),
            machine=np.arange(len(names)),
            lives=Lives(unknown, unknown, np.ones(len(names), bool), np.ones(len(names))),
            test=test,
        )


def _highest(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    return pd.Series(values).groupby(index).max().to_numpy()


@dataclass(frozen=True, eq=False)
class Cases:
    """The labels of one split, flat, with the unit of each."""

    rul: Float[np.ndarray, " cases"]
    targets: Float[np.ndarray, " cases"]
    """The capped labels."""
    weights: Float[np.ndarray, " cases"]
    unit: Int[np.ndarray, " cases"]
    ids: Shaped[np.ndarray, " units"]
    life: Float[np.ndarray, " units"]
    groups: Int[np.ndarray, " units"]
    """Units with one number are resampled together. The numbers run from 0."""
    folds: Int[np.ndarray, " units"]
    """Numbered from 0. Where none are known, the groups are dealt into five."""
    failures: int
    entry: Float[np.ndarray, " units"]
    """The age at each unit's first row, where it is known."""

    @classmethod
    def of_validation(cls, truth: Truth, units: Units, scoring: Scoring) -> "Cases":
        """The lives of one machine are a group, if enough machines failed to show how they vary."""
        rul, failed = truth.validation.ravel(), units.lives.failed
        has_machines = len(np.unique(units.machine[failed])) >= FEW_FAILURES
        groups = pd.factorize(units.machine)[0] if has_machines else np.arange(len(failed))
        folds = np.unique(units.fold, return_inverse=True)[1]
        return cls(
            rul=rul,
            targets=scoring.targets(rul),
            weights=np.ones(rul.size) if truth.weights is None else truth.weights.ravel(),
            unit=units.of_case.ravel(),
            ids=np.array(units.validation),
            life=units.life,
            groups=groups,
            folds=folds if folds.any() else groups % _USUAL_FOLDS,
            failures=int(failed.sum()),
            entry=units.lives.entry,
        )

    @classmethod
    def of_test(cls, truth: Truth, units: Units, scoring: Scoring) -> "Cases":
        """A test unit may have several cases."""
        rul, (unit, ids) = truth.test, pd.factorize(np.asarray(units.test))
        return cls(
            rul=rul,
            targets=scoring.targets(rul),
            weights=np.ones(rul.size),
            unit=unit,
            ids=ids,
            life=_highest(rul, unit),
            groups=np.arange(len(ids)),
            folds=np.zeros(len(ids), int),
            failures=len(ids),
            entry=np.full(len(ids), np.nan),
        )

    @cached_property
    def names(self) -> pd.Index:
        """The ids as text."""
        return pd.Index(as_names(self.ids))

    @cached_property
    def other_folds(self) -> Bool[np.ndarray, "folds units"]:
        """For each fold, the units that are not in it; or if none of those has a label, all."""
        others = self.folds != np.arange(self.folds.max() + 1)[:, None]
        has_labels = np.bincount(self.unit, self.weights) > 0
        return others | ~(others & has_labels).any(1, keepdims=True)

    def with_folds_of(self, other: "Cases") -> "Cases":
        """In the folds that the same units have among other cases, which must `match`."""
        return replace(self, folds=other.folds[self.match(other)])

    def shares(self, values: Float[np.ndarray, " cases"]) -> Float[np.ndarray, " units"]:
        """Each unit's part of the weighted mean over cases, which is the mean of these."""
        return np.bincount(self.unit, self.weights * values) * len(self.ids) / len(self.unit)

    def evenly(self, units: Bool[np.ndarray, " units"]) -> Int[np.ndarray, " some"]:
        """Cases of some units, drawn by weight so that each counts the same."""
        own = np.flatnonzero(units[self.unit])
        return own[systematic_sample(self.weights[own], len(own))]

    def trajectories(self) -> Int[np.ndarray, "units cuts"]:
        """Evenly spaced cases of each unit, from its highest label to its lowest."""
        counts = np.bincount(self.unit)
        cuts = min(int(counts.max()), _MOST_CUTS)
        steps = (counts[:, None] * (np.arange(cuts) + 0.5) / cuts).astype(int)
        return np.lexsort((-self.rul, self.unit))[(counts.cumsum() - counts)[:, None] + steps]

    def match(self, other: "Cases") -> Int[np.ndarray, " units"] | None:
        """Each unit's position among the other's, if both have the same units and labels.

        Units that are merely numbered from 1 can also match by their order.
        """
        in_order = np.arange(len(self.ids))
        if self is other:
            return in_order
        if (len(self.ids), len(self.rul)) != (len(other.ids), len(other.rul)):
            return None
        places = [other.names.get_indexer(self.names)]
        if any(cases.names.equals(pd.Index(as_names(in_order + 1))) for cases in (self, other)):
            places.append(in_order)
        return next((x for x in places if x.min() >= 0 and self._equals(other, x)), None)

    def _equals(self, other: "Cases", place: Int[np.ndarray, " units"]) -> bool:
        ours, theirs = self._sorted(place[self.unit]), other._sorted(other.unit)
        groups = (pd.factorize(x)[0] for x in (self.groups, other.groups[place]))
        other_ages = np.abs(self.entry - other.entry[place]) > 1  # a clock may start at 0 or at 1
        same_labels = np.array_equal(ours[0], theirs[0]) and np.allclose(ours, theirs, rtol=1e-4)
        return same_labels and np.array_equal(*groups) and not other_ages.any()

    def _sorted(self, unit: np.ndarray) -> Float[np.ndarray, "3 cases"]:
        columns = np.stack([unit, self.targets, self.weights])
        return columns[:, np.lexsort(columns[::-1])]

    def shares_units(self, other: "Cases") -> bool:
        """Whether most of the ids that both have are of the same units, to judge by their labels.

        Separate fleets often reuse ids. A life at the very top may be a cap, and so says nothing.
        """
        place = other.names.get_indexer(self.names)
        shared = place >= 0
        same_life = np.isclose(self.life, other.life[place]) & (self.life < self.life.max())
        ours, theirs = (np.bincount(cases.unit, cases.rul) for cases in (self, other))
        same_labels = np.isclose(ours, theirs[place])
        return bool(np.sum(shared & (same_life | same_labels)) > shared.sum() / 2)


def as_names(ids: Any) -> list[str]:
    """Ids as text. One that went through an array of floats, as ``7.0``, is the whole number."""
    return [re.sub(r"^(\d+)\.0$", r"\1", name) for name in np.asarray(ids).astype(str).tolist()]


@dataclass(frozen=True, eq=False)
class Split:
    """Every row's predictions for some cases."""

    predictions: Float[np.ndarray, "rows seeds repeats cases"]
    """A test case is predicted once by each fold's model, and a validation case just once."""
    cases: Cases
    scoring: Scoring

    @cached_property
    def metrics(self) -> UnitMetrics:
        """Each unit's mean squared error, mean score and so on."""
        return self._by_unit(clipped=False)

    @cached_property
    def clipped_metrics(self) -> UnitMetrics:
        """The same with the clipped score, which is what intervals are for."""
        is_any_beyond = any(map(self.beyond_clip, range(len(self.predictions))))
        return self._by_unit(clipped=True) if is_any_beyond else self.metrics

    def _by_unit(self, *, clipped: bool) -> UnitMetrics:
        cases, (rows, seeds, repeats, count) = self.cases, self.predictions.shape
        units, by_unit = len(cases.ids), partial(self.scoring.by_unit, clipped=clipped)
        if repeats > 1 or not np.array_equal(cases.unit, np.arange(units).repeat(count // units)):
            return by_unit(self.predictions, cases.rul, cases.weights, cases.unit)
        # A sweep's cases stand unit by unit, and a mean along an axis is far quicker than by group.
        rul, weights = cases.rul.reshape(units, -1), cases.weights.reshape(units, -1)
        return by_unit(self.predictions.reshape(rows, seeds, units, -1), rul, weights)

    def by_unit(
        self, metric: str, *, clipped: bool = False
    ) -> Float[np.ndarray, "rows seeds units"]:
        """The values whose mean is one of the `METRICS`, or for ``rmse`` its square."""
        return (self.clipped_metrics if clipped else self.metrics)[METRICS.index(metric)]

    def value(self, metric: str, row: int) -> float:
        """One row's metric, with the score as a mean."""
        return float(self.by_unit(metric)[row].mean() ** power_of(metric))

    def weight_of(self, metric: str) -> Float[np.ndarray, " units"]:
        """What `by_unit` would be if the metric were 1 in every case."""
        late_weights = self.scoring.weighted(self.cases.rul, self.cases.weights).late_weights
        return self.cases.shares(late_weights if metric == "late" else np.ones(1))

    def errors(self, row: int) -> Float[np.ndarray, "seeds repeats cases"]:
        """One row's errors against the capped labels."""
        return self.predictions[row] - self.cases.targets

    def beyond_clip(self, row: int) -> int:
        """How many of one row's errors the clipped score cuts short."""
        is_beyond = np.abs(self.errors(row)) > self.scoring.clip_error
        return int(np.count_nonzero(is_beyond & (self.cases.weights > 0)))

    @property
    def ensemble(self) -> "Split":
        """The same rows, each as the mean of its members."""
        return replace(self, predictions=self.predictions.mean((1, 2), keepdims=True))

    def alone(self, predictions: Float[np.ndarray, "seeds repeats cases"]) -> "Split":
        """The same cases, with just one row of predictions."""
        return replace(self, predictions=predictions[None])


def power_of(metric: str) -> float:
    """To which the mean of `Split.by_unit` is raised, to give the metric."""
    return 0.5 if metric == "rmse" else 1.0
