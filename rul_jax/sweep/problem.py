"""A data set made ready for cross-validation."""

import dataclasses
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Int

from rul_jax.data import Dataset, Fleet
from rul_jax.data.features import Scaler, featurise, fit_scaler
from rul_jax.data.folds import assign_folds, cut_rows
from rul_jax.training import Rows


@dataclass(frozen=True, eq=False)
class Problem:
    """The split, each fold's scaler, and the rows at which members must predict."""

    fleet: Fleet
    """The training units, then the test units without their labels."""
    kind: str
    cap: float
    fold: Int[np.ndarray, " units"]
    """The fold in which each unit is held out; -1 for a test unit."""
    cuts: Int[np.ndarray, "failed cuts"]
    scalers: list[Scaler]

    @classmethod
    def prepare(cls, data: Dataset, kind: str, cap: float, folds: int, seed: int) -> "Problem":
        """Split by unit, and fit each fold's scaler on its own training units."""
        fold = assign_folds(data.train, folds, seed)
        scalers = [fit_scaler(data.train, fold != k, kind) for k in range(folds)]
        channels = max(scaler.projection.shape[1] for scaler in scalers)
        fleet = data.train if data.test is None else _with_unlabelled(data.train, data.test)
        fold = np.pad(fold, (0, len(fleet.units) - len(fold)), constant_values=-1)
        cuts = cut_rows(data.train, cap)
        return cls(fleet, kind, cap, fold, cuts, [scaler.widen(channels) for scaler in scalers])

    @property
    def held_out(self) -> Int[np.ndarray, " failed"]:
        """The fold of each validation unit, which is each training unit that failed."""
        return self.fold[~self.fleet.censored]

    def rows(self, fold: int) -> Rows:
        """Every row as this fold sees it."""
        pool = np.flatnonzero(self.fleet.per_row((self.fold != fold) & (self.fold >= 0)))
        return make_rows(self.fleet, self.scalers[fold], self.kind, self.cap, pool)

    def queries(self, fold: int) -> Int[np.ndarray, " queries"]:
        """The fold's validation cuts, padded to one length, then each test unit's last row."""
        shape = np.bincount(self.held_out).max(), self.cuts.shape[1]
        cuts = np.resize(self.cuts[self.held_out == fold], shape)
        return np.concatenate([cuts.ravel(), self.fleet.last[self.fold < 0]]).astype(np.int32)

    def split(self, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sort answers to `queries`, ``[point, fold, seed, query, ...]``, into their units.

        Returns out-of-fold ``[point, seed, unit, cut, ...]`` and test ``[point, fold, seed, unit,
        ...]``.
        """
        held_out, cuts = self.held_out, self.cuts.shape[1]
        place = np.cumsum(held_out[:, None] == np.arange(len(self.scalers)), axis=0) - 1
        query = place[np.arange(len(held_out)), held_out, None] * cuts + np.arange(cuts)
        validation = answers.swapaxes(1, 2)[:, :, held_out[:, None], query]
        return validation, answers[:, :, :, np.bincount(held_out).max() * cuts :]


def make_rows(fleet: Fleet, scaler: Scaler, kind: str, cap: float, pool: np.ndarray) -> Rows:
    """Featurise a fleet for training on the rows in ``pool``, or for prediction."""
    labels = {
        "first": fleet.per_row(fleet.first).astype(np.int32),
        "rul": fleet.rul.astype(np.float32),
        "censored": fleet.per_row(fleet.censored),
        "pool": np.resize(pool, len(fleet.age)).astype(np.int32),
        "size": np.int32(len(pool)),
    }
    return Rows(featurise(scaler, fleet, kind, cap), **jax.device_put(labels))


def _with_unlabelled(train: Fleet, test: Fleet) -> Fleet:
    unknown = np.ones(len(test.units), bool)
    test = dataclasses.replace(test, left=np.zeros(len(test.units)), censored=unknown)
    arrays = ("units", "lengths", "start", "age", "readings", "left", "censored")
    joined: dict = {
        name: np.concatenate([getattr(train, name), getattr(test, name)]) for name in arrays
    }
    return dataclasses.replace(train, **joined)
