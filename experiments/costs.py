"""What a sweep costs, side by side in one run: ``python -m experiments.costs [PART...]``."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import rul_jax as rj
from experiments.common import Table, main, whole_process

RELEASE = "c754e8e"
"""The commit of version 0.2.0, which fine-tuned a network for every point."""

LARGE = "--grid early_scale=8:30:64 --grid late_scale=6:25:64"


def timed_sweep(flags: str, cache: str, tree: str = ".") -> tuple[float, float]:
    """Seconds and peak gigabytes of ``rul-jax sweep FD001`` as a whole process."""
    with tempfile.TemporaryDirectory() as out:
        command = sys.executable, "-m", "rul_jax", "sweep", "FD001", *flags.split(), "--out", out
        return whole_process(*command, cwd=tree, JAX_COMPILATION_CACHE_DIR=cache)


def release() -> Table:
    """Sweeps of FD001 as whole processes, by version 0.2.0 and by this tree, taking turns."""
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as caches:
        archive = subprocess.check_output(["git", "archive", RELEASE, "rul_jax"])
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", old], check=True)
        work = {  # the flags, and each round's cache
            "default, cold cache": ("", "abc"),
            "default, warm cache": ("", "aaa"),
            "4,096 points": (LARGE, "a"),
        }
        for name, (flags, rounds) in work.items():
            found = [
                [timed_sweep(flags, f"{caches}/{x}", tree) for tree in (old, ".")] for x in rounds
            ]
            (before, held), (now, peak) = np.median(found, axis=0)
            yield {"sweep": name, "0.2.0, s": before, "now, s": now, "ratio": before / now} | {
                "0.2.0, GB": held,
                "now, GB": peak,
            }


def points() -> Table:
    """Seconds for one point and for 64 as whole processes, at one seed and two folds."""
    models = "cnn", "lstm", "gru", "attention", "experiments.models:StockConv"
    with tempfile.TemporaryDirectory() as cache:
        for model in models:
            flags = f"--model {model} --features window --seeds 1 --folds 2"
            timed_sweep(flags, cache)  # which fills the cache
            one, many = (timed_sweep(flags + x, cache)[0] for x in (" --grid late_scale=10", ""))
            yield {"model": model, "one point": one, "64 points": many, "ratio": many / one}


def extension() -> Table:
    """Seconds in one process, with no compilations on disk; each but the first is a median of 5."""
    script = "from experiments.costs import in_one_process; in_one_process()"
    first, again, more, slopes = map(
        float, subprocess.check_output([sys.executable, "-c", script]).split()
    )
    yield {
        "first sweep": first,
        "the same again": again,
        "extend by 64 points": more,
        "ratio to the first": first / more,
        "sensitivity, with derivatives": slopes,
    }


def in_one_process() -> None:
    """Print the figures of `extension`."""

    def took(call: Callable[[], Any], times: int = 5) -> float:
        ends = [time.perf_counter()]
        for _ in range(times):
            call()
            ends.append(time.perf_counter())
        return float(np.median(np.diff(ends)))

    data, runs = rj.data.load("FD001"), []
    print(took(lambda: runs.append(rj.run_sweep(data)), times=1))
    print(took(lambda: rj.run_sweep(data)))
    print(took(lambda: rj.extend(runs[0], data=data, grid={"late_scale": "6.1:24:8"})))
    print(took(lambda: rj.sensitivity(runs[0])))


def pytorch() -> Table:
    """Training seconds of the default FD001 sweep, against PyTorch's best way; less compilation."""
    from experiments import pytorch, race

    data = rj.data.load("FD001")
    design = rj.design_sweep(rj.Settings(), data)
    sweep, cores = design.sweep(data), len(rj.sweep.workers())
    folds = [race.job_of(sweep, design.settings, design.points, fold) for fold in range(5)]

    def theirs(jobs: list, way: pytorch.Way) -> float:
        found = race.processes().map(pytorch.train, jobs, [way] * len(jobs))
        return sum(seconds for seconds, _ in found) / cores

    def ours(**options: Any) -> float:
        return float(
            np.median([rj.run_sweep(data, **options).effort.train_seconds for _ in range(3)])
        )

    trunks, wide = [job._replace(is_trunk=True) for job in folds], pytorch.Way(32, compiled=True)
    ways = {
        "loop": (trunks * 3, pytorch.Way()),
        "compiled loop": (trunks * 3, pytorch.Way(compiled=True)),
        # Two calls of 8 share their batches, as no two trunks could, and 15 of the 16 are counted.
        "compiled vmap": (trunks[:2], pytorch.Way(8, compiled=True)),
    }
    each = {name: theirs(*way) * (15 / 16 if "vmap" in name else 1) for name, way in ways.items()}
    best = min(each, key=each.__getitem__)
    found = {
        "15 trunks": (ours(loss="mse"), each[best], best),
        "64 points, 15 members each": (ours(), theirs(folds * 3 * 2, wide), "compiled vmap"),
    }
    for work, (here, there, way) in found.items():
        yield {"work": work, "rul_jax": here, "PyTorch": there, "way": way, "ratio": there / here}


if __name__ == "__main__":
    main(release=release, points=points, extension=extension, pytorch=pytorch)
