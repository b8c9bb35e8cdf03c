"""A data set made ready for cross-validation."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int

from rul_jax.analysis.uncertainty import systematic_sample
from rul_jax.errors import require, require_known
from rul_jax.features import FEATURES, FeatureSet
from rul_jax.fleet import Dataset, Fleet, Folds, Samples, Scaler, split_units
from rul_jax.fleet.censoring import row_weights
from rul_jax.scoring import Predictions, Truth
from rul_jax.survival import Lives
from rul_jax.sweep import machine
from rul_jax.sweep.checkpoint import fingerprint
from rul_jax.training import Rows

_KEPT_SHARE = 0.1  # of the memory, up to which all folds' features are kept and not made again
_ROWS_HASHED = 20_000  # enough of a fold's rows to tell one feature set from another
_WATCHED_ROWS = 256
_SMALLEST_POOL = 8192  # so that a small fleet's weights are not rounded away


@dataclass(frozen=True, eq=False)
class Problem:
    """The data, its folds and its features; and the rows at which members must predict."""

    data: Dataset
    folds: Folds
    features: FeatureSet | None = None
    """``None`` for prepared arrays, which are used as they are."""
    skip: int = 0
    """How many of each unit's first rows are not trained on."""
    horizon: float | None = None
    """To weigh training rows as units are met in service, the cap up to which labels count."""
    fitted_scalers: list[Scaler] | None = None
    """Those of an earlier sweep on the same data and folds, if they need not be fitted again."""
    _kept: dict[int, Rows] = field(default_factory=dict, init=False, repr=False)
    _digests: dict[int, str] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.data.train, Samples):
            require(self.features is None, "prepared arrays are used as given, with no features")
        else:
            require(self.features is not None, "a fleet needs a feature set")

    @classmethod
    def prepare(cls, data: Dataset, kind: str, cap: float, folds: int, seed: int) -> "Problem":
        """Split by unit, for the feature set that is called ``kind``."""
        require_known("features", kind, FEATURES)
        split = split_units(data.train, folds, seed=seed, cap=cap)
        return cls(data, split, FEATURES[kind](time_scale=cap))

    @cached_property
    def scalers(self) -> list[Scaler]:
        """Each fold's scaler, fitted on its own training units; none for prepared arrays."""
        if self.features is None or self.fitted_scalers:
            return self.fitted_scalers or []
        training = [self.folds.training(fold) for fold in range(self.folds.count)]
        return self.features.fit(self.data.train, training)

    @cached_property
    def truth(self) -> Truth:
        """The labels that predictions are scored against."""
        test = self.data.test
        tested = np.zeros(0) if test is None else test.rul[test.scored]
        validated = self.data.train.rul[self.folds.cuts]
        return Truth(validated.astype(np.float32), tested.astype(np.float32), self.folds.weights)

    @cached_property
    def lives(self) -> Lives:
        """The lives of the validation units."""
        lives = self.data.train.lives.take(self.folds.validated)
        return lives._replace(weight=lives.weight * self.folds.stands_for)

    @cached_property
    def records(self) -> Any:
        """The training units, and then the test units without their labels."""
        train, test = self.data.train, self.data.test
        return train if test is None else train.with_unlabelled(test)

    def rows(self, fold: int) -> Rows:
        """Every row as this fold sees it."""
        if fold not in self._kept:
            if not all(self._keeps_all(rows.features.nbytes) for rows in self._kept.values()):
                self._kept.clear()
            self._kept[fold] = rows = self._make_rows(fold)
            every = max(len(rows.rul) // _ROWS_HASHED, 1)
            some = [np.atleast_1d(values)[::every] for values in rows]
            self._digests[fold] = fingerprint(some, self.queries(fold))
        return self._kept[fold]

    def features_kept(self, one_fold: int) -> int:
        """The bytes that all kept `rows` take, given those of one fold."""
        return one_fold * (self.folds.count if self._keeps_all(one_fold) else 1)

    def _keeps_all(self, one_fold: int) -> bool:
        return one_fold * self.folds.count <= _KEPT_SHARE * machine.memory()

    def digest(self, fold: int) -> str:
        """A hash of the fold's `rows` and `queries`."""
        if fold not in self._digests:
            self.rows(fold)
        return self._digests[fold]

    def _make_rows(self, fold: int) -> Rows:
        train, units = self.data.train, self.folds.training(fold)
        pool = np.flatnonzero(train.per_row(units) & train.has_past(self.skip))
        if self.features is None:
            return make_rows(self.records, self.records.inputs, pool)
        if self.horizon:
            pool = self._weighted(units)
        features = self.features.apply_in_training(self.scalers[fold], self.records, train, units)
        rows = make_rows(self.records, features, pool)
        return rows._replace(has_trees=np.bool_(self.features.has_trees(self.scalers[fold])))

    def _weighted(self, units: np.ndarray) -> np.ndarray:
        """The units' rows, each as often as its weight says."""
        train = self.data.train
        own = replace(train, readings=train.readings[:, :0]).take(units)
        weights = row_weights(own, self.horizon or np.inf) * own.has_past(self.skip)
        places = systematic_sample(weights, max(train.size, _SMALLEST_POOL))
        return np.flatnonzero(train.per_row(units))[places]

    def queries(self, fold: int) -> Int[np.ndarray, " queries"]:
        """The rows that a fold's members predict: the `watched` ones, and then the test cases."""
        test = self.data.test
        tested = np.zeros(0, int) if test is None else self.data.train.size + test.scored
        return np.concatenate([self.watched(fold), tested]).astype(np.int32)

    def watched(self, fold: int) -> Int[np.ndarray, " watched"]:
        """The rows that show whether a member is valid.

        They are the fold's validation cuts, padded to one length for all folds; or where nothing
        is held out, some training rows.
        """
        held_out, cuts = self.folds.held_out, self.folds.cuts
        if not held_out.size:
            return np.linspace(0, self.data.train.size - 1, _WATCHED_ROWS).astype(int)
        return np.resize(cuts[held_out == fold], np.bincount(held_out).max() * cuts.shape[1])

    def split(self, predictions: np.ndarray) -> Predictions:
        """Sort predictions at `queries`, ``[point, fold, seed, query, ...]``, into their units."""
        points, _, seeds, _, *rest = predictions.shape
        held_out, cuts = self.folds.held_out, self.folds.cuts
        validation = np.empty((points, seeds, *cuts.shape, *rest), predictions.dtype)
        for fold in np.unique(held_out):
            own = held_out == fold
            at_cuts = predictions[:, fold, :, : cuts[own].size]
            validation[:, :, own] = at_cuts.reshape(points, seeds, *cuts[own].shape, *rest)
        return Predictions(validation, predictions[:, :, :, len(self.watched(0)) :].copy())


def make_rows(records: Fleet | Samples, features: Any, pool: np.ndarray) -> Rows:
    """Put features beside their labels, for training on the rows in ``pool``."""
    arrays: list[Any] = [
        features,
        records.per_row(records.first).astype(np.int32),
        records.rul.astype(np.float32),
        records.per_row(records.censored),
        np.resize(pool, max(records.size, len(pool))).astype(np.int32),
        np.int32(len(pool)),
    ]
    return Rows(*arrays)
