"""Use a finished run on today's fleet: predictions, lower bounds and a replacement policy."""

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from rul_jax.analysis import decisions
from rul_jax.data import Fleet
from rul_jax.data.features import Scaler
from rul_jax.data.files import Table
from rul_jax.data.novelty import Envelope, doubts
from rul_jax.data.tables import read_fleet
from rul_jax.errors import require
from rul_jax.settings import Columns
from rul_jax.study import routes, setup
from rul_jax.study.run import Run
from rul_jax.sweep.engine import answer
from rul_jax.sweep.problem import make_rows
from rul_jax.training.fit import initialise


class Costs(NamedTuple):
    """What maintenance costs, and how long a planned replacement takes to arrange."""

    failure: float
    replacement: float
    lead_time: float = 0.0


class Decision(NamedTuple):
    """Order a replacement once the prediction of ``row`` is at most ``threshold``."""

    row: int
    threshold: float
    comparison: pd.DataFrame
    """That policy beside fixed-age replacement and perfect foresight, on validation units."""


def decide(run: Run, costs: Costs) -> Decision:
    """The frontier point and threshold with the lowest cost per unit of time."""
    require(
        0 < costs.replacement <= costs.failure < math.inf,
        "costs must be positive, and a failure must cost at least as much as a replacement",
    )
    require(
        0 <= costs.lead_time < run.cap, f"lead time must be from 0 to under the cap, {run.cap:g}"
    )
    rul, life = run.arrays["val_rul"], run.arrays["val_life"]
    rows, thresholds = run.frontier.index, np.linspace(0, run.cap, 100, endpoint=False)
    ages = np.linspace(0, life.max() * 1.005, 202)[1:]
    alarms = [
        decisions.life_left_at_alarm(run.arrays["val_predictions"][row].mean(0), rul, thresholds)
        for row in rows
    ]
    options = (
        np.concatenate(alarms) - costs.lead_time,
        life - ages[:, None],
        np.zeros((1, len(life))),
    )
    policies = [decisions.cheapest_policy(left, life, *costs[:2]) for left in options]
    point, level = divmod(policies[0].option, len(thresholds))
    names = [
        f"order when the prediction is at most {thresholds[level]:.4g}",
        f"replace at age {ages[policies[1].option]:.4g}",
        "perfect foresight",
    ]
    comparison = pd.DataFrame(policies).drop(columns="option")
    comparison.columns = ["cost per unit of time", "missed failures", "mean wasted life"]
    comparison.insert(0, "policy", names)
    return Decision(int(rows[point]), float(thresholds[level]), comparison)


def predict(
    run: Run,
    table: Table | Fleet,
    *,
    pick: str | int = "score",
    level: float = 0.9,
    decision: Decision | None = None,
    columns: Columns | None = None,
) -> pd.DataFrame:
    """One row per unit, most urgent first, from each unit's whole history so far."""
    require(0 < level < 1, f"level must be between 0 and 1, not {level}")
    row, data = decision.row if decision else run.row(pick), run.info["data"]
    sensors = tuple(data["columns"])
    if not isinstance(table, Fleet):
        table = read_fleet(table, data.get("layout"), sensors, columns or Columns())
    require(table.columns == sensors, f"the fleet's columns must be {', '.join(sensors)}")

    predictions = _predict(run, row, table)
    # Members of every seed calibrate together; the ensemble tends to err less than they do.
    calibration = np.hstack(run.arrays["val_predictions"][row])
    targets = np.tile(run.arrays["val_rul"], run.settings.seeds)
    cap = run.ceiling(row)
    margins = decisions.safety_margins(calibration, targets, cap, level)
    bounds = decisions.lower_bound(predictions, margins, cap).astype(np.float32)
    envelope = Envelope(*(run.weights[f"envelope/{name}"] for name in Envelope._fields))
    reasons = np.array(
        doubts(envelope, _scaler(run, 0), table, str(run.settings.features), run.cap)
    )
    frame = pd.DataFrame(
        {
            "unit": table.units,
            "prediction": predictions,
            # Calibration says nothing about a unit that is unlike those it saw.
            "lower_bound": np.where(reasons == "", bounds, 0),
            "age": table.age[table.last],
            "out_of_range": reasons != "",
            "reason": reasons,
        }
    )
    if decision:
        frame["replace"] = predictions <= decision.threshold
    return frame.sort_values(["prediction", "lower_bound"], kind="stable", ignore_index=True)


def _scaler(run: Run, fold: int) -> Scaler:
    return Scaler(*(run.weights[f"scaler/{name}"][fold] for name in Scaler._fields))


def _predict(run: Run, row: int, fleet: Fleet) -> np.ndarray:
    point = run.table.loc[[row]]
    distribution, member = point.method.item() == "distribution", point.member.item()
    setup.require_own(run.settings, "model", *["loss"] * distribution)
    settings = dataclasses.replace(run.settings, loss="mse", optimizer=None)
    recipe = setup.make_recipe(settings, steps=0, distribution=distribution)
    constants = {"cap": np.float32(point.cap.item())}
    each_seed = jax.jit(
        jax.vmap(lambda w, data: answer(recipe, w, constants, data, fleet.last)[0], (0, None))
    )

    answers = []
    for fold in range(settings.folds):
        data = make_rows(fleet, _scaler(run, fold), str(settings.features), run.cap, fleet.last)
        if fold == 0:
            inputs = jax.eval_shape(lambda d: d.inputs(d.pool[:1], recipe.window), data)
            like = jax.eval_shape(lambda x: initialise(recipe, jax.random.key(0), x), inputs)
            names = setup.leaf_names("distribution" if distribution else "train", like)
            stored = [run.weights[n].shape[3:] if n in run.weights else None for n in names]
            shapes = [leaf.shape for leaf in jax.tree.leaves(like)]
            require(stored == shapes, "the stored weights do not fit this model and these settings")
        leaves = [run.weights[name][member, fold] for name in names]
        answers.append(
            np.asarray(each_seed(jax.tree.unflatten(jax.tree.structure(like), leaves), data))
        )

    if distribution:
        widening = run.arrays["widening"][member, -1]
        raw = routes.decode_points(run.settings, point, np.stack(answers), widening)
    else:
        raw = np.stack(answers)[None, ..., 0] + np.float32(point["shift"].fillna(0).item())
    return routes.clip(run.settings, point, raw).mean((1, 2))[0]
