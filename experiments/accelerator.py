"""Check an accelerator against the CPU, and time it: ``python -m experiments.accelerator``.

It runs from a source tree, on a simulated fleet, with no network. ``--small`` is a quick trial.
"""

import argparse
import functools
import json
import math
import os
import subprocess
import sys
import time
from typing import NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave PyTorch its half

import jax
import numpy as np
import torch

import rul_jax as rj
from experiments import race
from experiments.common import Table, show
from experiments.pytorch import Job, Way

STARTED = time.monotonic()
DEADLINE = 7 * 60
"""Seconds after which nothing more is begun, so that the whole ends within eight minutes."""
TOLERANCE = 0.03


class Size(NamedTuple):
    work: tuple[str, ...]
    points: int
    """In each of 5 folds."""
    steps: int
    """Of an MLP; a deep model takes a fifth as many."""


FULL = Size(tuple(race.WORK), points=820, steps=500)
SMALL = Size(("mlp, history",), points=2, steps=100)


def validation_figures(size: Size) -> dict[str, list[float]]:
    """Each point's RMSE in a short default sweep of each model."""
    data = rj.data.simulate(24, 0, sensors=6)
    options = {"grid": {"late_scale": [7, 14]}, "folds": 2, "seeds": 1, "epochs": 10}
    runs = {work: rj.run_sweep(data, **race.WORK[work], **options) for work in size.work}
    return {work: run.results.val_rmse.tolist() for work, run in runs.items()}


def agreement(size: Size, flags: list[str]) -> Table:
    command = [sys.executable, "-m", "experiments.accelerator", "--reference", *flags]
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    with subprocess.Popen(command, env=on_cpu, stdout=subprocess.PIPE) as reference:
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


def attempt(way: Way, job: Job) -> tuple[float, float]:
    """One of PyTorch's ways; NaN if it fails here, or if there is no time left to compile it."""
    if way.compiled and time.monotonic() - STARTED > DEADLINE / 2:
        return math.nan, math.nan
    try:
        return race.alone(way, job)
    except RuntimeError as error:
        print(f"PyTorch failed for {job.model} by {way}: {str(error)[:200]}", file=sys.stderr)
        return math.nan, math.nan
    finally:
        torch.cuda.empty_cache()


def peers(job: Job, members: int) -> dict[str, race.Peer]:
    ways = {"loop": Way()}
    if race.can_vmap(job):
        ways["vmap"] = Way(min(members, 4096 if job.model == "mlp" else 256))
    if race.DEVICE == "cuda":
        widest = ways.get("vmap", Way())
        ways["CUDA graph"] = widest._replace(graphed=True)
        ways["compiled CUDA graph"] = widest._replace(graphed=True, compiled=True)
    return {name: functools.partial(attempt, way) for name, way in ways.items()}


def speed(size: Size) -> Table:
    data = rj.data.simulate(100, 0, sensors=14)
    for work in size.work:
        if time.monotonic() - STARTED > DEADLINE:
            yield {"work": work, "best": "not run: out of time"}
            continue
        options = race.WORK[work]
        steps = size.steps if options["model"] == "mlp" else size.steps // 5
        prepared = race.Race.prepare(data, steps, size.points, **options)
        yield {"work": work} | prepared.run(peers(prepared.job, 5 * size.points), rounds=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="one model, and few members")
    parser.add_argument("--reference", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    size = SMALL if flags.small else FULL
    if flags.reference:
        print(json.dumps(validation_figures(size)))
        return
    if jax.default_backend() == "cpu" and not flags.small:
        parser.error("JAX finds no accelerator; --small tries this script on the CPU")
    torch.set_float32_matmul_precision("high")  # TF32, which is JAX's default on a GPU

    print(
        f"JAX {jax.__version__} on {jax.devices()}; PyTorch {torch.__version__} on {race.DEVICE}\n"
    )
    checked = list(agreement(size, sys.argv[1:]))
    show("agreement", "Validation RMSE on a simulated fleet, here and on the CPU.", checked)
    caption = f"Microseconds per member-step, for {5 * size.points} members on a simulated fleet."
    show("speed", caption, speed(size))
    print(f"That took {time.monotonic() - STARTED:.0f} s.")
    if not all(row["agree"] for row in checked):
        sys.exit(f"The device's results differ from the CPU's by over {TOLERANCE:.0%}.")


if __name__ == "__main__":
    main()
