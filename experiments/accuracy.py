"""Accuracy on C-MAPSS: ``python -m experiments.accuracy [PART...]``."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import rul_jax as rj
from experiments.common import SUBSETS, Table, main
from rul_jax.report.tables import number
from rul_jax.sweep import Problem

SEEDS = range(5)
load = functools.cache(rj.data.load)


@functools.cache
def default_run(subset: str, seed: int) -> rj.Run:
    return rj.run_sweep(load(subset), seed=seed)


def picked(run: rj.Run, part: str = "test", suffix: str = "") -> tuple[float, float]:
    """RMSE of the ``rmse`` pick and score of the ``score`` pick."""
    return tuple(run.table.loc[run.picks[x], f"{part}_{x}{suffix}"] for x in ("rmse", "score"))


def cell(pairs: list) -> str:
    """Mean and standard deviation over seeds, of RMSE and then of the score."""
    spread = np.std(pairs, axis=0, ddof=1) if len(pairs) > 1 else [None] * 2
    parts = zip(np.mean(pairs, axis=0), spread, strict=True)
    return " / ".join(
        number(m) + ("" if s is None else f" ± {s:.{2 if m < 100 else 0}f}") for m, s in parts
    )


def boosted(subset: str, seed: int) -> tuple[float, float]:
    """Scikit-learn's gradient boosting at its defaults, on the same features and folds."""
    data, predictions = load(subset), []
    problem = Problem.prepare(data, "history", 125, 5, seed)
    for fold in range(5):
        rows = problem.rows(fold)
        x, pool = np.asarray(rows.features), rows.pool[: rows.size]
        model = HistGradientBoostingRegressor(early_stopping=False).fit(
            x[pool], rows.rul[pool].clip(max=125)
        )
        predictions.append(model.predict(x[data.train.size + data.test.last]).clip(0, 125))
    pair = np.mean(predictions, axis=0), data.test.left.clip(max=125)
    return float(rj.metrics.rmse(*pair)), float(rj.metrics.nasa_score(*pair))


def defaults() -> Table:
    """RMSE of the rmse pick / score of the score pick: mean and deviation over five runs."""
    figures = {
        "test, capped, summed score": lambda *key: picked(default_run(*key)),
        "test, uncapped, summed score": lambda *key: picked(default_run(*key), suffix="_uncapped"),
        "out of fold, capped, mean score": lambda *key: picked(default_run(*key), "val"),
        "gradient boosting: test, capped": boosted,
    }
    for name, figure in figures.items():
        yield {"": name} | {
            subset: cell([figure(subset, seed) for seed in SEEDS]) for subset in SUBSETS
        }


def bounds() -> Table:
    """The score pick's 90% lower bound on test engines, against uncapped labels."""
    fleets = {}
    for subset in SUBSETS:
        test = load(subset).test
        fleet = rj.predict(default_run(subset, 0), test).set_index("unit").loc[test.units]
        fleets[subset] = fleet.assign(true=test.left)
    for name, fleet in (fleets | {"all": pd.concat(fleets)}).items():
        yield {
            "subset": name,
            "engines": len(fleet),
            "holds": f"{np.mean(fleet.lower_bound <= fleet.true):.1%}",
            "mean gap": float(np.mean(fleet.prediction - fleet.lower_bound)),
            "flagged, so bound 0": fleet.out_of_range.sum(),
        }


def windows() -> Table:
    """Models that see only 30 rows, at MSE and nasa 13/10: test, capped, summed, one seed."""
    for model in rj.models.NETWORKS:
        options = {"model": model, "features": "window", "grid": {"late_scale": [10]}, "seeds": 1}
        yield {"model": model} | {
            s: cell([picked(rj.run_sweep(load(s), **options))]) for s in SUBSETS
        }


def tables() -> Table:
    """Out-of-fold RMSE of MSE models when the training file is an ordinary CSV with other names."""
    for subset in SUBSETS:
        frame = load(subset).train.to_frame().drop(columns=["rul", "censored"])
        frame.columns = ["Engine No", "Flight Cycles", *(f"tag {100 + i}" for i in range(24))]
        with tempfile.TemporaryDirectory() as scratch:
            frame.to_csv(path := Path(scratch) / "fleet.csv", index=False)
            built_in, own, capped = (
                rj.run_sweep(data, loss="mse", cap=cap, validation="end")
                for data, cap in ((subset, None), (path, None), (path, 125))
            )
        base = built_in.table.val_rmse[0]
        yield {
            "subset": subset,
            "built in": base,
            "table's own cap": own.cap,
            "at that cap": f"{own.table.val_rmse[0] / base - 1:+.1%}",
            "at cap 125": f"{capped.table.val_rmse[0] / base - 1:+.1%}",
        }


if __name__ == "__main__":
    main(defaults=defaults, bounds=bounds, windows=windows, tables=tables)
