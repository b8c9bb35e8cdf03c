"""Run a sweep and put its `Run` together."""

import dataclasses
import importlib.metadata
import platform
from typing import Any

import jax
import numpy as np
import pandas as pd

from rul_jax import analysis, metrics
from rul_jax.data import Dataset
from rul_jax.data.novelty import fit_envelope
from rul_jax.errors import InputError, require
from rul_jax.settings import Settings
from rul_jax.study import routes, setup
from rul_jax.study.run import OBJECTIVE_COLUMNS, Run
from rul_jax.study.scoring import figures
from rul_jax.sweep import Members, Problem, train_members
from rul_jax.sweep.checkpoint import Checkpoint
from rul_jax.sweep.grid import as_constants, grid_points, losses_of, parse_values, training_defaults
from rul_jax.sweep.plan import require_fit, workers
from rul_jax.training.objectives import HEALTH_STATES, health_state

_LIBRARIES = ("rul-jax", "jax", "jaxlib", "flax", "optax", "numpy", "pandas")


def build_run(
    data: Dataset, settings: Settings, checkpoint: Checkpoint | None = None, progress: bool = False
) -> Run:
    """Train, score and pick. ``settings`` must have been through `setup.resolve`."""
    assert settings.cap and settings.features
    points, steps = grid_points(settings), setup.count_steps(settings, data)
    info: dict[str, Any] = _describe(data, steps) | {"constants": [*points.columns.drop("loss")]}
    if checkpoint:
        identity = setup.to_json(settings) | {"data": info["data"]["sha256"]}
        checkpoint.agree("sweep", identity | {"hosts": jax.process_count()})
    problem = Problem.prepare(data, settings.features, settings.cap, settings.folds, settings.seed)
    require_fit(len(points) * settings.seeds * settings.folds, problem.queries(0).nbytes * 2, 0)
    arrays = {
        "val_rul": data.train.rul[problem.cuts].astype(np.float32),
        "val_life": data.train.life[~data.train.censored],
        "val_fold": problem.held_out,
        "test_rul": np.array([] if data.test is None else data.test.left, np.float32),
    }
    weights = _named("scaler", jax.tree.map(lambda *x: np.stack(x), *problem.scalers))
    weights |= _named("envelope", fit_envelope(problem.scalers[0], data.train))

    def train(name: str, points: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        recipe = setup.make_recipe(settings, steps, distribution=name == "distribution")
        members, seconds = train_members(
            recipe,
            as_constants(points, list(losses_of(settings))),
            problem,
            seeds=settings.seeds,
            seed=settings.seed,
            chunk=settings.chunk,
            checkpoint=checkpoint,
            name=name,
            progress=progress,
        )
        info["members"] += members.fitted.frozen.size
        info["member_steps"] += members.fitted.frozen.size * steps
        info["train_seconds"] += seconds
        weights.update(_named(name, members.fitted.weights))
        arrays.update(_named(name, jax.tree.map(lambda x: x.mean((1, 2)), members.fitted.trace)))
        rows = points.assign(member=range(len(points)), status=_status(members, points, problem))
        if len(members.answers) > 1:
            rows = rows.assign(**_health(members, points, problem, arrays))
        return rows, *problem.split(members.answers[0])

    wanted = points if "train" in settings.method else points[points.loss == "mse"]
    rows, validation, test = train("train", wanted)
    found = [
        routes.trained(settings, rows.assign(method="train"), validation[..., 0], test[..., 0])
    ]
    mse = _best_mse(found[0], np.minimum(arrays["val_rul"], settings.cap))
    found += [
        routes.shifted(settings, rows[mse : mse + 1], validation[mse, ..., 0], test[mse, ..., 0])
    ]
    del validation, test

    if "distribution" in settings.method:
        shared = points[[*training_defaults(settings)]].drop_duplicates()
        rows, validation, test = train("distribution", shared)
        targets = np.minimum(arrays["val_rul"], settings.cap)
        factors = [
            routes.calibrate_tails(settings, normals, targets, problem.held_out, cap)
            for normals, cap in zip(validation, rows.cap, strict=True)
        ]
        arrays |= {"val_normals": validation, "test_normals": test}
        arrays["widening"] = np.stack(factors)
        found += routes.decoded(settings, points.merge(rows), arrays)
    try:
        return _assemble(settings, info | {"mse_row": mse}, found, arrays, weights)
    except InputError:  # no point is sound, so free the folder for other settings
        if checkpoint:
            checkpoint.discard()
        raise


def decode(run: Run, loss: Any = "nasa", grid: dict[str, Any] | None = None) -> Run:
    """The run with its distribution decoded for other losses or constants. Nothing is trained."""
    require("widening" in run.arrays, "only a run with the distribution method can be decoded")
    setup.require_own(run.settings, "optimizer")
    shared = [*training_defaults(run.settings)]
    fixed = {k: v for k, v in (run.settings.grid or {}).items() if k in shared}
    grid = {name: parse_values(name, values) for name, values in (grid or {}).items()}
    require(not set(grid) & set(shared), f"changing any of {', '.join(shared)} needs a new sweep")
    settings = dataclasses.replace(
        run.settings, loss=loss, grid=grid | fixed, method="distribution"
    )
    points = grid_points(settings)

    old = run.table[run.table.method == "distribution"]
    members = old[[*shared, "member", "status", *old.filter(like="_health_")]].drop_duplicates()
    keep = run.table.query("loss == 'mse' and method != 'distribution'")
    columns = [*members.columns, "method", "loss", "shift"]
    baselines = routes.Route(
        keep[columns], *(run.arrays[f"{part}_predictions"][keep.index] for part in ("val", "test"))
    )
    found = [baselines, *routes.decoded(settings, points.merge(members), run.arrays)]
    info = run.info | {"constants": [*points.columns.drop("loss")]}
    return _assemble(settings, info, found, run.arrays, run.weights)


def _assemble(
    settings: Settings, info: dict, found: list[routes.Route], arrays: dict, weights: dict
) -> Run:
    """Score every route's rows alike, and mark the frontier from validation figures alone."""
    assert settings.cap
    rows = pd.concat([route.rows for route in found], ignore_index=True)
    validation = np.concatenate([route.validation for route in found])
    test = np.concatenate([route.test for route in found])
    scored = [figures("val", validation, arrays["val_rul"], settings.cap, **settings.scales)]
    if test.size:
        one_cut = test[:, None, :, None], arrays["test_rul"][:, None]
        scored.append(figures("test", *one_cut, settings.cap, **settings.scales))
    else:
        scored.append(scored[0].rename(columns=lambda c: c.replace("val", "test")) * np.nan)
    first = ["method", "loss", *info["constants"], "shift"]
    table = pd.concat([rows[first], *scored, rows.drop(columns=first)], axis=1)

    table.loc[(table.status == "ok") & ~np.isfinite(table.val_score), "status"] = "diverged"
    table["candidate"] = table.method.isin(settings.method)
    eligible = table[OBJECTIVE_COLUMNS].where(table.candidate & (table.status == "ok"))
    table["on_frontier"] = analysis.non_dominated(eligible.to_numpy())
    require(
        table.on_frontier.any(),
        f"every grid point was flagged ({', '.join(table.status[table.candidate].unique())}); "
        "check the learning rate, the epochs and that the sensors show wear",
    )
    arrays = arrays | {"val_predictions": validation, "test_predictions": test}
    return Run(settings, info, table, arrays, weights)


def _describe(data: Dataset, steps: int) -> dict[str, Any]:
    fleets = {"train": data.train} | ({"test": data.test} if data.test else {})
    devices = workers()
    return {
        "data": {
            "name": data.name,
            "sha256": {part: fleet.digest() for part, fleet in fleets.items()},
            "units": len(data.train.units),
            "rows": len(data.train.age),
            "columns": data.train.columns,
            "time_unit": data.time_unit,
            "notes": data.notes,
            **data.origin,
        },
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "device": f"{len(devices) * jax.process_count()} x {devices[0].device_kind}",
        "steps": steps,
        "members": 0,
        "member_steps": 0,
        "train_seconds": 0.0,
        "val_units": data.train.units[~data.train.censored].tolist(),
        "test_units": [] if data.test is None else data.test.units.tolist(),
    }


def _named(prefix: str, tree: Any) -> dict[str, np.ndarray]:
    return dict(zip(setup.leaf_names(prefix, tree), jax.tree.leaves(tree), strict=True))


def _best_mse(route: routes.Route, targets: np.ndarray) -> int:
    """The MSE rows come first; there are several if a training constant is swept."""
    rows = route.rows[route.rows.loss == "mse"]
    error = np.mean((route.validation[: len(rows)] - targets) ** 2, axis=(1, 2, 3))
    return int(np.lexsort((error, rows.status != "ok"))[0])


def _status(members: Members, points: pd.DataFrame, problem: Problem) -> np.ndarray:
    """Per grid point, the worst that befell any of its members, judged on validation rows."""
    cuts = len(problem.queries(0)) - np.count_nonzero(problem.fold < 0)
    answers = members.answers[0][:, :, :, :cuts]
    cap = points.cap.to_numpy(np.float32)[:, None, None, None]
    flags = {
        "diverged": ~(np.abs(answers) < 1e4 * cap[..., None]).all((3, 4)),
        "frozen": members.fitted.frozen,
        "constant": np.ptp(np.clip(answers[..., 0] / cap, 0, 1), axis=3) <= 1e-4,
    }
    return np.select([flag.any((1, 2)) for flag in flags.values()], list(flags), "ok")


def _health(members: Members, points: pd.DataFrame, problem: Problem, arrays: dict) -> dict:
    """Accuracy and macro F1 of the health-state head."""

    def judge(said: jax.Array, rul: jax.Array, degrading: float, critical: float) -> dict:
        true = jax.numpy.broadcast_to(health_state(rul, degrading, critical), said.shape)
        f1 = metrics.macro_f1(said, true, classes=len(HEALTH_STATES))
        return {"accuracy": (said == true).mean(), "f1": f1}

    validation, test = problem.split(members.answers[1])
    thresholds = points.degrading.to_numpy(), points.critical.to_numpy()
    columns: dict[str, np.ndarray] = {}
    for part, logits in {"val": validation, "test": test.mean((1, 2))}.items():
        each = jax.jit(jax.vmap(judge, (0, None, 0, 0)))
        found = each(logits.argmax(-1), arrays[f"{part}_rul"], *thresholds)
        columns |= {f"{part}_health_{name}": np.asarray(x, float) for name, x in found.items()}
    return columns
