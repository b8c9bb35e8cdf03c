"""Studies that are drawn from a population of units, in which every true gain is known."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

import rul_jax as rj

SEEDS = 3
LATE_LIMIT = 0.2
QUESTIONS = {
    "planned, shift": {"baseline": "shift"},
    "planned, affine": {"baseline": "affine"},
    "picked, shift": {"baseline": "shift", "pick": "score"},
}


def unit_scores(predictions: np.ndarray, targets: np.ndarray, scoring) -> np.ndarray:
    """Each unit's clipped score, by the formula and apart from the code that is under test."""
    errors = np.clip(predictions - targets, -5 * scoring.late_scale, 5 * scoring.late_scale)
    return np.expm1(np.maximum(-errors / scoring.early_scale, errors / scoring.late_scale)).mean(-1)


def late_share(predictions: np.ndarray, targets: np.ndarray, scoring) -> float:
    return float(np.mean((predictions > targets)[..., targets < scoring.cap]))


class Population(NamedTuple):
    """Held-out predictions of very many units. The first point is the MSE model."""

    predictions: np.ndarray
    """``[point, seed, unit, cut]``"""
    targets: np.ndarray
    points: pd.DataFrame
    scoring: rj.scoring.Scoring

    @classmethod
    def of(cls, run: rj.Run) -> "Population":
        rows = run.candidates
        targets = np.minimum(run.truth.validation, run.scoring.cap)
        points = rows[["early_scale", "late_scale"]]
        return cls(run.members.validation[rows.index], targets, points, run.scoring)

    def study(self, units: int, rng: np.random.Generator, seeds: int = SEEDS) -> rj.Results:
        """The results of some seeds on some units."""
        drawn = rng.integers(len(self.targets), size=units)
        of_seeds = self.predictions[:, rng.integers(self.predictions.shape[1], size=seeds)]
        return rj.from_predictions(
            of_seeds[:, :, drawn].reshape(len(self.points), seeds, -1),
            self.targets[drawn].ravel(),
            np.arange(units).repeat(self.targets.shape[1]),
            points=self.points,
            mse=0,
            cap=self.scoring.cap,
            **self.scoring.scales,
        )

    def of_row(self, study: rj.Results, row: int) -> np.ndarray:
        """What one of a study's rows predicts for everyone."""
        point = study.table.loc[row]
        if point.role == "affine":
            return point.affine_slope * self.predictions[0] + point.affine_offset
        return (
            self.predictions[0] + point["shift"] if point.role == "shift" else self.predictions[row]
        )


def intervals_hold(study: rj.Results, predict, targets: np.ndarray) -> Iterator[tuple[str, bool]]:
    """Whether each interval that a study gives holds the true gain between its two rows."""
    for question, arguments in QUESTIONS.items():
        found = study.versus(**arguments)
        if share := found.gain.share:
            ours, theirs = (
                unit_scores(predict(row), targets, study.scoring).mean()
                for row in (found.row, found.baseline_row)
            )
            yield question, bool(share.low <= 1 - ours / theirs <= share.high)


def limits_hold(study: rj.Results, predict, targets: np.ndarray) -> Iterator[tuple[str, bool]]:
    """Whether a pick keeps its limit on new units, with a guarantee and without one."""
    for question, confidence in {"limit at 95%": 0.95, "plain limit": None}.items():
        try:
            row = study.pick(val_late=LATE_LIMIT, confidence=confidence)
        except rj.InputError:
            continue
        yield question, late_share(predict(row), targets, study.scoring) <= LATE_LIMIT


def outcomes(study: rj.Results, predict, targets: np.ndarray) -> dict[str, bool]:
    """Whether each claim that the study makes is true. One that it does not make is absent."""
    return dict([*intervals_hold(study, predict, targets), *limits_hold(study, predict, targets)])


def equal_comparisons_hold(study: rj.Results, population: Population) -> Iterator[tuple[str, bool]]:
    """The same for the comparisons along the frontier, whose baseline is not a row."""

    def value(metric: str, predictions: np.ndarray) -> float:
        if metric == "rmse":
            return np.sqrt(np.mean((predictions - population.targets) ** 2))
        return unit_scores(predictions, population.targets, study.scoring).mean()

    for metric, equal in (("score", "rmse"), ("rmse", "late")):
        found = study.versus("affine", metric, equal=equal)
        ours = value(metric, population.of_row(study, found.row))
        theirs = value(metric, found.correction.apply(population.predictions[0]))
        yield (
            f"equal {equal}",
            bool(found.gain.share.low <= 1 - ours / theirs <= found.gain.share.high),
        )


def resampled(study: rj.Results, population: Population) -> dict[str, bool]:
    return outcomes(study, lambda row: population.of_row(study, row), population.targets)
