"""A finished sweep: its `Results`, and the trained models behind them."""

import dataclasses
import importlib.metadata
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rul_jax._version import __version__
from rul_jax.methods import Effort, Stage
from rul_jax.methods.rules import rules_for
from rul_jax.report.notebook import DisplayedResults
from rul_jax.results.table import CORRECTED, Role
from rul_jax.run.custom import to_json
from rul_jax.run.shapes import labels_of
from rul_jax.run.variant import Model, Variant, indices
from rul_jax.settings import Settings
from rul_jax.sweep import workers
from rul_jax.training import Weights

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "pandas")


class Platform(NamedTuple):
    """What a run was made with."""

    versions: dict[str, str]
    device: str

    @classmethod
    def here(cls) -> "Platform":
        """The versions and the devices of this process."""
        versions = {"python": platform.python_version(), "rul-jax": __version__}
        versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES}
        devices = workers()
        return cls(versions, f"{len(devices) * jax.process_count()} x {devices[0].device_kind}")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Run(DisplayedResults):
    """`Results` that can also predict, be made larger, and be saved."""

    settings: Settings
    variants: tuple[Variant, ...]
    """One for each shape of network. Where there are several, ``table`` has their ``variant``."""
    effort: Effort
    platform: Platform

    @property
    def results(self) -> pd.DataFrame:
        """The rows that were asked for, flagged or not, as ``results.csv`` has them."""
        return self._as_asked(self.table.candidate)

    @property
    def predictions(self) -> pd.DataFrame:
        """The test predictions of each pick, or with no picks of each candidate, beside labels."""
        rows = self.picks or {f"row {row}": row for row in self.candidates.index}
        found = self.members.test[list(rows.values())]
        if self.scoring.ensemble:
            names, found = list(rows), found.mean((1, 2))
        else:
            members = np.ndindex(found.shape[1:3])
            suffixes = [f", fold {fold}, seed {seed}" for fold, seed in members]
            names = [name + suffix for name in rows for suffix in suffixes]
        rul = self.truth.test
        columns = {
            "pick": np.repeat(names, len(rul)),
            "unit": np.tile(self.units.test, len(names)),
            "prediction": found.ravel(),
            "target": np.tile(self.scoring.targets(rul), len(names)),
            "target_uncapped": np.tile(rul, len(names)),
        }
        return pd.DataFrame(columns)

    @property
    def _has_test_members(self) -> bool:
        return self.members.test.shape[1:3] == (self.settings.folds or 1, self.seeds)

    def with_metrics(
        self, metrics: Mapping[str, Callable] | None = None, axes: Sequence[str] | None = None
    ) -> Self:
        run = super().with_metrics(metrics, axes)
        every = {**self.settings.metrics, **(metrics or {})}
        settings = dataclasses.replace(self.settings, metrics=every, axes=run.scoring.axes)
        return dataclasses.replace(run, settings=settings)

    def how_made(self, row: int) -> dict[str, Any]:
        settings = self.variant_of(row).design.settings
        plain = to_json(settings)
        return plain["protocol"] | plain | labels_of(settings) | self.data.origin.get("flags", {})

    def variant_of(self, row: int) -> Variant:
        """The shape of network that a row is of."""
        return self.variants[self.table.variant[row] if "variant" in self.table else 0]

    def stage(self, row: int) -> Stage:
        """The members behind a row. Those of a shift and of affine are the MSE model's."""
        stages, point = self.variant_of(row).stages, self.table.loc[row]
        if point.role in CORRECTED:  # every variant's MSE model is trained by the same method
            point = self.table[self.table.role == Role.MSE].iloc[0]
        return stages[point.method]

    def model(
        self,
        pick: str | int | None = None,
        *,
        fold: int | None = None,
        seed: int | None = None,
        clip: bool = True,
    ) -> Model:
        """A row as a pure function: the ensemble, or the members of one fold or seed, or one.

        Without ``clip`` it gives the raw predictions, which a shift or affine corrects.
        """
        row = self.row(pick)
        if self.table.role[row] == Role.RULE:
            return self._rule_model(self.table.method[row], fold)
        point = self.table.loc[[row]]
        return self.variant_of(row).model(point, self.stage(row), fold, seed, clip=clip)

    def _rule_model(self, name: str, fold: int | None) -> Model:
        rule = next(rule for rule in rules_for(self.data.threshold) if rule.name == name)
        span = min(self.scoring.cap, self.scoring.longest)
        folds = indices("fold", fold, self.settings.folds or 1)
        each = [rule.lookup(self.units.lives, self.units.fold != k, span) for k in folds]
        knots, rul = jnp.asarray(each[0].knots), jnp.asarray(np.mean([x.rul for x in each], 0))

        def apply(params: Weights, inputs: ArrayLike) -> jax.Array:
            return jnp.interp(jnp.asarray(inputs, jnp.float32)[:, 0], knots, params.params)

        return Model(Weights(rul, {}), apply, lambda x: rule.reading(x)[x.last, None], (1,))
