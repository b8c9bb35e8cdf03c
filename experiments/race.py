"""The same training steps in rul_jax and in each of PyTorch's ways, taking turns."""

import dataclasses
import functools
import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import rul_jax as rj
from experiments import pytorch
from experiments.common import seconds
from experiments.models import StockConv
from experiments.pytorch import Job, Way
from rul_jax.sweep import Sweep, as_constants, train_members, workers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


WORK: dict[str, dict[str, Any]] = {
    "mlp, history": {"model": "mlp"},
    "mlp, window": {"model": "mlp", "features": "window"},
    **{model: {"model": model} for model in ("cnn", "lstm", "gru", "attention")},
    "stock Conv": {"model": StockConv(), "features": "window"},
}

Peer = Callable[[Job], tuple[float, float]]
"""Gives seconds per member, and a validation RMSE."""


@functools.cache
def processes() -> ProcessPoolExecutor:
    """A PyTorch process for each core."""
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(len(workers()), spawn, pytorch.one_thread)


def alone(way: Way, job: Job) -> tuple[float, float]:
    took, rmse = pytorch.train(job, way, DEVICE)
    return took / way.members, rmse


def in_processes(way: Way, job: Job) -> tuple[float, float]:
    cores = len(workers())
    took, rmse = zip(*processes().map(pytorch.train, [job] * cores, [way] * cores), strict=True)
    return float(np.mean(took)) / way.members / cores, rmse[0]


def can_vmap(job: Job) -> bool:
    """PyTorch has no vmap rule for its recurrent layers."""
    return job.model not in ("lstm", "gru")


def ways_on_cpu(job: Job) -> dict[str, Peer]:
    """A loop, ``torch.vmap`` and ``torch.compile``, each alone and in a process per core."""
    ways = {"loop": Way(), "compile": Way(compiled=True)}
    if job.model == "mlp":
        ways |= {"vmap": Way(32), "compiled vmap": Way(32, compiled=True)}
    elif can_vmap(job):
        ways["vmap"] = Way(2)
    peers: dict[str, Peer] = {}
    for name, way in ways.items():
        peers[name] = functools.partial(alone, way)
        peers[f"{name}, processes"] = functools.partial(in_processes, way)
    return peers


def job_of(sweep: Sweep, settings: rj.Settings, points: Any, fold: int) -> Job:
    """One fold of a sweep, for PyTorch. A user's model here is always `StockConv`."""
    rows, folds, recipe = sweep.problem.rows(fold), sweep.problem.folds, sweep.recipe
    shipped = isinstance(settings.model, str)
    return Job(
        model=settings.model if shipped else "cnn",
        hidden=tuple(settings.hidden or (32, 32, 32)),
        window=recipe.window,
        batch=recipe.batch,
        steps=recipe.steps,
        learning_rate=float(points.learning_rate.iloc[0]),
        weight_decay=float(points.weight_decay.iloc[0]),
        features=rows.features,
        first=rows.first,
        rul=rows.rul,
        pool=rows.pool[: rows.size],
        cuts=folds.cuts[folds.held_out == fold].ravel(),
    )


class Race(NamedTuple):
    """One piece of work, ready for both sides."""

    sweep: Sweep
    constants: Any
    job: Job

    @classmethod
    def prepare(cls, data: rj.data.Dataset, steps: int, points: int, **options: Any) -> "Race":
        """So many copies of the default ``nasa`` point in each fold, trained from scratch."""
        design = rj.design_sweep(rj.Settings(grid={"late_scale": [10]}, **options), data)
        recipe = dataclasses.replace(design.recipe, steps=steps)
        sweep = Sweep(design.problem(dataclasses.replace(data, test=None)), recipe)
        for fold in range(sweep.problem.folds.count):
            sweep.problem.rows(fold)  # neither side's time includes making features
        constants = as_constants(recipe, design.points.iloc[[1] * points])
        return cls(sweep, constants, job_of(sweep, design.settings, design.points, 0))

    def ours(self, job: Job) -> tuple[float, float]:
        members, took = train_members(self.sweep.recipe, self.constants, self.sweep.problem)
        outputs = members.predictions[0][0, 0, 0, : len(job.cuts), 0].clip(0, 125)
        rmse = rj.metrics.rmse(outputs, job.rul[job.cuts].clip(max=125))
        return took / members.fitted.stalled.size, float(rmse)

    def run(self, peers: dict[str, Peer], rounds: int) -> dict[str, Any]:
        """Microseconds per member-step, as each way's best round; and how they compare."""
        ways = {"rul_jax": self.ours} | peers
        found = np.array([[way(self.job) for way in ways.values()] for _ in range(rounds)])
        micros = dict(zip(ways, found[..., 0].min(0) / self.job.steps * 1e6, strict=True))
        rmse = dict(zip(ways, found[0, :, 1], strict=True))
        best = min(peers, key=lambda name: np.nan_to_num(micros[name], nan=math.inf))
        if not 0.75 < rmse["rul_jax"] / rmse[best] < 1.33:
            raise RuntimeError(f"the two sides did not learn alike: {rmse}")
        share = flops(self.job) / (micros["rul_jax"] * 1e-6) / peak_rate()
        return micros | {
            "best": best,
            "ratio": micros[best] / micros["rul_jax"],
            "of peak": f"{share:.0%}",
            "RMSE": rmse["rul_jax"],
            "PyTorch RMSE": rmse[best],
        }


@functools.cache
def peak_rate() -> float:
    """FLOP/s of large float32 matrix products, with every worker busy."""
    side = 1024 if jax.default_backend() == "cpu" else 8192
    matrices = [jax.numpy.ones((side, side), device=device) for device in workers()] * 8
    product = jax.jit(lambda x: x @ x)
    with ThreadPoolExecutor(len(workers())) as pool:
        (took,) = seconds(lambda: [*pool.map(lambda x: product(x).block_until_ready(), matrices)])
    return len(matrices) * 2 * side**3 / took


def flops(job: Job) -> int:
    """Matrix work in one member's step, as PyTorch counts it for the stock layers."""
    x = torch.ones(job.batch, job.window or 1, job.features.shape[1])
    # The counter cannot see inside the fused LSTM and attention.
    with (
        torch.backends.mkldnn.flags(False, allow_tf32=None),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        pytorch.network(job)(x).sum().backward()
    return counter.get_total_flops()
