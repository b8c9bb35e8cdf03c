"""`Results`: the frontier, the picks and the verdict, for predictions from any model."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from rul_jax import analysis
from rul_jax.errors import InputError, require, require_known, short
from rul_jax.results import crossfit
from rul_jax.results.affine import Correction
from rul_jax.results.custom import mean_by_unit
from rul_jax.results.inference import Choice, GainTest, Side, assess_gain
from rul_jax.results.limits import LimitUnmet, best_certified, best_within
from rul_jax.results.picks import advise, at_scoring_scales
from rul_jax.results.record import NO_VALIDATION, Record
from rul_jax.results.table import (
    CORRECTED,
    TRAINED,
    Role,
    compared,
    spelt,
    valid,
    varying,
    with_frontier,
)
from rul_jax.scoring import METRICS, evaluate
from rul_jax.settings import require_confidence

Pick = str | int | None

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
        return self._as_asked(self.table.on_frontier).sort_values(self.scoring.columns[0])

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
            if point["role"] == Role.AFFINE:
                slope, offset = map(short, Correction.of(self.table.loc[row]))
                return f"{words} slope={slope} offset={offset}"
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
        front = self.frontier
        places = [0, -1, analysis.knee(front[self.scoring.columns].to_numpy())]
        picks = dict(zip([*self.scoring.axes, "knee"], front.index[places].tolist(), strict=True))
        if self.scoring.max_late is not None:
            with contextlib.suppress(LimitUnmet):
                picks["limit"] = self.row("limit")
        return picks

    @cached_property
    def planned(self) -> int | None:
        """The point that is named in advance: the score's own loss, at the scoring scales.

        If several points are such, as under several methods, it is the best of them.
        """
        return self._lowest_score(self._planned_rows).row if self._planned_rows else None

    @cached_property
    def _planned_rows(self) -> list[int]:
        rows = at_scoring_scales(self.candidates, self.scoring).index.tolist()
        return rows if self.is_validated else []

    @cached_property
    def baselines(self) -> dict[str, int]:
        """The rows of the ``MSE`` model, its best ``shift`` and ``affine``, where there are any."""
        primary = f"val_{self.scoring.primary}"
        values = {
            "MSE": valid(self.table, Role.MSE).val_rmse.fillna(0),
            "shift": valid(self.table, Role.SHIFT)[primary].dropna(),
            "affine": valid(self.table, Role.AFFINE)[primary].dropna(),
        }
        return {name: int(x.idxmin()) for name, x in values.items() if len(x)}

    @property
    def named_rows(self) -> dict[str, int]:
        """The ``advised`` row, any ``planned`` point, the `picks` and the `baselines`."""
        planned = {} if self.planned is None else {"planned": self.planned}
        return {"advised": self.best_trained} | planned | self.picks | self.baselines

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
        """The advice: the most accurate row whose score is not clearly worse than the best.

        Where the score is no axis, it is the default pick, unless the shift is better on both.
        """
        split, pick = self.validation, self.row()
        if self.scoring.primary == "score":
            return advise(valid(self.table, *TRAINED, *CORRECTED), split, self.planned)
        shift, axes = self.baselines.get("shift", pick), self.table[self.scoring.columns]
        return shift if (axes.loc[shift] < axes.loc[pick]).all() else pick

    @property
    def recommended(self) -> int:
        """The row to predict with: `best_trained`, unless there is a `best_rule`."""
        return self.rules[self.best_rule] if self.best_rule else self.best_trained

    def pick(
        self, lowest: str = "val_rmse", *, confidence: float | None = None, **at_most: float
    ) -> int:
        """The best candidate under limits, such as ``pick("val_rmse", val_late=0.2)``.

        A baseline stands in if no candidate meets them. With a ``confidence``, it is the best of
        all rows whose limits hold that surely on new units, by Learn-then-Test.
        """
        self.require_validation()
        rows = valid(self.table)
        for column in (lowest, *at_most):
            require_known("validation metric", column, [c for c in rows if c.startswith("val_")])
        if confidence is None:
            return best_within(rows, lowest, at_most)
        require_confidence(confidence)
        require(at_most, "a confidence is that of a limit, so give one such as val_late=0.2")
        return best_certified(self.validation, rows, lowest, at_most, confidence, self.data)

    def row(self, pick: Pick = None) -> int:
        """The row that a pick, a baseline, a metric's name or a number stands for."""
        name, scoring = self.scoring.primary if pick is None else str(pick), self.scoring
        if name == "limit" and scoring.max_late is not None:
            return self.pick(val_late=scoring.max_late, confidence=scoring.confidence)
        named = self.rules | self.baselines | self.picks
        if name in named:
            return named[name]
        if name.isdecimal() and int(name) in valid(self.table).index:
            return int(name)
        require(self.is_validated, f"{NO_VALIDATION} Give a row's number as the pick.")
        if f"val_{name}" in self.table:
            return self.pick(f"val_{name}")
        if name == "advised":
            return self.best_trained
        if name == "planned" and self.planned is not None:
            return self.planned
        names = ", ".join([*named, "advised", *["planned"] * bool(self._planned_rows)])
        raise InputError(f"unknown pick {pick!r}; choose from {names} or a valid row")

    # Statistics.

    def versus(
        self,
        baseline: str | int = "shift",
        metric: str = "score",
        pick: Pick = None,
        *,
        equal: str | None = None,
    ) -> GainTest | None:
        """A pick's gain over a baseline on the validation units, in any metric.

        By default the pick is the `planned` point, or with none the trained candidate with the
        lowest score. Each fold gets the pick and the baseline that the other folds choose.
        With ``equal``, a shift or affine is the best that is no worse than the pick in that metric.
        ``None`` is returned if either side is missing.
        """
        for name in (metric, equal or metric):
            require_known("metric", name, [*METRICS, *self.scoring.metrics])
        key = baseline, metric, pick, equal
        if key not in self._tests:
            ours = self._side(pick, metric)
            matching = crossfit.Equal(equal, ours) if equal and ours else None
            theirs = ours and self._baseline(baseline, metric, matching)
            self._tests[key] = assess_gain(ours, theirs, metric) if ours and theirs else None
        return self._tests[key]

    @cached_property
    def _tests(self) -> dict[tuple, GainTest | None]:
        return {}

    def _baseline(self, name: Pick, metric: str, equal: crossfit.Equal | None) -> Side | None:
        if equal is None:
            return self._side(name, metric)
        require(name in ("shift", "affine"), f"{name} cannot be moved to an equal {equal.metric}")
        require(equal.metric != metric, f"at an equal {metric}, compare another metric")
        return self._corrected(Role(str(name)), metric, equal)

    def _side(self, pick: Pick, metric: str = "score") -> Side | None:
        """The validation predictions by which a pick or a baseline is judged in a metric."""
        key = pick, metric if pick == "affine" and metric not in ("late", "bias") else "score"
        if key not in self._sides:
            self._sides[key] = self._choose(*key)
        return self._sides[key]

    @cached_property
    def _sides(self) -> dict[tuple, Side | None]:
        return {}

    def _choose(self, pick: Pick, metric: str) -> Side | None:
        if pick == "affine":
            return self._corrected(Role.AFFINE, metric)
        if pick == "MSE" and pick not in self.baselines:
            return None
        losses, trained = (
            valid(self.candidates, *x).index.tolist() for x in ([Role.MODEL], TRAINED)
        )
        pools = {
            None: self._planned_rows or losses or trained,
            "planned": self._planned_rows,
            "shift": valid(self.table, Role.SHIFT).index.tolist(),
        }
        if pick in pools:
            return self._lowest_score(pools[pick]) if pools[pick] else None
        row, choice = self.row(pick), self._choice(str(pick))
        if choice is None:
            return crossfit.as_given(self.validation, row)
        return crossfit.cross_fitted(choice, row)

    def _lowest_score(self, rows: list[int]) -> Side:
        split = self.validation
        side = crossfit.cross_fitted(crossfit.lowest(split, "score", rows, clipped=True))
        point = self.table.loc[side.row]
        return side._replace(correction=Correction.of(point)) if point.role == Role.SHIFT else side

    def _corrected(
        self, role: Role, metric: str, equal: crossfit.Equal | None = None
    ) -> Side | None:
        models = valid(self.table, Role.MSE).index.tolist()
        return crossfit.corrected(self, models, role, metric, equal) if models else None

    def _choice(self, pick: str) -> Choice | None:
        """How labels make a pick; ``None`` for one that is taken as given."""
        split, rows = self.validation, self.candidates.index.tolist()
        if pick == "MSE":
            return crossfit.lowest(split, "rmse", valid(self.table, Role.MSE).index.tolist())
        if pick in ("knee", "advised"):
            among = self.candidates if pick == "knee" else valid(self.table, *TRAINED, *CORRECTED)
            return crossfit.trading_off(split, among, self.row(pick))
        is_at_hand = pick in METRICS or self.scoring.metrics.get(pick)
        criterion = mean_by_unit(split, pick, rows) if is_at_hand else None
        return None if criterion is None else Choice(split, rows, criterion)

    @property
    def gain(self) -> analysis.Interval | None:
        """The mean clipped score that the default pick of `versus` saves against the shift.

        It is ``None`` where there is nothing to compare, or with too few failures.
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
