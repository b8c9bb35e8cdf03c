"""From predictions to metrics: many sets of predictions at once, and on the host in float64."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, Shaped

from rul_jax import analysis, metrics
from rul_jax._arrays import exact, sum_by_group
from rul_jax.analysis.uncertainty import systematic_sample
from rul_jax.errors import require, require_known
from rul_jax.settings import NASA_SCALES, REFERENCE_CAP

METRICS = ("rmse", "score", "mae", "bias", "late")
"""The metrics that all results have."""

CLIP_SCALES = 5
"""Intervals count an error up to so many late scales, as `losses.nasa_clipped` does by default."""

_PICKS = ("knee", "limit", "shift", "MSE")  # an axis lends its name to a pick, so these are taken
_BLOCK = 2**18  # predictions scored in one call
_MOST_ROWS = 64
_THREADS = 4


@dataclass(frozen=True)
class Scoring:
    """How predictions are judged. These constants are apart from those that models train with."""

    cap: float = REFERENCE_CAP
    early_scale: float = NASA_SCALES[0]
    late_scale: float = NASA_SCALES[1]
    metrics: Mapping[str, Callable | None] = field(default_factory=dict)
    """Custom metrics, each ``(predictions, targets) -> a number, or one per sample``.

    ``None`` stands for one whose values were stored, and whose code is not at hand.
    """
    axes: tuple[str, ...] = ("rmse", "score")
    """The frontier's two metrics. Lower is better in both."""
    clip: bool = True
    ensemble: bool = True
    """Whether test metrics are of the members' mean prediction, or the mean of single members'."""
    usual_life: float = REFERENCE_CAP
    """What `time_scale` is where there is no cap."""
    longest: float = REFERENCE_CAP
    """The highest label."""
    max_late: float | None = None
    """The share of late predictions that the ``limit`` pick may have."""
    confidence: float | None = None
    """With which that limit must hold on new units. Without it, it need only hold on validation."""

    def __post_init__(self) -> None:
        for name in self.metrics:
            is_free = name not in (*METRICS, *_PICKS) and not re.search("uncapped|health_", name)
            require(name.isidentifier() and is_free, f"cannot call a metric {name!r}; rename it")
        require(len(set(self.axes)) == len(self.axes) == 2, f"give two axes, not {self.axes}")
        for axis in self.axes:
            require_known("axis", axis, [*METRICS, *self.metrics])

    @property
    def scales(self) -> dict[str, float]:
        """The score's constants, as keyword arguments for `rul_jax.metrics`."""
        return {"early_scale": self.early_scale, "late_scale": self.late_scale}

    @property
    def clip_error(self) -> float:
        """The size up to which the clipped score counts an error."""
        return CLIP_SCALES * self.late_scale

    @property
    def time_scale(self) -> float:
        """What every default that is a length of time is in proportion to."""
        return self.cap if math.isfinite(self.cap) else self.usual_life

    @property
    def span(self) -> float:
        """The size of the labels: the cap, or with none the highest label."""
        return self.cap if math.isfinite(self.cap) else self.longest

    @property
    def columns(self) -> list[str]:
        """The columns that hold the axes' validation metrics."""
        return [f"val_{axis}" for axis in self.axes]

    @property
    def primary(self) -> str:
        """The metric that the default pick is best in: ``score``, or else the first axis."""
        return "score" if "score" in self.axes else self.axes[0]

    def try_metrics(self) -> None:
        """Call each of the `metrics` once, so that a faulty one fails before any training."""
        targets = np.linspace(0.1, 1, 8) * self.time_scale
        for name, metric in self.metrics.items():
            require(callable(metric), f"the metric {name} must be a function, not {metric!r}")
            self.custom(name, targets[::-1], targets)

    def custom(self, name: str, predictions: np.ndarray, targets: np.ndarray) -> float:
        """One of the `metrics`, in NumPy or JAX, which is given flat float64 arrays."""
        metric = self.metrics[name]
        require(metric, f"the code of the metric {name} is not stored; pass it to load_run")
        assert metric
        if not np.isfinite(predictions).all():
            return math.nan
        flat = (x.astype(float).ravel() for x in np.broadcast_arrays(predictions, targets))
        with exact():
            value = np.asarray(metric(*flat))
        require(
            value.size in (1, predictions.size),
            f"the metric {name} must return a number, or one per sample, not shape {value.shape}",
        )
        return float(value.mean())

    def targets(self, rul: np.ndarray) -> np.ndarray:
        """Capped labels."""
        return np.minimum(rul, float(self.cap))

    def bounds(self, training_cap: Any) -> tuple[float, Any]:
        """The range of predictions: from 0 to the lower of the training and the scoring cap."""
        if not self.clip:
            return -math.inf, np.full(np.shape(training_cap), np.inf, np.float32)
        return 0.0, np.minimum(training_cap, self.cap).astype(np.float32)

    def by_unit(
        self,
        predictions: Float[np.ndarray, "rows seeds units cuts"],
        rul: np.ndarray,
        weights: np.ndarray | None = None,
        unit: Int[np.ndarray, " cuts"] | None = None,
        *,
        clipped: bool = False,
    ) -> "UnitMetrics":
        """Each unit's mean squared error, mean score and so on, against the capped labels.

        Where units differ in their number of cases, lay all cases along the last axis and give the
        ``unit`` of each. The axis before it then holds repeated predictions of the same cases.
        A ``clipped`` score counts errors up to the `clip_error`.
        """
        clip_error = float(self.clip_error) if clipped else math.inf
        shared = self.weighted(rul, weights), self.scales, clip_error, unit
        units = 0 if unit is None else int(unit.max()) + 1
        # Blocks have one size whatever the number of rows, so that more rows compile nothing.
        rows = int(np.clip(_BLOCK // max(predictions[0].size, 1), 1, _MOST_ROWS))

        def block(start: int) -> UnitMetrics:
            own = predictions.take(range(start, start + rows), axis=0, mode="clip")
            with exact():
                found = jax.device_get(_by_unit(own, *shared, units))
            return UnitMetrics(*(values[: len(predictions) - start] for values in found))

        first = block(0)  # alone, since it compiles what the others use
        with ThreadPoolExecutor(_THREADS) as pool:
            blocks = [first, *pool.map(block, range(rows, len(predictions), rows))]
        return UnitMetrics(*map(np.concatenate, zip(*blocks, strict=True)))

    def weighted(self, rul: np.ndarray, weights: np.ndarray | None = None) -> "Targets":
        """Labels, ready for `case_metrics`."""
        weights = np.ones(rul.shape) if weights is None else weights
        below_cap = rul < float(self.cap)  # a label at the cap says only "at least this"
        share_below = np.sum(weights * below_cap, dtype=float) / max(rul.size, 1)
        return Targets(self.targets(rul), weights, below_cap / max(share_below, 1e-30))

    @property
    def uncapped(self) -> "Scoring":
        """The same, against the labels as the data gives them."""
        return replace(self, cap=math.inf)


class Targets(NamedTuple):
    """Capped labels with their weights."""

    values: Float[np.ndarray, "*cases"]
    weights: Float[np.ndarray, "*cases"]
    late_weights: Float[np.ndarray, "*cases"]
    """A further factor, which makes the share late one of the labels below the cap."""


class Truth(NamedTuple):
    """Uncapped labels. A case is one labelled moment of one unit, at which it is predicted."""

    validation: Float[np.ndarray, "*cases"]
    """A sweep's cases are ``[unit, cut]``. Those of `rul_jax.from_predictions` are flat."""
    test: Float[np.ndarray, " test_cases"]
    weights: Float[np.ndarray, "*cases"] | None = None
    """Of the validation cases, with a mean of 1. It is 0 where a label is only a lower bound."""

    @property
    def is_censored(self) -> bool:
        """Whether some validation labels are not known, so that uncapped metrics cannot be."""
        return self.weights is not None and not self.weights.all()

    def evenly(self, values: Shaped[np.ndarray, "..."]) -> np.ndarray:
        """The values at validation cases that are drawn by weight, so that each counts the same."""
        leading = values.shape[: values.ndim - self.validation.ndim]
        flat = values.reshape(*leading, self.validation.size)
        if self.weights is None:
            return flat
        return flat[..., systematic_sample(self.weights.ravel(), self.weights.size)]


class Predictions(NamedTuple):
    """Every member's predictions, for each row of a table."""

    validation: Float[np.ndarray, "rows seeds *cases"]
    """Each unit is predicted by the fold that held it out."""
    test: Float[np.ndarray, "rows folds seeds test_cases"]

    def take(self, rows: Any) -> "Predictions":
        """The predictions of some rows."""
        return Predictions(self.validation[rows], self.test[rows])

    @classmethod
    def concatenate(cls, parts: "list[Predictions]") -> "Predictions":
        """The rows of all the parts, one after another."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class UnitMetrics(NamedTuple):
    """Each unit's part of the weighted mean over cases, which is the mean of these."""

    mse: Float[np.ndarray, "rows seeds units"]
    score: Float[np.ndarray, "rows seeds units"]
    mae: Float[np.ndarray, "rows seeds units"]
    bias: Float[np.ndarray, "rows seeds units"]
    late: Float[np.ndarray, "rows seeds units"]
    """Scaled so that its mean is the share late among the labels below the cap."""

    def pooled(self, axes: int | tuple[int, ...]) -> dict[str, np.ndarray]:
        """The `METRICS` over the given axes, with the score as a mean."""
        mse, *others = (values.mean(axes) for values in self)
        return dict(zip(METRICS, [np.sqrt(mse), *others], strict=True))


def case_metrics(
    predictions: Array, targets: Targets, scales: Mapping[str, Any], clip_error: Any = math.inf
) -> UnitMetrics:
    """Each case's weighted term of each metric."""
    p, t = jnp.broadcast_arrays(predictions, targets.values)
    d = p - t
    is_late = jnp.heaviside(d, 0) * targets.late_weights
    score = metrics.nasa_terms(jnp.clip(d, -clip_error, clip_error), 0 * t, **scales)
    terms = d**2, score, abs(d), d, is_late
    return UnitMetrics(*(jnp.where(targets.weights > 0, targets.weights * x, 0) for x in terms))


@functools.partial(jax.jit, static_argnames="units")
def _by_unit(
    predictions: Array, targets: Targets, scales: dict, clip: float, unit: Array | None, units: int
) -> UnitMetrics:
    def reduce(terms: Array) -> Array:
        if unit is None:
            return terms.mean(-1)
        return sum_by_group(terms.mean(-2), unit, units) * (units / len(unit))

    def one_row(row: Array) -> UnitMetrics:
        return UnitMetrics(*map(reduce, case_metrics(row.astype(float), targets, scales, clip)))

    return jax.lax.map(one_row, predictions)


Means = Float[np.ndarray, "rows 2 metrics"]
"""Each row's pooled `UnitMetrics` on validation, capped and uncapped, where they are known."""


def unknown_means(rows: int) -> Means:
    """Those of rows that have yet to be scored."""
    return np.full((rows, 2, len(METRICS)), np.nan)


def evaluate(
    predictions: Predictions, truth: Truth, scoring: Scoring, known: Means | None = None
) -> pd.DataFrame:
    """A row of metrics for each row of predictions; NaN where there are no such units.

    ``val_*`` pools the errors of all seeds, and its score is a mean. The ``test_*`` score is a sum.
    ``known`` means are used where they are finite, and so not where float32 has overflown.
    """
    members = predictions.test
    if scoring.ensemble:
        members = members.mean((1, 2), keepdims=True)
    validated = validation_metrics(predictions.validation, truth, scoring, known)
    tested = member_test_metrics(members, truth, scoring)
    return pd.DataFrame(validated | {name: x.mean((1, 2)) for name, x in tested.items()})


def on_frontier(table: pd.DataFrame, scoring: Scoring) -> np.ndarray:
    """Which rows no other row beats on both of the validation axes."""
    return analysis.non_dominated(table[scoring.columns].to_numpy(float))


def validation_metrics(
    predictions: Float[np.ndarray, "rows seeds *cases"],
    truth: Truth,
    scoring: Scoring,
    known: Means | None = None,
) -> dict[str, Float[np.ndarray, " rows"]]:
    """The ``val_*`` columns."""
    return {f"val_{name}": x for name, x in _pooled(predictions, truth, scoring, known).items()}


def member_test_metrics(
    predictions: Float[np.ndarray, "rows folds seeds cases"], truth: Truth, scoring: Scoring
) -> dict[str, Float[np.ndarray, "rows folds seeds"]]:
    """The ``test_*`` columns for each member, with the score as a sum."""
    *members, cases = predictions.shape
    singly = predictions.reshape(math.prod(members), 1, cases)
    found = _pooled(singly, truth._replace(validation=truth.test, weights=None), scoring)
    found |= {name: found[name] * cases for name in ("score", "score_uncapped")}
    return {f"test_{name}": values.reshape(members) for name, values in found.items()}


def _pooled(
    predictions: np.ndarray, truth: Truth, scoring: Scoring, known: Means | None = None
) -> dict[str, np.ndarray]:
    """Every metric of each row, over all seeds and validation cases."""
    rul, unknown = truth.validation, np.full(len(predictions), np.nan)
    known = unknown_means(len(predictions)) if known is None else known.copy()

    def standard(scoring: Scoring, means: np.ndarray, *, is_known: bool) -> dict[str, np.ndarray]:
        if not is_known:
            return dict.fromkeys(METRICS, unknown)
        if (missing := ~np.isfinite(means).all(1)).any():
            rows = predictions if missing.all() else predictions[missing]
            by_unit = rows.reshape(*rows.shape[:2], -1, rul.shape[-1])
            found = scoring.by_unit(by_unit, rul, truth.weights)
            means[missing] = np.transpose([values.mean((1, 2)) for values in found])
        return UnitMetrics(*means.T).pooled(())

    def custom(name: str) -> np.ndarray:
        targets = truth.evenly(scoring.targets(rul))
        return np.array([scoring.custom(name, truth.evenly(row), targets) for row in predictions])

    found = uncapped = standard(scoring, known[:, 0], is_known=rul.size > 0)
    if math.isfinite(scoring.cap) or truth.is_censored:
        is_known = rul.size > 0 and not truth.is_censored
        uncapped = standard(scoring.uncapped, known[:, 1], is_known=is_known)
    found = found | {f"{name}_uncapped": uncapped[name] for name in ("rmse", "score")}
    at_hand = [name for name, metric in scoring.metrics.items() if metric]
    return found | {name: custom(name) if rul.size else unknown for name in at_hand}
