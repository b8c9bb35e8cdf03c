"""Whether ``branch`` is as good as ``train``: ``python -m experiments.branching [PART...]``.

Both methods get the same folds, initial weights and batches. No test unit is read.
"""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

import rul_jax as rj
from experiments.common import SUBSETS, Table, main
from experiments.fleets import UNCENSORED, path_of
from experiments.models import OneNumber

SEED = 1
"""The trunk's loss and the ridge were chosen with the seed 0, and so on other folds."""


@functools.cache
def load(subset: str) -> rj.data.Dataset:
    return dataclasses.replace(rj.data.load(subset), test=None)


def compared(subset: str, **options: Any) -> dict[str, Any]:
    """Hypervolumes are shares of that of ``train``, up to its reference point."""
    sweep = functools.partial(rj.run_sweep, load(subset), seed=SEED, **options)
    branch, train = sweep(method="branch"), sweep(method="train")
    columns = train.scoring.columns

    def share(method: str) -> str:
        points = branch.table.loc[branch.table.method == method, columns].to_numpy()
        return (
            f"{rj.analysis.hypervolume(points, train.reference) / train.hypervolumes['train']:.1%}"
        )

    def best(run: rj.Run) -> str:
        return " / ".join(f"{value:#.4g}" for value in run.results[columns].min())

    return {"branch": share("branch"), "its shifts": share("shift")} | {
        "best of branch": best(branch),
        "best of train": best(train),
    }


def frontiers() -> Table:
    """The default model on each subset, at nine points and MSE, with ten seeds."""
    grid = {"early_scale": [8, 13, 22], "late_scale": [6, 10, 19]}
    for subset in SUBSETS:
        yield {"data": subset} | compared(subset, grid=grid, seeds=10)


def deep() -> Table:
    """Models of windows on FD001, at four points and MSE, with three seeds and two folds."""
    grid = {"early_scale": [10, 18], "late_scale": [8, 14]}
    for model in rj.models.NETWORKS:
        options = {"model": model, "features": "window", "grid": grid, "folds": 2}
        yield {"model": model} | compared("FD001", **options)


def noise() -> Table:
    """Pinball loss of single models on fresh simulated rows, as a multiple of the least possible.

    One of four inputs sets only the noise, whose deviation is 2 or 25.
    """
    rng, quantiles = np.random.default_rng(SEED), [0.01, 0.1, 0.5, 0.9]
    x = rng.normal(size=(120_000, 4))
    mean, spread = 200 + 25 * np.tanh(x[:, 0]) + 8 * x[:, 1] * x[:, 2], np.where(x[:, 3] > 0, 25, 2)
    y, fresh = rng.normal(mean, spread), slice(20_000, None)
    data = rj.data.from_arrays(x[:20_000], y[:20_000], np.arange(20_000) % 200)
    ways = {"train": {"method": "train"}, "branch": {}, "fine-tuned": {"fine_tune": True}}

    def multiple(run: rj.Run, row: int, quantile: float) -> float:
        best = (mean + spread * norm.ppf(quantile))[fresh]
        singles = [run.model(row, seed=seed)(x[fresh]) for seed in range(run.seeds)]
        least, *ours = (
            rj.losses.pinball(p, y[fresh], quantile=quantile).mean() for p in (best, *singles)
        )
        return float(np.mean(ours) / least)

    for name, model in {"mlp": "mlp", "one number": OneNumber()}.items():
        for way, options in ways.items():
            grid = {"quantile": quantiles}
            run = rj.run_sweep(data, model=model, loss="pinball", grid=grid, folds=0, **options)
            found = {str(q): multiple(run, row, q) for row, q in enumerate(quantiles, start=1)}
            yield {"model": name, "method": way} | found


def fleets() -> Table:
    """The gain in mean score over MSE of ``nasa`` at the scoring scales, in percent; ten seeds."""
    for name in (*UNCENSORED, "drives"):
        methods = ["branch", "train"]
        run = rj.run_sweep(path_of(name), grid=[{}], method=methods, seeds=10, seed=SEED)
        scores = run.results.set_index(["method", "loss"]).val_score
        gains = {x: 100 * (1 - scores[x, "nasa"] / scores[x, "mse"]) for x in methods}
        yield {"fleet": name} | gains | {f"{x}'s score": scores[x, "nasa"] for x in methods}


def derivatives() -> Table:
    """Each derivative as a share of the paired difference over 15% either way, on FD001.

    The derivative is its mean over that step, by Simpson's rule.
    """
    data, shares = load("FD001"), (0.85, 1, 1.15)
    trunks = rj.run_sweep(data, loss="mse", seed=SEED)
    for loss in list(rj.losses.LOSSES)[1:]:
        usual = rj.design_sweep(rj.Settings(loss=loss, grid=[{}]), data).points.iloc[-1]
        for constant in rj.losses.LOSSES[loss].default_grid:
            grid = [{"loss": loss, constant: usual[constant] * share} for share in shares]
            run = rj.extend(trunks, data=data, grid=grid)
            rows = run.results.tail(3)
            tables = pd.concat(rj.sensitivity(run, pick=row).derivatives for row in rows.index)
            slopes = tables[tables.constant == constant].derivative.to_numpy().reshape(3, 2)
            low, _, high = rows[["val_rmse", "val_score"]].to_numpy()
            change = 0.3 * usual[constant] * np.average(slopes, 0, weights=[1, 4, 1])
            rmse, score = change / (high - low)
            yield {"loss": loss, "constant": constant, "rmse": rmse, "score": score}


def blend() -> Table:
    """What adding the default grid of ``blend`` to that of ``nasa`` does, out of fold."""
    for subset in SUBSETS:
        nasa = rj.run_sweep(load(subset))
        both = rj.extend(nasa, data=load(subset), loss="blend")
        yield {
            "data": subset,
            "hypervolume": f"{both.hypervolumes['branch'] / nasa.hypervolumes['branch']:.1%}",
            "least score": f"{both.results.val_score.min() / nasa.results.val_score.min():.1%}",
        }


if __name__ == "__main__":
    main(**{part.__name__: part for part in (frontiers, deep, noise, fleets, derivatives, blend)})
