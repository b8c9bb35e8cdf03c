"""Speed beside the peers, in one run: ``python -m experiments.speed [PART...]``."""

import contextlib
import functools
import io
import multiprocessing
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from rul_jax.data.features import fit_scaler
from rul_jax.sweep.grid import as_constants, grid_points, training_defaults
from torch.utils.flop_counter import FlopCounterMode

import rul_jax as rj
from experiments import pytorch
from experiments.common import main, seconds, whole_process
from rul_jax.study import setup
from rul_jax.sweep import Problem, train_members
from rul_jax.sweep.plan import workers
from rul_jax.sweep.problem import make_rows

Table = Iterator[dict[str, Any]]

WORK = {
    "mlp, history": {"model": "mlp"},
    "mlp, window": {"model": "mlp", "features": "window"},
    **{model: {"model": model} for model in ("cnn", "lstm", "gru", "attention")},
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
load = functools.cache(rj.data.load)


class InMemory(Problem):
    """Keeps each fold's features, so that neither side's time includes making them."""

    rows = functools.cache(Problem.rows)


def prepare(subset: str, steps: int | None, **options: Any) -> tuple:
    """Our settings and problem, and each fold's job for PyTorch."""
    settings = setup.resolve(rj.Settings(**options), data := load(subset))
    problem = InMemory.prepare(data, settings.features, 125, settings.folds, 0)
    recipe = setup.make_recipe(settings, steps or setup.count_steps(settings, data))
    rates = [training_defaults(settings)[name] for name in ("learning_rate", "weight_decay")]
    shape = settings.model, settings.hidden, recipe.window, recipe.batch, recipe.steps, *rates
    jobs = []
    for fold in range(settings.folds):
        rows, cuts = problem.rows(fold), problem.cuts[problem.held_out == fold].ravel()
        arrays = (
            np.asarray(rows.features),
            *map(np.asarray, (rows.first, rows.rul, rows.pool[: rows.size])),
            cuts,
        )
        jobs.append(pytorch.Job(*shape, *arrays))
    return settings, recipe, problem, jobs


@functools.cache
def peak_rate() -> float:
    """FLOP/s of large float32 matrix products, with every worker busy."""
    x, product, count = jax.numpy.ones((1024, 1024)), jax.jit(lambda x: x @ x), 8 * len(workers())
    with ThreadPoolExecutor(len(workers())) as pool:
        (took,) = seconds(
            lambda: [*pool.map(lambda _: product(x).block_until_ready(), range(count))]
        )
    return count * 2 * 1024**3 / took


def flops(job: pytorch.Job) -> int:
    """Matrix work in one member's step, as PyTorch counts it for the stock layers."""
    x = torch.ones(job.batch, job.window or 1, job.features.shape[1])
    # The counter cannot see inside oneDNN's fused LSTM.
    with (
        torch.backends.mkldnn.flags(False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        pytorch.network(job)(x).sum().backward()
    return counter.get_total_flops()


def race(
    pool: ProcessPoolExecutor, subset: str, repeats: int, effort: int, **options: Any
) -> dict[str, Any]:
    """Microseconds per member-step on each side, taking turns."""
    small, cores = options["model"] == "mlp", len(workers())
    steps = int(effort * (5 if small else 1) * 256 // np.clip(options.get("batch", 256), 128, 512))
    settings, recipe, problem, (job, *_) = prepare(subset, steps, **options)
    points = grid_points(settings).query("early_scale == 13 and late_scale == 10")
    count = 820 if DEVICE == "cuda" else 16 * cores if small else cores
    constants = as_constants(points.iloc[[0] * count], ["mse", "nasa"])
    width, errors = 1024 if DEVICE == "cuda" else 32 if small else 2, {}

    def ours() -> float:
        members, took = train_members(recipe, constants, problem)
        predictions = members.answers[0][0, 0, 0, : len(job.cuts), 0].clip(0, 125)
        errors["RMSE"] = float(rj.metrics.rmse(predictions, job.rul[job.cuts].clip(max=125)))
        return took / members.fitted.frozen.size

    def theirs(members: int, processes: bool) -> float:
        work = functools.partial(pytorch.train, job, device=DEVICE)
        found = [*pool.map(work, [members] * cores)] if processes else [work(members)]
        errors["PyTorch RMSE"] = found[0][1]
        return max(took for took, _ in found) / members / len(found)

    ways = {"rul_jax": ours, "loop": lambda: theirs(1, False), "processes": lambda: theirs(1, True)}
    if options["model"] not in ("lstm", "gru"):  # PyTorch has no vmap rule for these
        ways["vmap"] = lambda: theirs(width, False)
    if small:
        ways["vmap in processes"] = lambda: theirs(width, True)
    rounds = [[way() / steps * 1e6 for way in ways.values()] for _ in range(repeats)]
    found = dict(zip(ways, np.median(rounds, axis=0), strict=True))
    if not 0.75 < errors["RMSE"] / errors["PyTorch RMSE"] < 1.33:
        raise RuntimeError(f"the two sides did not learn alike: {subset} {options} {errors}")
    best = min(found.get(way, np.inf) for way in ("loop", "processes", "vmap"))
    share = flops(job) / (found["rul_jax"] * 1e-6) / peak_rate()
    return found | {"ratio": best / found["rul_jax"], "of peak": f"{share:.0%}"} | errors


def process_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(
        len(workers()), multiprocessing.get_context("spawn"), pytorch.one_thread
    )


def training() -> Table:
    """Microseconds per member-step on FD001. Ratio: PyTorch's best of loop, processes and vmap."""
    with process_pool() as pool:
        for name, options in WORK.items():
            yield {"work": name} | race(pool, "FD001", 3, 300, **options)
    print(
        f"Matrix products peak at {peak_rate() / 1e9:.0f} GFLOP/s on {workers()[0].device_kind}.\n"
    )


def shapes() -> Table:
    """The same ratio on other shapes."""
    with process_pool() as pool:
        for name, options in WORK.items():
            double = [2 * width for width in rj.models.NETWORKS[options["model"]].hidden]
            changes = {"FD004": {}, "window 50": {"window": 50}, "double width": {"hidden": double}}
            changes |= {f"batch {size}": {"batch": size} for size in (64, 1024)}
            yield {"work": name} | {
                label: race(pool, "FD001" if change else label, 1, 200, **options, **change)[
                    "ratio"
                ]
                for label, change in changes.items()
                if (name, label) != ("mlp, history", "window 50")
            }


def losses() -> Table:
    """Microseconds for the mean `nasa` loss and its gradient."""
    ours = jax.jit(jax.value_and_grad(lambda p, t: rj.losses.nasa(p, t).mean()))
    scales = torch.tensor([13.0, 10.0], device=DEVICE).unbind()

    def eager(p: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        return pytorch.nasa(p, t, *scales).mean()

    def backward(loss: Any, p: torch.Tensor, t: torch.Tensor) -> float:
        return torch.autograd.grad(loss(p, t), p)[0][0].item()

    for size in (256, 10_000, 1_000_000, 10_000_000):
        p, t = np.random.default_rng(0).uniform(0, 125, (2, size)).astype(np.float32)
        tensors = torch.tensor(p, device=DEVICE, requires_grad=True), torch.tensor(t, device=DEVICE)
        arrays = jax.device_put((p, t))
        np.testing.assert_allclose(ours(*arrays)[1][0], backward(eager, *tensors), rtol=1e-4)
        peers = (
            functools.partial(backward, f, *tensors)
            for f in (eager, torch.compile(eager, dynamic=False))
        )
        found = seconds(
            lambda a=arrays: ours(*a)[1].block_until_ready(),
            *peers,
            calls=1 + 10**6 // (size + 2000),
        )
        times = dict(
            zip(("rul_jax", "eager", "torch.compile"), np.multiply(found, 1e6), strict=True)
        )
        yield {"samples": size, **times, "ratio": min(found[1:]) / found[0]}


def loading() -> Table:
    """Seconds from FD004's text to every scaled 30-row training window, in memory."""

    def ours() -> None:
        fleet = rj.data.load("FD004").train
        everything = np.arange(len(fleet.age))
        rows = make_rows(
            fleet, fit_scaler(fleet, ~fleet.censored, "window"), "window", 125, everything
        )
        gather(rows, everything, 30).block_until_ready()

    def theirs() -> None:
        shutil.rmtree(folder := Path(root) / "CMAPSS", ignore_errors=True)
        shutil.copytree(os.environ["RUL_JAX_DATA"], folder, copy_function=os.symlink)
        folder.chmod(0o700)
        with contextlib.redirect_stderr(io.StringIO()):
            reader = CmapssReader(4, window_size=30, operation_condition_aware_scaling=True)
            reader.prepare_data()
            for split in ("dev", "val", "test"):
                reader.load_split(split)

    gather = jax.jit(rj.training.Rows.inputs, static_argnums=2)
    with tempfile.TemporaryDirectory() as root:
        os.environ["RUL_DATASETS_DATA_ROOT"] = root  # read on import
        from rul_datasets import CmapssReader

        found = seconds(ours, theirs, repeats=3)
    yield {"rul_jax": found[0], "rul-datasets": found[1], "ratio": found[1] / found[0]}


def process() -> Table:
    """The default FD001 sweep as a whole process. PyTorch is handed its features ready-made."""
    settings, _, _, jobs = prepare("FD001", None)
    with tempfile.TemporaryDirectory() as scratch:
        command = sys.executable, "-m", "rul_jax", "sweep", "FD001", "--out", f"{scratch}/run"
        ours, peak = whole_process(*command, JAX_COMPILATION_CACHE_DIR=f"{scratch}/cold")
        (path := Path(scratch) / "jobs").write_bytes(
            pickle.dumps((jobs, len(grid_points(settings))))
        )
        theirs, _ = whole_process(sys.executable, "-m", "experiments.pytorch", path)
    yield {"rul_jax s": ours, "peak GB": peak, "plain loop s": theirs, "ratio": theirs / ours}


if __name__ == "__main__":
    main(training=training, shapes=shapes, losses=losses, loading=loading, process=process)
