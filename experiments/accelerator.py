"""Check an accelerator against the CPU, and time it: ``python -m experiments.accelerator``.

It runs from a source tree, with no network. The parts ``agreement``, ``points`` and ``speed`` use a
simulated fleet, and run unless others are named. ``defaults`` and ``commands`` need C-MAPSS.
"""

import argparse
import functools
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave PyTorch its half

import jax
import numpy as np
import torch

import rul_jax as rj
from experiments import race
from experiments.common import SUBSETS, Table, show, whole_process
from experiments.pytorch import Job, Way

TOLERANCE = 0.03


class Size(NamedTuple):
    work: tuple[str, ...]
    points: int
    """In each of 5 folds."""
    steps: int
    """Of an MLP. A deep model has a quarter of the points and of the steps."""


FULL = Size(tuple(race.WORK), points=256, steps=1000)
SMALL = Size(("mlp, history",), points=4, steps=100)


def validation_figures(size: Size) -> dict[str, list[float]]:
    """Each point's RMSE in a short default sweep of each model."""
    data = rj.data.simulate(24, 0, sensors=6)
    options = {"grid": {"late_scale": [7, 14]}, "folds": 2, "seeds": 1, "epochs": 10}
    runs = {work: rj.run_sweep(data, **race.WORK[work], **options) for work in size.work}
    return {work: run.results.val_rmse.tolist() for work, run in runs.items()}


def on_the_cpu(figures: Callable[[Size], object]) -> subprocess.Popen:
    """Start a process that prints these figures as JSON."""
    command = [sys.executable, "-m", "experiments.accelerator", *sys.argv[1:]]
    command += ["--reference", figures.__name__]
    env = os.environ | {"JAX_PLATFORMS": "cpu"}
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE)


def agreement(size: Size) -> Table:
    """Validation RMSE on a simulated fleet, here and on the CPU."""
    with on_the_cpu(validation_figures) as reference:
        here = validation_figures(size)
        there = json.loads(reference.communicate()[0])
    for work in size.work:
        gap = np.abs(np.divide(here[work], there[work]) - 1).max()
        yield {
            "work": work,
            "RMSE here": here[work][0],
            "on the CPU": there[work][0],
            "largest gap": f"{gap:.2%}",
            "agree": bool(gap < TOLERANCE),
        }


def warm_seconds(size: Size) -> dict[str, float]:
    """A sweep of many points, once it has been compiled."""
    data = rj.data.simulate(100, 100, sensors=14)
    side = size.points // 4
    grid = {"early_scale": f"8:30:{side}", "late_scale": f"6:25:{side}"}
    for _ in range(2):
        started = time.perf_counter()
        run = rj.run_sweep(data, grid=grid, epochs=size.steps / 20)
        took = time.perf_counter() - started
    return {"points": side**2, "seconds": took, "of which training": run.effort.train_seconds}


def points(size: Size) -> Table:
    """A second sweep of a simulated fleet in one process, here and then on the CPU."""
    here = warm_seconds(size)
    there = json.loads(on_the_cpu(warm_seconds).communicate()[0])
    yield (
        {"device": jax.devices()[0].device_kind}
        | here
        | {"lead": there["seconds"] / here["seconds"]}
    )
    yield {"device": "CPU"} | there


def attempt(way: Way, job: Job) -> tuple[float, float]:
    """One of PyTorch's ways; NaN if it fails here."""
    try:
        return race.alone(way, job)
    except RuntimeError as error:
        print(f"PyTorch failed for {job.model} by {way}: {str(error)[:200]}", file=sys.stderr)
        return math.nan, math.nan
    finally:
        torch.cuda.empty_cache()


def peers(job: Job, members: int) -> dict[str, race.Peer]:
    """As many members at once as we train, wherever PyTorch can do that."""
    widest = Way(members if race.can_vmap(job) else 1)
    ways = {"vmap" if race.can_vmap(job) else "loop": widest}
    if race.DEVICE == "cuda":
        ways["CUDA graph"] = widest._replace(graphed=True)
        if race.can_vmap(job):  # torch.compile does not enter the recurrent layers either
            ways["compiled CUDA graph"] = widest._replace(graphed=True, compiled=True)
    return {name: functools.partial(attempt, way) for name, way in ways.items()}


def speed(size: Size) -> Table:
    """Microseconds per member-step on a simulated fleet, less compilation."""
    data = rj.data.simulate(100, 0, sensors=14)
    for work in size.work:
        options = race.WORK[work]
        share = 1 if options["model"] == "mlp" else 4
        steps, points = size.steps // share, size.points // share
        prepared = race.Race.prepare(data, steps, points, **options)
        found = prepared.run(peers(prepared.job, 5 * points), rounds=1)
        yield {"work": work, "members": 5 * points} | found


class Swept(NamedTuple):
    """What one ``rul-jax sweep`` took and found."""

    seconds: float
    run: rj.Run
    results: bytes
    """The content of ``results.csv``."""


def sweep(flags: str, cache: str | None = None, **env: str) -> Swept:
    """A sweep as a whole process. With no ``cache``, it compiles everything."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "run"
        command = sys.executable, "-m", "rul_jax", "sweep", *flags.split(), "--out", out
        took, _ = whole_process(*command, JAX_COMPILATION_CACHE_DIR=cache or scratch, **env)
        return Swept(took, rj.load_run(out), (out / "results.csv").read_bytes())


def defaults(size: Size) -> Table:
    """The best out-of-fold RMSE / score of the default sweep, twice here and once on the CPU."""

    def best(run: rj.Run) -> str:
        return f"{run.results.val_rmse.min():.3f} / {run.results.val_score.min():.3f}"

    def compare(subset: str) -> dict[str, object]:
        here, again, there = sweep(subset), sweep(subset), sweep(subset, JAX_PLATFORMS="cpu")
        gap = np.abs(here.run.results.val_rmse / there.run.results.val_rmse - 1).max()
        return {
            "subset": subset,
            "here": best(here.run),
            "on the CPU": best(there.run),
            "largest gap in RMSE": f"{gap:.2%}",
            "agree": bool(gap < TOLERANCE),
            "repeats exactly": here.results == again.results,
        }

    with ThreadPoolExecutor() as pool:
        yield from pool.map(compare, SUBSETS)


def commands(size: Size) -> Table:
    """Seconds for a sweep of FD003 as a whole process: first, and with compilations cached."""
    sweeps = {
        "default": "FD003",
        "--method train": "FD003 --method train",
        "4,096 points": "FD003 --grid early_scale=8:30:64 --grid late_scale=6:25:64",
    }
    for name, flags in sweeps.items():
        with tempfile.TemporaryDirectory() as cache:
            first, again = sweep(flags, cache), sweep(flags, cache)
        training = again.run.effort.train_seconds
        yield {
            "sweep": name,
            "members": again.run.effort.members,
            "first": first.seconds,
            "again": again.seconds,
            "compilation": first.seconds - again.seconds,
            "training": training,
            "the rest": again.seconds - training,
        }


PARTS = {part.__name__: part for part in (agreement, points, speed, defaults, commands)}
REFERENCES = {figures.__name__: figures for figures in (validation_figures, warm_seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--work", action="append", choices=race.WORK, help="default: every model")
    parser.add_argument("--small", action="store_true", help="one model, and few members")
    parser.add_argument("--reference", choices=REFERENCES, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if unknown := set(flags.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    size = SMALL if flags.small else FULL
    size = size._replace(work=tuple(flags.work or size.work))
    if flags.reference:
        print(json.dumps(REFERENCES[flags.reference](size)))
        return
    if jax.default_backend() == "cpu" and not flags.small:
        parser.error("JAX finds no accelerator; --small tries this script on the CPU")
    torch.set_float32_matmul_precision("high")  # TF32, which is JAX's default on a GPU

    device = jax.devices()[0].device_kind
    print(f"JAX {jax.__version__} on {device}; PyTorch {torch.__version__} on {race.DEVICE}\n")
    started, agreed = time.monotonic(), True
    for name in flags.parts or ("agreement", "points", "speed"):
        shown, checked = itertools.tee(PARTS[name](size))
        show(name, str(PARTS[name].__doc__), shown)
        agreed &= all(row.get("agree", True) for row in checked)
    print(f"That took {time.monotonic() - started:.0f} s.")
    if not agreed:
        sys.exit(f"The device's results differ from the CPU's by over {TOLERANCE:.0%}.")


if __name__ == "__main__":
    main()
