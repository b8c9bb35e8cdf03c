"""The strongest simple baseline: a slope and an offset on the MSE model's predictions."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from rul_jax._arrays import on_host
from rul_jax.analysis.uncertainty import systematic_sample
from rul_jax.results.table import AFFINE_COLUMNS, Role
from rul_jax.scoring import METRICS, Predictions, Scoring, Targets, Truth, case_metrics

_BLOCK = 8192  # cases in one call, so that one compilation serves every size
_FIRST_STEP = 1 / 4  # of the errors' standard deviation
_LAST_STEP = 1 / 128  # after which the score is within about 0.01% of its least
_MOST_ROUNDS = 64
_DIGITS = 5  # that advice prints, and so all that a row may have


class Correction(NamedTuple):
    """What a baseline does to the MSE model's predictions, before they are clipped."""

    slope: Any = 1.0
    offset: Any = 0.0

    @classmethod
    def of(cls, point: pd.Series) -> "Correction":
        """That of one row of the table."""
        if point.role == Role.AFFINE:
            return cls(*map(float, point[AFFINE_COLUMNS]))
        return cls(offset=float(point["shift"])) if point.role == Role.SHIFT else cls()

    def apply(self, predictions: Any) -> Any:
        """The corrected predictions."""
        return self.slope * predictions + self.offset


class Sample(NamedTuple):
    """Flat predictions that have yet to be clipped, beside their labels."""

    predictions: Float[np.ndarray, " cases"]
    targets: Targets
    scoring: Scoring
    bounds: tuple[float, float] = (-math.inf, math.inf)

    @classmethod
    def of(
        cls, predictions: np.ndarray, targets: Targets, where: np.ndarray, *rest: Any
    ) -> "Sample":
        """Every seed's predictions for those of the cases ``where`` the label is known."""
        where = where & (targets.weights > 0)
        chosen = predictions.reshape(-1, len(where))[:, where]
        tiled = Targets(*(np.tile(values[where], len(chosen)) for values in targets))
        return cls(chosen.ravel(), tiled, *rest)

    def metrics(self, *names: str) -> Callable[[Correction], Float[np.ndarray, "names maps"]]:
        """A function from several corrections to their metrics. The score is clipped."""
        count, scoring = len(self.predictions), self.scoring
        built_in = tuple(name for name in METRICS if name in names)
        cases = np.pad([self.predictions, *self.targets], ((0, 0), (0, -count % _BLOCK)))
        with on_host():
            blocks = [*map(jnp.float32, np.hsplit(cases, range(_BLOCK, count, _BLOCK)))]
        constants = jax.tree.map(np.float32, (self.bounds, scoring.scales, scoring.clip_error))

        def measure(maps: Correction) -> np.ndarray:
            with on_host():
                sums = [_sums(built_in, np.float32(maps), block, *constants) for block in blocks]
            means = dict(zip(built_in, np.sum(sums, 0, float) / count, strict=True))
            return np.array([means[x] if x in means else self._custom(x, maps) for x in names])

        return measure

    def around(self, start: Correction, steps: np.ndarray, *, has_slope: bool) -> list[Correction]:
        """A grid of corrections, at so many times the errors' standard deviation from the start."""
        pattern = np.array([*itertools.product(steps if has_slope else (0,), steps)])
        slopes, offsets = _Axes.of(self, start).moved(start, pattern)
        return [*map(Correction, slopes.tolist(), offsets.tolist())]

    def _custom(self, name: str, maps: Correction) -> list[float]:
        drawn = systematic_sample(self.targets.weights, len(self.predictions))
        predictions, targets = self.predictions[drawn], self.targets.values[drawn]
        moved = (Correction(*each).apply(predictions) for each in zip(*maps, strict=True))
        return [self.scoring.custom(name, each.clip(*self.bounds), targets) for each in moved]


class _Axes(NamedTuple):
    """A tilt about the mean prediction and a move, which have nearly separate effects."""

    centre: float
    spread: float
    error: float

    @classmethod
    def of(cls, sample: Sample, correction: Correction) -> "_Axes":
        clipped = sample.predictions.clip(*sample.bounds).astype(float)
        errors = correction.apply(sample.predictions).clip(*sample.bounds) - sample.targets.values
        can_tilt = clipped.std() > _LAST_STEP * errors.std()
        return cls(clipped.mean(), clipped.std() if can_tilt else math.inf, errors.std())

    def moved(self, start: Correction, steps: Float[np.ndarray, "maps 2"]) -> Correction:
        """By steps whose size is a share of the errors' standard deviation."""
        tilts, moves = self.error * steps.T
        slopes = tilts / self.spread
        return Correction(start.slope + slopes, start.offset + moves - slopes * self.centre)


@functools.partial(jax.jit, static_argnums=0)
def _sums(
    names: tuple[str, ...],
    maps: Float[Array, "2 maps"],
    cases: Float[Array, "4 block"],
    bounds: tuple[float, float],
    *scoring: Any,
) -> list[Float[Array, " maps"]]:
    moved = jnp.clip(Correction(*maps[..., None]).apply(cases[0]), *bounds)
    terms = case_metrics(moved, Targets(*cases[1:]), *scoring)
    return [terms[METRICS.index(name)].sum(1) for name in names]


class Limit(NamedTuple):
    """The most that a metric may be, on the scale of `Sample.metrics`."""

    metric: str
    value: float


class Fitted(NamedTuple):
    """What `fit` finds."""

    correction: Correction
    rank: tuple[float, float]
    """By how much it breaks the limit, and then its metric."""


def fit(
    sample: Sample, metric: str, limit: Limit | None = None, *, has_slope: bool = True
) -> Fitted:
    """The correction with the least metric within the limit, or else the nearest to that limit.

    Clipping and the share late leave no useful gradient, so it is a pattern search (Torczon, 1997).
    """
    limit = limit or Limit(metric, math.inf)
    measure = sample.metrics(metric, limit.metric)
    bias = np.median(sample.predictions.clip(*sample.bounds) - sample.targets.values)
    point, step = Correction(offset=-float(bias)), _FIRST_STEP
    axes = _Axes.of(sample, point)

    # The current point comes first, so that it wins a tie.
    reach = (0, -1, 1) if limit.value == math.inf else (0, -0.5, 0.5, -1, 1)
    pattern = np.array([*itertools.product(reach if has_slope else (0,), reach)])
    for _ in range(_MOST_ROUNDS):
        tried = axes.moved(point, step * pattern)
        values, limited = measure(tried)
        excess = np.maximum(limited - limit.value, 0)
        best = np.lexsort((values, excess))[0]
        point = Correction(tried.slope[best], tried.offset[best])
        step /= 1 if np.abs(pattern[best]).max() == 1 else 2
        if step < _LAST_STEP:
            break
    rounded = Correction(*(float(f"{x:.{_DIGITS}g}") for x in point))
    return Fitted(rounded, (excess[best], values[best]))


def affine_of(
    point: pd.DataFrame, predictions: Predictions, truth: Truth, scoring: Scoring
) -> tuple[pd.DataFrame, Predictions]:
    """The affine baseline of one point, fitted for the clipped score on all validation units."""
    weights = None if truth.weights is None else truth.weights.ravel()
    targets, correction = scoring.weighted(truth.validation.ravel(), weights), Correction()
    if np.isfinite(predictions.validation).all():
        everywhere, bounds = np.ones(truth.validation.size, bool), bounds_of(point.iloc[0], scoring)
        sample = Sample.of(predictions.validation, targets, everywhere, scoring, bounds)
        correction = fit(sample, "score").correction
    columns = dict(zip(AFFINE_COLUMNS, correction, strict=True))
    row = point.assign(method="affine", role=Role.AFFINE.value, **columns)
    return row, Predictions(*map(correction.apply, predictions))


def bounds_of(point: pd.Series, scoring: Scoring) -> tuple[float, float]:
    """The range to which a row's predictions are clipped."""
    low, high = scoring.bounds(point["cap"] if scoring.clip else math.inf)
    return low, float(high)
