"""The default features for a table, which each fold fits to its own training units.

Many noisy sensors that wear together are served best by `History`. A few sharp ones, and fleets of
unlike units, are served best by trees, whose guess the network then refines and makes asymmetric.
"""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from rul_jax.analysis.uncertainty import systematic_sample
from rul_jax.features import forest
from rul_jax.features.base import Features, FeatureSet, Units
from rul_jax.features.history import History
from rul_jax.features.trends import Gauges, fit_gauges, trends
from rul_jax.fleet import Fleet, Scaler
from rul_jax.fleet.censoring import row_weights
from rul_jax.fleet.folds import group_k_fold

_BAGS = 5
_TREES = 40
_SAMPLE, _ROWS_A_TREE = 8192, 2048
_LARGE = 2**16  # rows from which the sample is four times as large, and the trees differ more
_MOST_ROWS = 400_000  # of whole units, from which the sample is drawn
_MOST_ROWS_SMOOTHED = 50_000
_USUAL_GUESS = 0.64
_GUESS_GAIN = 12.5  # so large that weight decay leaves the trees' guess alone
_SMOOTH_FEATURES = 192


class _Sample(NamedTuple):
    """Weighted training rows. Those below the cap are drawn more often if they are rare."""

    rows: Int[np.ndarray, " sample"]
    labels: Float[np.ndarray, " sample"]
    """As shares of the time scale."""
    weights: Float[np.ndarray, " sample"]
    bag: Int[np.ndarray, " sample"]

    def error(self, guesses: np.ndarray) -> float:
        return float(np.average((guesses.clip(0, 1) - self.labels) ** 2, weights=self.weights))


@dataclass(frozen=True, kw_only=True)
class Trees(FeatureSet):
    """The age, the latest readings, and what a forest makes of each sensor's past.

    No tree predicts for a unit that it grew on, so the network learns how far to trust the forest.
    """

    name = "trees"
    needs_history = True
    tree_weight_decay = 6.0  # the trees have done the fitting, so the network should add little
    may_choose: ClassVar[bool] = False

    @property
    def _history(self) -> History:
        return History(scaling=self.scaling, time_scale=self.time_scale)

    def fit(self, fleet: Fleet, folds: Sequence[Units]) -> list[Scaler]:
        """`History`'s scalers, with each fold's forest and its choice."""
        fewer = [_up_to(_MOST_ROWS_SMOOTHED, fleet, units) for units in folds]
        jobs = list(zip(self._history.fit(fleet, fewer), folds, strict=True))
        first = self._fit_one(fleet, *jobs[0])  # alone, since it compiles what the others use
        with ThreadPoolExecutor(2) as pool:
            scalers = [first, *pool.map(lambda job: self._fit_one(fleet, *job), jobs[1:])]
        # Both choices fill one width, so that all folds share a compilation.
        width = {"width": np.array(max(map(_width_of, scalers)))}
        return [scaler._replace(learned={**scaler.learned, **width}) for scaler in scalers]

    def _fit_one(self, whole: Fleet, scaler: Scaler, units: Units) -> Scaler:
        bag = group_k_fold(whole, _BAGS, 0, units)
        some = _up_to(_MOST_ROWS, whole, units)
        fleet = whole.take(some)
        sample = _draw(fleet, bag[some], self.time_scale)
        named = self.scaling.named_columns(fleet)
        gauges = fit_gauges(
            fleet, named, sample.rows[:: len(sample.rows) // _SAMPLE], self.time_scale
        )
        features = _at(trends(gauges, fleet, self.time_scale), sample.rows)
        trees = _grow(features, sample)

        uses_trees = True
        if self.may_choose:
            by_trees = np.asarray(_guess(trees, features, sample.bag))
            by_history = _smooth_guesses(self._history.apply(scaler, fleet)[sample.rows], sample)
            uses_trees = sample.error(by_trees) < sample.error(by_history)
        latest = features[:, : 1 + len(named)]
        learned = {
            **gauges._asdict(),
            **jax.device_get(trees)._asdict(),
            "mean": latest.mean(0),
            "std": np.where(latest.std(0) > 1e-6, latest.std(0), np.inf),
            "uses_trees": np.array(uses_trees),
        }
        return scaler._replace(learned=learned)

    def has_trees(self, scaler: Scaler) -> bool:
        """Whether the fold chose the forest."""
        return bool(scaler.learned["uses_trees"])

    def apply(self, scaler: Scaler, fleet: Fleet) -> Features:
        """For units that no tree has seen."""
        return self._apply(scaler, fleet, np.full(len(fleet.units), -1))

    def apply_in_training(
        self, scaler: Scaler, fleet: Fleet, train: Fleet, units: Units
    ) -> Features:
        """Each training unit is predicted by the trees that left its bag out."""
        unseen = np.full(len(fleet.units) - len(units), -1)
        return self._apply(scaler, fleet, np.r_[group_k_fold(train, _BAGS, 0, units), unseen])

    def _apply(self, scaler: Scaler, fleet: Fleet, bag: np.ndarray) -> Features:
        learned = scaler.learned
        if learned["uses_trees"]:
            features = self._with_trees(learned, fleet, fleet.per_row(bag))
        else:
            features = self._with_true_age(scaler, fleet)
        return np.pad(features, ((0, 0), (0, learned["width"] - features.shape[1])))

    def _with_true_age(self, scaler: Scaler, fleet: Fleet) -> Features:
        mean, std = (scaler.learned[name][0] for name in ("mean", "std"))
        age = (fleet.true_age / self.time_scale - mean) / std
        return np.column_stack([self._history.apply(scaler, fleet), age.astype(np.float32)])

    def _with_trees(self, learned: Mapping, fleet: Fleet, bag: np.ndarray) -> Features:
        gauges = Gauges(*(learned[name] for name in Gauges._fields))
        trees = jax.device_put(forest.Forest(*(learned[name] for name in forest.Forest._fields)))
        blocks = []
        for i, features in enumerate(trends(gauges, fleet, self.time_scale)):
            own = bag.take(i * len(features) + np.arange(len(features)), mode="clip")
            guess = _GUESS_GAIN * (np.asarray(_guess(trees, features, own)) - _USUAL_GUESS)
            latest = np.asarray(features)[:, : len(learned["mean"])]
            scores = (latest - learned["mean"]) / learned["std"]
            blocks.append(np.column_stack([scores / np.sqrt(1 + (scores / 3) ** 2), guess]))
        return np.concatenate(blocks, dtype=np.float32)[: fleet.size]


class Auto(Trees):
    """`Trees` or `History`, whichever does better on bags of the fold's own training units."""

    name = "auto"
    may_choose = True


def _width_of(scaler: Scaler) -> int:
    uses_trees, latest = scaler.learned["uses_trees"], len(scaler.learned["mean"])
    return latest + 1 if uses_trees else 5 * scaler.projection.shape[1] + 2


def _up_to(rows: int, fleet: Fleet, units: Units) -> Units:
    """Some of the units at random: about so many rows of them, but at least a few failures."""
    order = np.random.default_rng(0).permutation(len(units))
    rows_before = np.cumsum((fleet.lengths * units)[order]) - (fleet.lengths * units)[order]
    failures_before = np.cumsum((units & ~fleet.censored)[order])
    is_needed = ~fleet.censored[order] & (failures_before <= 4 * _BAGS)
    return units & ((rows_before < rows) | is_needed)[np.argsort(order)]


def _draw(fleet: Fleet, bag: np.ndarray, time_scale: float) -> _Sample:
    labels, weights = np.minimum(fleet.rul / time_scale, 1), row_weights(fleet, time_scale)
    share_below = np.average(labels < 1, weights=weights)
    preference = np.where(labels < 1, max(0.4 / max(share_below, 1e-6), 1), 1)
    rows = systematic_sample(weights * preference, 4 * _SAMPLE if fleet.size > _LARGE else _SAMPLE)
    undone = (1 / preference[rows]).astype(np.float32)
    return _Sample(rows, labels[rows].astype(np.float32), undone, fleet.per_row(bag)[rows])


def _at(blocks: Iterable[Array], rows: np.ndarray) -> np.ndarray:
    """Some rows, in order, of features that come in blocks."""
    found, start = [], 0
    for block in map(np.asarray, blocks):
        found.append(block[rows[(start <= rows) & (rows < start + len(block))] - start])
        start += len(block)
    return np.concatenate(found)


def _grow(features: np.ndarray, sample: _Sample) -> forest.Forest:
    """Tree ``t`` leaves out bag ``t % _BAGS``, unless there is no other."""
    rng, rows = np.random.default_rng(0), []
    for tree in range(_TREES):
        others = np.flatnonzero(sample.bag != tree % _BAGS)
        others = others if len(others) else np.arange(len(sample.rows))
        places = (np.arange(_ROWS_A_TREE) + rng.random(_ROWS_A_TREE)) / _ROWS_A_TREE
        rows.append(others[(places * len(others)).astype(int)])
    key = jax.random.key(int(sample.rows.sum()) % 2**31)  # so that the folds' forests differ
    return forest.grow(key, features, sample.labels, sample.weights, np.array(rows, np.int32))


@jax.jit
def _guess(trees: forest.Forest, features: Array, bag: Array) -> Float[Array, " rows"]:
    left_out = jax.numpy.arange(len(trees.value))[:, None] % _BAGS
    return forest.predict(trees, features).mean(0, where=(left_out == bag) | (bag < 0))


def _smooth_guesses(features: np.ndarray, sample: _Sample) -> np.ndarray:
    """A quick stand-in for a network on these features: ridge regression on a random layer."""
    rng, width = np.random.default_rng(0), features.shape[1]
    kernel = rng.normal(0, width**-0.5, (width, _SMOOTH_FEATURES)).astype(np.float32)
    hidden = np.tanh(features @ kernel + rng.normal(0, 1, _SMOOTH_FEATURES).astype(np.float32))
    basis = np.column_stack([hidden, features.clip(-5, 5), np.full_like(sample.labels, 10)])
    weighted = basis * (sample.weights / sample.weights.sum())[:, None]
    in_bag = [sample.bag == bag for bag in np.unique(sample.bag)]
    grams = [(weighted[own].T @ basis[own]).astype(float) for own in in_bag]
    moments = [sample.labels[own] @ weighted[own] for own in in_bag]
    guesses = np.zeros(len(basis))
    for own, gram, moment in zip(in_bag, grams, moments, strict=True):
        others = sum(grams) - gram + 1e-3 * np.eye(len(gram))
        guesses[own] = basis[own] @ np.linalg.solve(others, sum(moments) - moment)
    return guesses
