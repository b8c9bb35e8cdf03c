"""A finished sweep."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rul_jax import analysis
from rul_jax.errors import InputError, require, require_known
from rul_jax.settings import Settings
from rul_jax.study.scoring import unit_figures

OBJECTIVE_COLUMNS = ["val_rmse", "val_score"]
FEW_FAILURES = 10
"""Below this many failed units, a bootstrap interval is not worth stating."""


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Everything that a sweep found. `docs/run-folder.md` lists the keys and columns."""

    settings: Settings
    info: dict[str, Any]
    table: pd.DataFrame
    """A row per way of predicting: the candidates, and the baselines that are only compared."""
    arrays: dict[str, np.ndarray]
    """Predictions, labels and training curves. Predictions are indexed by row of ``table``."""
    weights: dict[str, np.ndarray]

    def __repr__(self) -> str:
        return f"<Run on {self.info['data']['name']}: {len(self.results)} points, {self.picks}>"

    @property
    def cap(self) -> float:
        """The cap on the labels that results are scored against."""
        return self.settings.cap  # type: ignore[return-value]

    @property
    def scales(self) -> dict[str, Any]:
        """The scoring constants, as keyword arguments for `rul_jax.metrics`."""
        return self.settings.scales

    @property
    def results(self) -> pd.DataFrame:
        """The candidates: a row per grid point and requested method."""
        return self.table[self.table.candidate].drop(columns="candidate")

    @property
    def frontier(self) -> pd.DataFrame:
        """The candidates that no other beats on validation, from lowest RMSE to lowest score."""
        return self.results.query("on_frontier").sort_values("val_rmse")

    @property
    def sound(self) -> pd.DataFrame:
        """The rows of ``table`` none of whose members was flagged."""
        return self.table[self.table.status == "ok"]

    @property
    def compared(self) -> pd.DataFrame:
        """The sound candidates, and the shift baseline."""
        return self.sound.query("candidate or method == 'shift'")

    @cached_property
    def picks(self) -> dict[str, int]:
        """Rows chosen on validation: ``rmse``, ``score``, ``knee`` and maybe ``limit``."""
        front = self.frontier
        knee = analysis.knee(front[OBJECTIVE_COLUMNS].to_numpy())
        picks = {"rmse": front.index[0], "score": front.index[-1], "knee": front.index[knee]}
        most = self.settings.max_late
        if most is not None and (self.sound.query("candidate").val_late <= most).any():
            picks["limit"] = self.pick(val_late=most)
        return {name: int(row) for name, row in picks.items()}

    @cached_property
    def baselines(self) -> dict[str, int]:
        """The rows of the plain MSE model, and of its best shift for the score."""
        rows = {"MSE": int(self.info["mse_row"])}
        if len(shifts := self.sound.query("method == 'shift'")):
            rows["shift"] = int(shifts.val_score.idxmin())
        return rows

    def pick(self, lowest: str = "val_rmse", **at_most: float) -> int:
        """The candidate that is best under limits, such as ``pick("val_rmse", val_late=0.2)``."""
        rows = self.sound.query("candidate")
        for column in (lowest, *at_most):
            require_known("validation figure", column, [c for c in rows if c.startswith("val_")])
        for column, limit in at_most.items():
            least, rows = rows[column].min(), rows[rows[column] <= limit]
            require(len(rows), f"no point has {column} at most {limit}; the least is {least:.3g}")
        return int(rows[lowest].idxmin())

    def row(self, pick: str | int) -> int:
        """The row of ``table`` that a pick's name, a baseline's name or a number stands for."""
        named = self.picks | self.baselines
        if pick in named:
            return named[pick]  # type: ignore[index]
        if str(pick).isdecimal() and int(pick) in self.sound.index:
            return int(pick)
        raise InputError(f"unknown pick {pick!r}; choose from {', '.join(named)} or a sound row")

    @cached_property
    def swept(self) -> list[str]:
        """The constants that differ between grid points."""
        return [name for name in self.info["constants"] if self.table[name].nunique() > 1]

    def axes(self, rows: pd.DataFrame) -> list[str]:
        """The constants, or the shift, that vary within some rows of ``table``."""
        return [name for name in (*self.swept, "shift") if rows[name].nunique() > 1]

    def ceiling(self, row: int) -> float:
        """The highest prediction that a row makes: the lower of its training cap and `cap`."""
        return min(self.table.cap[row], self.cap)

    def describe(self, row: int) -> str:
        """A row in a few words, such as ``nasa early_scale=13 late_scale=10``."""
        point = self.table.loc[row]
        words = [point.loss] if point.method == "train" else [point.method, point.loss]
        names = [*self.swept, "shift"]
        return " ".join(words + [f"{k}={point[k]:.4g}" for k in names if pd.notna(point[k])])

    @property
    def val_targets(self) -> Float[np.ndarray, "units cuts"]:
        """Capped validation labels."""
        return np.minimum(self.arrays["val_rul"], self.cap)

    @cached_property
    def by_unit(self) -> dict[str, Float[np.ndarray, "rows seeds units"]]:
        """Each validation unit's mean squared error, mean score and so on."""
        return unit_figures(self.arrays["val_predictions"], self.val_targets, **self.scales)

    @property
    def predictions(self) -> pd.DataFrame:
        """Each pick's prediction for each test unit, beside capped and uncapped labels."""
        rul = self.arrays["test_rul"]
        labels = {"target": np.minimum(rul, self.cap), "target_uncapped": rul}
        frames = [
            {"pick": name, "unit": self.info["test_units"], "prediction": predictions, **labels}
            for name, row in self.picks.items()
            for predictions in [self.arrays["test_predictions"][row]]
        ]
        return pd.concat(map(pd.DataFrame, frames), ignore_index=True)

    @cached_property
    def gain(self) -> analysis.Interval | None:
        """Mean score saved against the best shift, corrected for picking the best of many.

        The shift is not corrected in that way, so that a noisy choice of it cannot make a gain.
        ``None`` where there is nothing to compare, or too few failures to tell.
        """
        ours = self.sound.query("candidate and method != 'shift'").index
        if ours.empty or "shift" not in self.baselines or len(self.val_targets) < FEW_FAILURES:
            return None
        score = self.by_unit["score"]
        return analysis.selected_gain(score[ours], score[[self.baselines["shift"]]])

    @property
    def reference(self) -> Float[np.ndarray, "2"]:
        """The hypervolume's reference point: 1.5 times the MSE model's validation figures."""
        return 1.5 * self.table.loc[self.baselines["MSE"], OBJECTIVE_COLUMNS].to_numpy(float)

    @property
    def hypervolumes(self) -> dict[str, float]:
        """The validation hypervolume of each method."""
        return {
            str(method): analysis.hypervolume(rows[OBJECTIVE_COLUMNS].to_numpy(), self.reference)
            for method, rows in self.compared.groupby("method", sort=False)
        }
