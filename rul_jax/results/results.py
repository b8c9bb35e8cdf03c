"""`Results`: the frontier, the picks and the verdict, for predictions from any model."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from rul_jax import analysis
from rul_jax.errors import InputError, require, require_known
from rul_jax.results.inference import TESTED_METRICS, Choice, GainTest, assess_gain
from rul_jax.results.record import VIEWS, Record
from rul_jax.results.splits import Split
from rul_jax.results.table import TRAINED, Role, compared, spelt, valid, varying, with_frontier
from rul_jax.scoring import evaluate

NO_VALIDATION = "There are no validation units, so there are no validation metrics and no picks."

_WORTHWHILE = 0.05  # a gain over a rule that is taken even where the data cannot confirm it
_RULES = {"age": "age alone", "threshold": "a straight line to the threshold"}


class Results(Record):
    """Points with their predictions, labels and units, and all that follows from those.

    `rul_jax.from_predictions` makes one from arrays, and a `rul_jax.Run` is one. Every choice is
    made on the validation units.
    """

    def __repr__(self) -> str:
        points = self.table.candidate.sum()
        return f"<Results on {self.data.name}: {points} points, picks {self.picks}>"

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """The rows that were asked for and were not flagged."""
        return valid(self.table[self.table.candidate])

    @property
    def frontier(self) -> pd.DataFrame:
        """The candidates that no other beats on validation, in order along the first axis."""
        front = self.table[self.table.on_frontier].drop(columns=["candidate", "role"])
        return front.sort_values(self.scoring.columns[0])

    @property
    def validation(self) -> Split:
        """Single models' predictions for the validation units, beside their labels."""
        self.require_validation()
        return self.splits[VIEWS[0]]

    def require_validation(self) -> None:
        """Refuse what cannot be done without validation units."""
        require(self.is_validated, f"{NO_VALIDATION} A sweep has them if it has folds.")

    def with_metrics(
        self, metrics: Mapping[str, Callable] | None = None, axes: Sequence[str] | None = None
    ) -> Self:
        """With more metrics, each of ``(predictions, targets)``; or with other ``axes``."""
        require(isinstance(metrics, Mapping | None), "metrics must map names to functions")
        added = dataclasses.replace(self.scoring, metrics=metrics or {}, axes=("rmse", "score"))
        added.try_metrics()
        every = {**self.scoring.metrics, **added.metrics}
        scoring = dataclasses.replace(added, metrics=every, axes=tuple(axes or self.scoring.axes))
        columns = [f"{split}_{name}" for split in ("val", "test") for name in added.metrics]
        table = self.table.assign(**evaluate(self.members, self.truth, added)[columns])
        table = with_frontier(table, scoring)
        return dataclasses.replace(self, table=table, scoring=scoring)._checked()

    def describe(self, row: int) -> str:
        """A row in a few words, such as ``branch nasa early_scale=13 late_scale=10``."""
        return self._descriptions[row]

    @cached_property
    def _descriptions(self) -> list[str]:
        numbers = [*varying(self.table, self.constants), "shift"]

        def describe(row: int, point: dict[str, Any]) -> str:
            if point["role"] == Role.RULE:
                return _RULES[point["method"]]
            static, swept = (spelt(point, names) for names in (self.static_parameters, numbers))
            words = " ".join(filter(None, [static, point["method"], point["loss"], swept]))
            return words or f"point {row}"

        points = self.table[[*self._point_columns, "role"]].to_dict("records")
        return [describe(row, point) for row, point in enumerate(points)]

    def how_made(self, row: int) -> dict[str, Any]:
        """The settings behind a row, as plain values by name. Only a `rul_jax.Run` knows any."""
        return {}

    # Picks and baselines.

    @cached_property
    def picks(self) -> dict[str, int]:
        """The best row on each axis, by that axis's name; the ``knee``; and maybe ``limit``."""
        if not self.is_validated:
            return {}
        front, most = self.frontier, self.scoring.max_late
        first, second = self.scoring.axes
        knee = analysis.knee(front[self.scoring.columns].to_numpy())
        picks = {first: front.index[0], second: front.index[-1], "knee": front.index[knee]}
        if most is not None and (self.candidates.val_late <= most).any():
            picks["limit"] = self.pick(val_late=most)
        return {name: int(row) for name, row in picks.items()}

    @cached_property
    def baselines(self) -> dict[str, int]:
        """The rows of the ``MSE`` model and of its best ``shift``, where there are such rows."""
        mse = valid(self.table, Role.MSE).val_rmse.fillna(0)
        shifts = valid(self.table, Role.SHIFT)[f"val_{self.scoring.primary}"].dropna()
        return {
            name: int(x.idxmin()) for name, x in {"MSE": mse, "shift": shifts}.items() if len(x)
        }

    @cached_property
    def rules(self) -> dict[str, int]:
        """The rows of the baselines that train nothing: ``age``, and maybe ``threshold``."""
        return {name: int(row) for row, name in valid(self.table, Role.RULE).method.items()}

    @cached_property
    def best_rule(self) -> str | None:
        """The rule that no model clearly beats; ``None`` if there is none."""
        if not self.rules:
            return None
        best = min(self.rules, key=lambda rule: self.table.val_rmse[self.rules[rule]])
        found = self.versus(best, "rmse", pick="MSE" if "MSE" in self.baselines else "rmse")
        assert found
        is_large = found.gain.estimate > _WORTHWHILE * found.gain.baseline
        return None if is_large or found.verdict == "better" else best

    @cached_property
    def best_trained(self) -> int:
        """The default pick, unless the best shift has a lower score or is better on both axes."""
        pick = self.row()
        shift = self.baselines.get("shift", pick)
        columns = ["val_score"] if self.scoring.primary == "score" else self.scoring.columns
        is_better = self.table.loc[shift, columns] < self.table.loc[pick, columns]
        return shift if is_better.all() else pick

    @property
    def recommended(self) -> int:
        """The row to predict with: `best_trained`, unless there is a `best_rule`."""
        return self.rules[self.best_rule] if self.best_rule else self.best_trained

    def pick(self, lowest: str = "val_rmse", **at_most: float) -> int:
        """The candidate that is best under limits, such as ``pick("val_rmse", val_late=0.2)``."""
        self.require_validation()
        rows = self.candidates
        for column in (lowest, *at_most):
            require_known("validation metric", column, [c for c in rows if c.startswith("val_")])
        for column, limit in at_most.items():
            least = rows[column].min()
            rows = rows[rows[column] <= limit]
            require(len(rows), f"no point has {column} at most {limit}; the least is {least:.3g}")
        return int(rows[lowest].idxmin())

    def row(self, pick: str | int | None = None) -> int:
        """The row that a pick, a baseline, a metric's name or a number stands for."""
        name = self.scoring.primary if pick is None else str(pick)
        named = self.rules | self.picks | self.baselines
        if name in named:
            return named[name]
        if name.isdecimal() and int(name) in valid(self.table).index:
            return int(name)
        require(self.is_validated, f"{NO_VALIDATION} Give a row's number as the pick.")
        if f"val_{name}" in self.table:
            return self.pick(f"val_{name}")
        raise InputError(f"unknown pick {pick!r}; choose from {', '.join(named)} or a valid row")

    # Statistics.

    def versus(
        self, baseline: str | int = "shift", metric: str = "score", pick: str | int | None = None
    ) -> GainTest | None:
        """A pick's gain over a baseline on the validation units, in ``score``, ``rmse`` or ``mae``.

        By default the pick is the trained candidate with the lowest score, as the shift is among
        shifts; ``None`` is returned if there is none. Selection bias is corrected for.
        """
        require_known("metric", metric, TESTED_METRICS)
        key = baseline, metric, pick
        if key not in self._tests:
            ours, theirs = self._choice(pick), self._choice(baseline)
            self._tests[key] = assess_gain(ours, theirs, metric) if ours and theirs else None
        return self._tests[key]

    @cached_property
    def _tests(self) -> dict[tuple, GainTest | None]:
        return {}

    def _choice(self, pick: str | int | None) -> Choice | None:
        """The rows among which a pick was made, and the metric that made it."""
        split = self.validation
        pools: dict[Any, tuple[pd.DataFrame, str]] = {
            None: (valid(self.candidates, *TRAINED), "score"),
            "shift": (valid(self.table, Role.SHIFT), "score"),
            **{metric: (self.candidates, metric) for metric in TESTED_METRICS},
        }
        if pick not in pools:
            return Choice(split, [self.row(pick)])
        rows, metric = pools[pick]
        if rows.empty:
            return None
        return Choice(split, rows.index.tolist(), split.by_unit(metric)[rows.index])

    @property
    def gain(self) -> analysis.Interval | None:
        """The mean score that the pick saves against the best shift, with its 95% interval.

        ``None`` where there is nothing to compare, or none can be trusted; `versus` says why.
        """
        found = self.versus() if self.is_validated else None
        return found.gain.interval if found else None

    @property
    def reference(self) -> Float[np.ndarray, "2"]:
        """The hypervolume's reference point: half as bad again as the MSE model, on both axes."""
        row = self.baselines["MSE"] if "MSE" in self.baselines else self.row("rmse")
        mse = self.table.loc[row, self.scoring.columns].to_numpy(float)
        return mse + np.abs(mse) / 2

    @property
    def hypervolumes(self) -> dict[str, float]:
        """The validation hypervolume of each method, and of the shifts."""
        by_method = compared(self.table).groupby("method", sort=False) if self.is_validated else ()
        return {
            str(method): float(analysis.hypervolume(rows[self.scoring.columns], self.reference))
            for method, rows in by_method
        }
