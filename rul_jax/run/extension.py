"""What it takes to make a finished run larger: the larger settings, and what is trained already."""

import dataclasses
import itertools
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rul_jax._version import __version__
from rul_jax.errors import name_of, require, require_known
from rul_jax.fleet import Dataset
from rul_jax.fleet.folds import machine_of
from rul_jax.results.table import Role, varying
from rul_jax.run.custom import CUSTOM_OPTIONS, placeholders, to_json
from rul_jax.run.design import Design
from rul_jax.run.plan import Earlier, Plan, plan_sweep
from rul_jax.run.resolve import resolve, resolve_model, with_names
from rul_jax.run.run import Run
from rul_jax.run.shapes import labels_of, parse_shapes, static_in
from rul_jax.settings import STATIC_PARAMETERS, Columns, Settings, sort_options
from rul_jax.sweep import WarmStart
from rul_jax.sweep.points import Grid, losses_in, named_in

_MAY_CHANGE = ("seeds", "grid", "loss", "method", "max_late", "confidence", "chunk")
_TRAINED_ALIKE = ("0.2.0", __version__)
_FOLLOW_THE_MODEL = ("hidden", "features", "window")


def require_same_data(run: Run, data: Dataset) -> None:
    """Refuse training or test units that are not the run's."""
    # Before format 5 a hash left out start ages and machines, so those are compared directly.
    same = [digest.startswith(run.data.sha256.get(k, "-")) for k, digest in data.digests().items()]
    require(all(same), "the data is not that of the run")
    validated = np.isin(data.train.units, run.units.validation)
    entry, machine = data.train.lives.entry[validated], machine_of(data.train)[validated]
    is_format_1 = run.platform.versions["rul-jax"] == "0.1.0"  # which kept neither
    same = [
        np.array_equal(entry, run.units.lives.entry),
        np.array_equal(machine, run.units.machine),
    ]
    require(all(same) or is_format_1, "the data's start ages or machines are not those of the run")


def additions(run: Run, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, less those that only hand a reloaded run its own code again."""
    handed_back = {each.option for each in placeholders(run.settings)} - {*_MAY_CHANGE, "metrics"}
    return {name: value for name, value in options.items() if name not in handed_back}


def plan_extension(run: Run, data: Dataset, options: Mapping[str, Any]) -> Plan:
    """The plan of one run that holds both the finished one and what the ``options`` add."""
    version = run.platform.versions["rul-jax"]
    require(
        version in _TRAINED_ALIKE,
        f"this run is from version {version}, whose members trained differently; sweep again",
    )
    require_same_data(run, data)
    require(data.test or not run.truth.test.size, "the data lacks the run's test units")
    for placeholder in placeholders(run.settings):
        placeholder()
    old = _left_open(run.settings, data)
    swept = {name: getattr(old, name) for name in static_in(old.grid)}
    fixed = [name for name in swept if name in options and name not in CUSTOM_OPTIONS]
    require(not fixed, f"the run's grid chooses {', '.join(fixed)}; add to that with a grid")
    asked, columns = sort_options({**options, **swept}, old)
    asked = dataclasses.replace(with_names(asked), metrics=old.metrics | (asked.metrics or {}))
    flags = Columns(**run.data.origin.get("flags", {}))
    require(columns in (Columns(), flags), "extending reads the table as the run did")
    require(asked.seeds >= old.seeds, f"the run has {old.seeds} seeds; give the new total")

    added = parse_shapes(options.get("grid"))
    larger = dataclasses.replace(
        asked,
        loss=_together(old.loss, (*asked.loss, *losses_in(added))),
        method=_together(old.method, asked.method),
        grid=_larger_grid(run, added) if added else old.grid,
    )
    _require_alike(plan_sweep(old, data).settings, plan_sweep(_as(old, asked), data).settings)
    plan = plan_sweep(larger, data)
    _require_used(plan, added)
    return plan


def _require_used(plan: Plan, added: Grid) -> None:
    points = pd.concat([design.points for design in plan.designs])
    idle = [name for name in map(name_of, plan.settings.loss) if name not in set(points.loss)]
    require(not idle, f"the run lists its points, so list those of {', '.join(idle)} too")
    if isinstance(plan.settings.grid, list):
        for name in _constants_in(added):
            require_known("constant", name, named_in(plan.settings.grid))


def _left_open(settings: Settings, data: Dataset) -> Settings:
    """With what merely followed from the model open again, so that another model has its own."""
    if static_in(settings.grid):
        return settings
    opened = dataclasses.replace(settings, hidden=None, features=None, window=None)
    resolved, usual = (vars(resolve(each, data)[0]) for each in (settings, opened))
    given = {name: resolved[name] for name in _FOLLOW_THE_MODEL if resolved[name] != usual[name]}
    return dataclasses.replace(opened, **given)


def _together(old: tuple, new: tuple) -> tuple:
    by_name = {name_of(value): value for value in old}
    return (*old, *{name_of(x): x for x in new if name_of(x) not in by_name}.values())


def _as(old: Settings, asked: Settings) -> Settings:
    """The run's own size, under every other setting that was asked for."""
    return dataclasses.replace(asked, **{name: getattr(old, name) for name in _MAY_CHANGE})


def _require_alike(old: Settings, new: Settings) -> None:
    before, after = to_json(old), to_json(new)
    changed = [name for name in before if before[name] != after[name]]
    require(
        not changed,
        f"extending adds seeds, points, losses or methods, and cannot change {', '.join(changed)}",
    )


def _larger_grid(run: Run, added: Grid) -> Grid:
    """Values are added to the axes of the run's grid, and explicit points to a list of its own."""
    old = run.settings.grid
    if isinstance(added, list):
        return _points_of(run) + [shape | point for point in added for shape in _shapes_of(run)]
    sweeps_defaults = not _constants_in(old) and _constants_in(added)
    if isinstance(old, list) or (sweeps_defaults and len(run.settings.loss) > 1):
        return [each for point in _points_of(run) for each in _along(point, added)]
    if sweeps_defaults:
        old = old | {name: _values_of(run, name) for name in varying(run.table, run.constants)}
    axes = old | {name: _values_of(run, name) for name in added if name not in old}
    return {name: _union(values, added.get(name, [])) for name, values in axes.items()}


def _constants_in(grid: Grid) -> list[str]:
    return [name for name in named_in(grid) if name not in STATIC_PARAMETERS]


def _along(point: dict[str, Any], axes: dict[str, list]) -> list[dict[str, Any]]:
    """The point, and its copies at the new values of each axis that applies to it."""
    along = {
        name: values for name, values in axes.items() if name in point or name in STATIC_PARAMETERS
    }
    steps = [[{}, *({name: value} for value in values)] for name, values in along.items()]
    return [point | dict(ChainMap(*changes)) for changes in itertools.product(*steps)]


def _shapes_of(run: Run) -> list[dict[str, Any]]:
    each = (vars(variant.design.settings) for variant in run.variants)
    return [{name: settings[name] for name in run.static_parameters} for settings in each]


def _rows_of(run: Run, variant: int) -> pd.DataFrame:
    return run.table[(run.table.get("variant", 0) == variant) & (run.table.role != Role.RULE)]


def _values_of(run: Run, name: str) -> list:
    if name in STATIC_PARAMETERS:
        values = [getattr(variant.design.settings, name) for variant in run.variants]
        return _union([], [value for value in values if value is not None])
    return run.table[name].dropna().unique().tolist() if name in run.table else []


def _union(old: list, new: list) -> list:
    """In the order of ``new`` if that has them all, as it would in a sweep of its own."""
    together = new if all(value in new for value in old) else old + new
    return [value for place, value in enumerate(together) if value not in together[:place]]


def _points_of(run: Run) -> list[dict[str, Any]]:
    """Every point that the run trained, with its shape, its loss and all its constants."""
    points = []
    for variant, shape in enumerate(_shapes_of(run)):
        rows = _rows_of(run, variant)[["loss", *run.constants]].drop_duplicates()
        points += [shape | row.dropna().to_dict() for _, row in rows.iterrows()]
    grid = run.settings.grid
    named = grid if isinstance(grid, list) else [{"shift": x} for x in grid.get("shift", ())]
    return points + [points[0] | {"shift": point["shift"]} for point in named if "shift" in point]


def warm_starts(run: Run, plan: Plan) -> list[Earlier | None]:
    """For each of the plan's designs, what the run has learned."""

    def shape(design: Design) -> str:
        settings = dataclasses.replace(design.settings, **resolve_model(design.settings))
        return str(labels_of(dataclasses.replace(settings, window=design.recipe.window)))

    numbers = {shape(variant.design): number for number, variant in enumerate(run.variants)}
    kept = [numbers.pop(shape(design), None) for design in plan.designs]
    require(not numbers, "that grid would change the networks that the run has; sweep it apart")
    return [
        None if number is None else Earlier(run.variants[number], _members_of(run, number, design))
        for number, design in zip(kept, plan.designs, strict=True)
    ]


def _members_of(run: Run, variant: int, design: Design) -> dict[str, WarmStart]:
    found, seeds, table = {}, run.seeds, _rows_of(run, variant)
    for name, stage in run.variants[variant].stages.items():
        rows = table[table.method == name].sort_values("member", kind="stable")
        if rows.empty or run.variants[variant].design.method(name) != design.method(name):
            continue
        _require_kept(rows[["loss", *run.constants]].dropna(axis=1, how="all"), design.points)
        if stage.trunks:
            found[f"{name}-trunk"] = WarmStart(rows, seeds, stage.trunks)
        if stage.is_solved:  # solving a point again takes little longer than predicting with it
            continue
        is_stalled = (rows.drop_duplicates("member").status == "stalled").to_numpy()
        # The run keeps each curve's mean over its members, which is all that is asked of it later.
        means = {f"trace/{curve}": values for curve, values in stage.trace._asdict().items()}
        leaves = {
            key: np.expand_dims(values, (1, 2))
            for key, values in (means | {"stalled": is_stalled}).items()
        }
        leaves |= {f"weights/{key}": values for key, values in stage.weights.items()}
        found[name] = WarmStart(rows, seeds, {f"fitted/{key}": leaves[key] for key in leaves})
    return found


def _require_kept(old: pd.DataFrame, new: pd.DataFrame) -> None:
    is_kept = WarmStart(new, 0, {}).find(old.reindex(columns=new.columns)) >= 0
    is_whole = is_kept.all() and old.columns.isin(new.columns).all()
    require(is_whole, "that would leave out points that the run has; list the new points")
