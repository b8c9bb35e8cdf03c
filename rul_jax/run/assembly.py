"""Put the outcomes of a sweep's variants together as one `Run`."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rul_jax.features import Auto
from rul_jax.fleet.folds import machine_of
from rul_jax.methods import Effort, Outcome
from rul_jax.results.splits import Source, Units
from rul_jax.results.table import Role
from rul_jax.run.run import Platform, Run
from rul_jax.run.shapes import labels_of, static_in
from rul_jax.run.variant import Variant
from rul_jax.scoring import Predictions
from rul_jax.settings import Settings
from rul_jax.sweep import Problem

Trained = Sequence[tuple[Variant, Outcome]]


def assemble(settings: Settings, problem: Problem, trained: Trained) -> Run:
    """The run of a finished sweep. All variants share the ``problem``'s data and folds."""
    designs = [variant.design for variant, _ in trained]
    return join(
        settings,
        trained,
        constants=[*dict.fromkeys(x for design in designs for x in design.recipe.columns.values())],
        scoring=designs[0].scoring,
        truth=problem.truth,
        units=_units(problem),
        data=_source(problem, [variant for variant, _ in trained]),
        effort=functools.reduce(Effort.plus, (outcome.effort for _, outcome in trained)),
        platform=Platform.here(),
    )


def join(settings: Settings, trained: Trained, **fields: Any) -> Run:
    """One table for all variants, each of which keeps its MSE model and its baselines."""
    static, outcomes = static_in(settings.grid), [outcome for _, outcome in trained]
    points, members = outcomes[0].rows, outcomes[0].predictions
    if static:
        # The rules are the same for every variant, and stand once.
        outcomes[1:] = [x.take(np.flatnonzero(x.rows.role != Role.RULE)) for x in outcomes[1:]]
        labels = [labels_of(variant.design.settings) for variant, _ in trained]
        points = pd.concat(
            [x.rows.assign(variant=n) for n, x in enumerate(outcomes)], ignore_index=True
        )
        shapes = pd.DataFrame(labels)[static].iloc[points.variant].set_axis(points.index)
        points = points.join(shapes.where(points.role != Role.RULE))
        members = Predictions.concatenate([outcome.predictions for outcome in outcomes])
    variants = tuple(variant for variant, _ in trained)
    return Run.from_points(
        points,
        np.concatenate([outcome.means for outcome in outcomes]),
        members=members,
        unclipped=np.concatenate([outcome.unclipped for outcome in outcomes]),
        settings=settings,
        variants=variants,
        static_parameters=static,
        **fields,
    )


def _source(problem: Problem, variants: Sequence[Variant]) -> Source:
    data = problem.data
    return Source(
        name=data.name,
        units=len(data.train.units),
        rows=data.train.size,
        time_unit=data.time_unit,
        notes=[*data.notes, *dict.fromkeys(_on_features(variants))],
        columns=list(data.train.columns),
        sha256=data.digests(),
        threshold=data.threshold,
        test_reordered=data.test_reordered,
        origin=data.origin,
    )


def _on_features(variants: Sequence[Variant]) -> Iterator[str]:
    for variant in variants:
        if isinstance(features := variant.design.features, Auto):
            trees = sum(map(features.has_trees, variant.scalers))
            others = len(variant.scalers) - trees
            yield f"Folds that chose trees as features: {trees}; history: {others}."


def _units(problem: Problem) -> Units:
    train, test, folds = problem.data.train, problem.data.test, problem.folds
    return Units(
        validation=train.units[folds.validated].tolist(),
        of_case=np.indices(folds.cuts.shape)[0],
        ages=train.true_age[folds.cuts].astype(np.float32),
        life=train.life[folds.validated],
        fold=folds.held_out,
        machine=machine_of(train)[folds.validated],
        lives=problem.lives,
        test=[] if test is None else test.per_row(test.units)[test.scored].tolist(),
    )
