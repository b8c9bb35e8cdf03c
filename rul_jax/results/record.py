"""The fields of `Results`, and the ways to look at them as arrays and frames."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from rul_jax.errors import InputError, require
from rul_jax.results.splits import Cases, Source, Split, Units
from rul_jax.results.table import AFFINE_COLUMNS, with_frontier
from rul_jax.scoring import (
    Means,
    Predictions,
    Scoring,
    Truth,
    evaluate,
    member_test_metrics,
    validation_metrics,
)

VIEWS = tuple((split, who) for split in ("validation", "test") for who in ("single", "ensemble"))
"""On which units predictions are judged, and whether they are single models' or an ensemble's."""

NO_VALIDATION = (
    "There are no validation units, so there are no validation metrics and no picks, and no shift "
    "or affine baseline to hold the points against."
)


class AllFlagged(InputError):
    """Every candidate was flagged, so there are no results to keep."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Record:
    """Points, their predictions, the labels and the units."""

    table: pd.DataFrame
    """A row for each point and each baseline, with its metrics. The index is the row number."""
    members: Predictions
    unclipped: Float[np.ndarray, "mse_rows seeds *cases"]
    """The validation predictions of each MSE model, as the baselines take them: not yet clipped."""
    truth: Truth
    units: Units
    scoring: Scoring
    data: Source
    constants: Sequence[str] = ()
    """The columns of ``table`` that hold a point's numbers."""
    static_parameters: Sequence[str] = ()
    """Those that hold its other choices, such as ``model``."""

    @classmethod
    def from_points(cls, points: pd.DataFrame, known: Means | None = None, **fields: Any) -> Self:
        """Score the predictions of some points, each with a ``status``, ``role`` and ``candidate``.

        ``known`` is that of `evaluate`, and ``fields`` are the other fields. A point whose
        validation score is not finite is flagged.
        """
        record = cls(table=points, **fields)
        described = points.reindex(columns=record._point_columns)
        metrics = evaluate(record.members, record.truth, record.scoring, known)
        rest = points.drop(columns=described.columns, errors="ignore")
        table = pd.concat([described, metrics, rest], axis=1)
        if record.is_validated:
            table.loc[(table.status == "ok") & ~np.isfinite(table.val_score), "status"] = "diverged"
        return dataclasses.replace(record, table=with_frontier(table, record.scoring))._checked()

    def _checked(self) -> Self:
        """These results, if any candidate is valid and has a place on the frontier's axes."""
        status = self.table.status[self.table.candidate]
        if not (status == "ok").any():
            raise AllFlagged(
                f"every grid point was flagged ({', '.join(status.unique())}); check the learning "
                "rate, the epochs, the score's scales and that the sensors show wear"
            )
        has_frontier = self.table.on_frontier.any() or not self.is_validated
        require(has_frontier, f"no point has finite {' and '.join(self.scoring.axes)}")
        return self

    @property
    def _point_columns(self) -> list[str]:
        variant = ["variant"] if "variant" in self.table else []
        return [*self.static_parameters, *variant, "method", "loss", *self.constants, "shift"]

    @property
    def is_validated(self) -> bool:
        """Whether any units were held out. If not, there are no picks."""
        return self.truth.validation.size > 0

    def require_validation(self) -> None:
        """Refuse what cannot be done without validation units."""
        require(self.is_validated, f"{NO_VALIDATION} A sweep has them if it has folds.")

    @property
    def validation(self) -> Split:
        """Single models' predictions for the validation units, beside their labels."""
        self.require_validation()
        return self.splits[VIEWS[0]]

    def _as_asked(self, rows: pd.Series) -> pd.DataFrame:
        """Some candidates, without the columns that only tell them from baselines."""
        of_baselines = ["candidate", "role", *self.table.filter(AFFINE_COLUMNS)]
        return self.table[rows].drop(columns=of_baselines)

    @property
    def seeds(self) -> int:
        """The number of seeds."""
        return self.members.validation.shape[1]

    @property
    def failures(self) -> int:
        """How many of the validation units failed."""
        return int(self.units.lives.failed.sum())

    @property
    def test_ensemble(self) -> Float[np.ndarray, "rows cases"]:
        """The mean test prediction of all folds and seeds."""
        return self.members.test.mean((1, 2))

    @property
    def _has_test_members(self) -> bool:
        """False where only the ensemble's test predictions are known."""
        return self.members.test.shape[2] == self.seeds

    @cached_property
    def splits(self) -> dict[tuple[str, str], Split]:
        """The predictions beside their cases, in each of the `VIEWS` that there are data for."""
        singles, labelled = {}, (self.truth, self.units, self.scoring)
        if self.is_validated:
            predictions = self.members.validation.reshape(len(self.table), self.seeds, 1, -1)
            singles["validation"] = predictions, Cases.of_validation(*labelled)
        if self.truth.test.size:
            singles["test"] = self.members.test.swapaxes(1, 2), Cases.of_test(*labelled)

        found = {}
        for name, (predictions, cases) in singles.items():
            single = Split(predictions, cases, self.scoring)
            if name == "validation" or self._has_test_members:
                found[name, "single"] = single
            found[name, "ensemble"] = single.ensemble
        return found

    def to_frame(self) -> pd.DataFrame:
        """A tidy frame of single models' metrics, with a row for each point, seed and fold.

        ``point`` is the row number in ``table``. The ``val_*`` columns are of the units that the
        fold held out. As in ``table``, their score is a mean and that of ``test_*`` is a sum.
        """
        folds = np.unique(self.units.fold) if self.is_validated else np.zeros(1, int)
        shape = len(self.table), self.seeds, len(folds)
        columns = {}
        if self.is_validated:
            by_fold = [self._held_out_metrics(fold) for fold in folds]
            columns = {name: np.stack([x[name] for x in by_fold], -1) for name in by_fold[0]}
        if ("test", "single") in self.splits:
            tested = member_test_metrics(self.members.test, self.truth, self.scoring)
            columns |= {name: np.broadcast_to(x.mT, shape) for name, x in tested.items()}
        keys = [self.table.index, range(self.seeds), folds]
        index = pd.MultiIndex.from_product(keys, names=["point", "seed", "fold"])
        points = self.table.loc[index.codes[0], [*self._point_columns, "role", "status"]]
        metrics = {name: values.ravel() for name, values in columns.items()}
        return points.set_axis(index).assign(**metrics).reset_index()

    def _held_out_metrics(self, fold: int) -> dict[str, Float[np.ndarray, " rows*seeds"]]:
        is_held_out = self.units.fold[self.units.of_case] == fold
        truth, weights = self.truth, self.truth.weights
        if weights is not None:
            weights = weights[is_held_out] / weights[is_held_out].mean()
        truth = truth._replace(validation=truth.validation[is_held_out], weights=weights)
        singly = self.members.validation[:, :, is_held_out].reshape(-1, 1, is_held_out.sum())
        return validation_metrics(singly, truth, self.scoring)

    def test_table(self) -> pd.DataFrame:
        """Single models on the test units: a row per candidate and seed, averaged over folds."""
        require(self.truth.test.size, "there are no test units")
        require(self._has_test_members, "these results kept only the ensemble's test predictions")
        columns = [name for name in self._point_columns if name != "variant"]
        rows = self.table.loc[self.table.candidate, [*columns, "status"]]
        tested = member_test_metrics(self.members.test[rows.index], self.truth, self.scoring)
        metrics = {name: values.mean(1).ravel() for name, values in tested.items()}
        table = rows.loc[rows.index.repeat(self.seeds)].reset_index(names="row")
        return table.assign(seed=np.tile(np.arange(self.seeds), len(rows)), **metrics)

    def to_xarray(self) -> Any:
        """An ``xarray.Dataset`` of the predictions, labels and metrics. It needs xarray."""
        try:
            import xarray
        except ImportError as error:
            raise InputError("to_xarray needs xarray; install the [xarray] extra") from error
        metrics = self.table.filter(regex="^(val|test)_|^on_frontier$")
        variables: dict[str, Any] = {name: ("point", x.to_numpy()) for name, x in metrics.items()}
        coords: dict[str, Any] = {
            "point": self.table.index.to_numpy(),
            "seed": np.arange(self.seeds),
        }
        if split := self.splits.get(("validation", "single")):
            cases = split.cases
            variables["prediction"] = ("point", "seed", "case"), split.predictions[:, :, 0]
            variables |= {"target": ("case", cases.targets), "weight": ("case", cases.weights)}
            coords["unit"] = "case", cases.ids[cases.unit]
            coords["held_out_by"] = "case", self.units.fold[cases.unit]
        if split := self.splits.get(("test", "ensemble")):
            members = ("point", "fold", "seed", "test_case"), self.members.test
            ensemble = ("point", "test_case"), self.test_ensemble
            variables["test_prediction"] = members if self._has_test_members else ensemble
            variables["test_target"] = "test_case", split.cases.targets
            coords["test_unit"] = "test_case", np.asarray(self.units.test)
        # A constant of the user's, such as a weight, may share its name with one of ours.
        taken = {*variables, *coords, "case", "fold", "test_case"}
        for name, values in self.table.drop(columns=metrics.columns).items():
            coords[f"point_{name}" if name in taken else str(name)] = "point", values.to_numpy()
        attrs = {"name": self.data.name, "cap": self.scoring.cap, **self.scoring.scales}
        return xarray.Dataset(variables, coords, attrs)
