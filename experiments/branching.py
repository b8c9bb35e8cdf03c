"""What branching gains and costs: ``python -m experiments.branching [PART...]``."""

import dataclasses
import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import rul_jax as rj
from experiments.common import SUBSETS, Table, main, whole_process

RELEASE = "a02cb7b"
"""The commit of version 0.1.0, which trained every point from scratch with one seed."""


@functools.cache
def default_run(subset: str, method: str) -> rj.Run:
    return rj.run_sweep(dataclasses.replace(rj.data.load(subset), test=None), method=method)


def volume(run: rj.Run, method: str, train: rj.Run) -> str:
    """A method's hypervolume as a share of train's, both up to the reference point of train."""
    points = run.candidates.loc[run.candidates.method == method, train.scoring.columns].to_numpy()
    return f"{rj.analysis.hypervolume(points, train.reference) / train.hypervolumes['train']:.1%}"


def compared(branch: rj.Run, train: rj.Run) -> dict[str, Any]:
    columns = train.scoring.columns
    ranks = branch.results[columns].rank().corrwith(train.results[columns].rank())
    return {
        "train s": train.effort.train_seconds,
        "branch s": branch.effort.train_seconds,
        "ratio": train.effort.train_seconds / branch.effort.train_seconds,
        "hypervolume": volume(branch, "branch", train),
        "RMSE ranks": ranks.val_rmse,
        "score ranks": ranks.val_score,
    }


def frontiers() -> Table:
    """The default sweep by each method, out of fold. Ranks are Spearman's, over the grid."""
    for subset in SUBSETS:
        default_run.__wrapped__(subset, "branch")  # so that nothing compiles while the next trains
        branch, train, normal = (
            default_run(subset, m) for m in ("branch", "train", "distribution")
        )
        others = {"shift": volume(branch, "shift", train)}
        others["distribution"] = volume(normal, "distribution", train)
        yield {"data": subset} | compared(branch, train) | others


def deep() -> Table:
    """The same for models of windows on FD001, with 9 points and 3 folds."""
    grid = {"early_scale": [8, 13, 22], "late_scale": [7, 10, 19]}
    data = dataclasses.replace(rj.data.load("FD001"), test=None)
    for model, seeds in {"mlp": 3, "cnn": 3, "lstm": 1}.items():
        options = {"model": model, "features": "window", "grid": grid, "folds": 3, "seeds": seeds}
        sweep = functools.partial(rj.run_sweep, data, **options)
        yield {"model": model, "seeds": seeds} | compared(
            sweep(method="branch"), sweep(method="train")
        )


def blend() -> Table:
    """What adding the default grid of ``blend`` to that of ``nasa`` does, out of fold."""
    for subset in SUBSETS:
        data = dataclasses.replace(rj.data.load(subset), test=None)
        both, nasa = rj.run_sweep(data, loss=["nasa", "blend"]), default_run(subset, "branch")
        yield {
            "data": subset,
            "hypervolume": f"{both.hypervolumes['branch'] / nasa.hypervolumes['branch']:.1%}",
            "least score": f"{both.results.val_score.min() / nasa.results.val_score.min():.1%}",
        }


def pytorch() -> Table:
    """Training seconds of the default FD001 sweep, against PyTorch's best way from scratch."""
    from experiments import pytorch, race

    data = rj.data.load("FD001")
    design = rj.design_sweep(rj.Settings(), data)
    sweep = design.sweep(data)
    folds = [race.job_of(sweep, design.settings, design.points, fold) for fold in range(5)]
    way, cores = pytorch.Way(32, compiled=True), len(rj.sweep.workers())
    jobs = folds * design.settings.seeds * (len(design.points) // way.members)
    took = [seconds for seconds, _ in race.processes().map(pytorch.train, jobs, [way] * len(jobs))]
    rj.run_sweep(data)  # so that nothing compiles while the next trains
    ours, theirs = rj.run_sweep(data).effort.train_seconds, sum(took) / cores
    yield {"branch s": ours, "compiled vmap in processes, s": theirs, "ratio": theirs / ours}


def process() -> Table:
    """Seconds for ``sweep FD003`` as a whole process, by version 0.1.0 and by this tree."""
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.check_output(["git", "archive", RELEASE, "rul_jax"])
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        trees = {"0.1.0, one seed": old, "now, three seeds": "."}
        with tempfile.TemporaryDirectory() as cache:
            rounds = [[timed_sweep(tree, cache) for tree in trees.values()] for _ in range(4)]
    cold, warm = np.array(rounds[0]), np.median(rounds[1:], axis=0)
    for i, name in enumerate(trees):
        yield {
            "version": name,
            "cold cache": cold[i, 0],
            "warm cache": warm[i, 0],
            "of which not training": warm[i, 1],
            "ratio, warm": warm[0, 0] / warm[i, 0],
        }


def timed_sweep(tree: str, cache: str) -> tuple[float, float]:
    """Seconds in all, and those that were not training."""
    with tempfile.TemporaryDirectory() as out:
        command = sys.executable, "-m", "rul_jax", "sweep", "FD003", "--out", out
        took, _ = whole_process(*command, cwd=tree, JAX_COMPILATION_CACHE_DIR=cache)
        return took, took - json.loads((Path(out) / "run.json").read_bytes())["train_seconds"]


if __name__ == "__main__":
    main(frontiers=frontiers, deep=deep, blend=blend, pytorch=pytorch, process=process)
