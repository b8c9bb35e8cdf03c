"""Losses and objectives, out of fold: ``python -m experiments.comparisons [PART...]``."""

import dataclasses
import functools
from typing import Any

import numpy as np

import rul_jax as rj
from experiments.common import SUBSETS, Table, main
from rul_jax.analysis import Interval, paired_gain, selected_gain


@functools.cache
def sweep(subset: str, **options: Any) -> rj.Run:
    data = dataclasses.replace(rj.data.load(subset), test=None)
    options["grid"] = dict(options.get("grid", ()))
    return rj.run_sweep(data, **{"seeds": 2, "method": "train"} | options)


def every_loss(subset: str) -> rj.Run:
    return sweep(subset, loss=tuple(rj.losses.LOSSES), method="branch", seeds=3)


def percent(gain: Interval, base: float) -> str:
    return "{:+.1f} ({:+.0f} to {:+.0f})".format(*100 * np.array(gain) / base)


def against_shift(run: rj.Run, query: str) -> str:
    score, shift = run.by_unit["score"], run.baselines["shift"]
    gain = selected_gain(score[run.sound.query(query).index], score[[shift]])
    return percent(gain, run.table.val_score[shift])


def losses() -> Table:
    """Percent of the best shift's mean score that each loss's best point saves (95% interval)."""
    for loss in rj.losses.LOSSES:
        query = f"method == 'branch' and loss == '{loss}'"
        yield {"loss": loss} | {s: against_shift(every_loss(s), query) for s in SUBSETS}


def objectives() -> Table:
    """Each objective with MSE as its RUL term. Gains are against single, with 95% intervals."""
    floor = 0.05 / 1.05  # what GABA's weights are when the floor binds
    variants = {name: {"objective": name} for name in rj.training.OBJECTIVES}
    variants["fixed at the floor"] = {"objective": "fixed", "grid": (("task_weight", floor),)}
    for subset in SUBSETS:
        single = sweep(subset, loss="mse", objective="single")
        for name, options in variants.items():
            run = sweep(subset, loss="mse", **options)
            row = run.table.loc[0]
            rmse = paired_gain(run.by_unit["mse"][0], single.by_unit["mse"][0], np.sqrt)
            score = paired_gain(run.by_unit["score"][0], single.by_unit["score"][0])
            yield {
                "subset": subset,
                "objective": name,
                "RMSE": row.val_rmse,
                "RMSE gain": "{:+.2f} ({:+.2f} to {:+.2f})".format(*rmse),
                "score gain, %": percent(score, single.table.val_score[0]),
                "late": f"{row.val_late:.0%}",
                "macro F1": row.get("val_health_f1", np.nan),
                "final RUL weight": float(run.stages["train"].trace.weight[0, -1, 0]),
            }


if __name__ == "__main__":
    main(losses=losses, objectives=objectives)
