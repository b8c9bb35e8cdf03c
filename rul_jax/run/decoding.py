"""Decode a finished run's distribution for other losses or constants."""

import dataclasses
from pathlib import Path
from typing import Any

import pandas as pd

from rul_jax.errors import InputError, require
from rul_jax.methods import Distribution, Outcome, combine
from rul_jax.methods.distribution import decoded
from rul_jax.results.table import AFFINE_COLUMNS, Role
from rul_jax.run.assembly import join
from rul_jax.run.custom import placeholders
from rul_jax.run.design import losses_of
from rul_jax.run.folder import open_run
from rul_jax.run.resolve import with_names
from rul_jax.run.run import Run
from rul_jax.run.shapes import parse_shapes
from rul_jax.run.variant import Variant
from rul_jax.settings import Settings
from rul_jax.sweep.points import named_in, parse_grid


def decode(run: Run | str | Path, loss: Any = "nasa", grid: Any = None) -> Run:
    """The run with its distribution decoded for other losses or constants. Nothing is trained."""
    run, grid = open_run(run), parse_grid(grid)
    for placeholder in placeholders(run.settings):
        if placeholder.option == "metrics":
            placeholder()
    changes = {"loss": with_names(Settings(loss=loss)).loss, "method": "distribution"}
    variants = [_with_losses(variant, changes | {"grid": grid}) for variant in run.variants]
    outcomes = [_decoded(run, number, variant) for number, variant in enumerate(variants)]

    shapes = [
        {x: vars(each.design.settings)[x] for x in run.static_parameters} for each in variants
    ]
    shared = run.table.loc[run.table.role == Role.MSE, run.constants].dropna(axis=1, how="all")
    return join(
        dataclasses.replace(run.settings, **changes, grid=_with_shapes(grid, shapes)),
        list(zip(variants, outcomes, strict=True)),
        constants=[*_loss_points(variants[0]).columns.drop("loss"), *shared],
        **{x: getattr(run, x) for x in ("scoring", "truth", "units", "data", "effort", "platform")},
    )


def _with_shapes(grid: Any, shapes: list[dict[str, Any]]) -> Any:
    if isinstance(grid, list):
        return [shape | point for shape in shapes for point in grid]
    axes = {
        name: [shape[name] for shape in shapes if shape[name] is not None] for name in shapes[0]
    }
    return parse_shapes({name: values for name, values in axes.items() if values} | grid)


def _with_losses(variant: Variant, changes: dict[str, Any]) -> Variant:
    design = variant.design
    design = dataclasses.replace(
        design,
        settings=dataclasses.replace(design.settings, **changes),
        recipe=design.recipe.with_loss(*losses_of(changes["loss"])),
        methods=(Distribution(),),
    )
    for name in named_in(changes["grid"]):
        require(design.recipe.slot(name).part == "loss", f"changing {name} needs a new sweep")
    return dataclasses.replace(variant, design=design)


def _loss_points(variant: Variant) -> pd.DataFrame:
    """The new points, with the losses' constants alone."""
    return variant.design.points.drop(columns=variant.design.recipe.shared_columns)


def _decoded(run: Run, number: int, variant: Variant) -> Outcome:
    """One variant's baselines as they were, and then its new points."""
    stage, points = variant.stages.get("distribution"), _loss_points(variant)
    if stage is None or stage.normals is None:
        raise InputError("only a run with the distribution method can be decoded")
    table = run.table.loc[run.table.get("variant", 0 * run.table.member) == number]
    shared = [*table.loc[table.role == Role.MSE, run.constants].dropna(axis=1)]
    clashes = [name for name in shared if name in points]
    require(not clashes, f"the run already has a constant named {', '.join(clashes)}; rename yours")

    about = ["method", *shared, "member", "status", "role", *table.filter(like="_health_")]
    members = table.loc[table.method == "distribution", about].drop_duplicates("member")
    rows = members.merge(points, how="cross").assign(candidate=True)
    fresh = combine(
        [decoded(variant.design.recipe, rows, stage.normals, run.units.fold)], run.scoring
    )
    if fresh.predictions.test.shape[1:] != run.members.test.shape[1:]:  # it kept just the ensemble
        ensemble = fresh.predictions.test.mean((1, 2), keepdims=True)
        fresh = Outcome(fresh.rows, fresh.predictions._replace(test=ensemble))
    kept = table.index[table.loss.isin(["mse", "none"]) & (table.method != "distribution")]
    columns = [*about, "loss", "shift", *table.filter(AFFINE_COLUMNS)]
    baselines = Outcome(table.loc[kept, columns].assign(candidate=False), run.members.take(kept))
    together = combine([baselines, fresh], run.scoring)
    return dataclasses.replace(together, unclipped=run.unclipped[[number]])
