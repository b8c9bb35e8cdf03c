"""Equal work beside the peers, in one run: ``python -m experiments.speed [PART...]``."""

import contextlib
import functools
import io
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

import rul_jax as rj
from experiments import pytorch
from experiments.common import Table, main, seconds
from experiments.race import DEVICE, WORK, Race, peak_rate, ways_on_cpu

load = functools.cache(rj.data.load)


def race_of(work: str, subset: str = "FD001", **changes: Any) -> Race:
    """Steps and members enough for a second or so on each side."""
    options = WORK[work] | changes
    is_small = options["model"] == "mlp"
    steps = (1000 if is_small else 200) * 256 // np.clip(options.get("batch", 256), 128, 512)
    return Race.prepare(load(subset), int(steps), 32 if is_small else 2, **options)


@functools.cache
def at_default_shape(work: str) -> dict[str, Any]:
    race = race_of(work)
    return race.run(ways_on_cpu(race.job), rounds=2)


def training() -> Table:
    """Microseconds per member-step on FD001. The ratio is against PyTorch's best way."""
    for work in WORK:
        yield {"work": work} | at_default_shape(work)
    print(f"Matrix products peak at {peak_rate() / 1e9:.0f} GFLOP/s.\n")


def quick() -> Table:
    """The same against just the way that is usually PyTorch's best, in a fraction of the time."""
    usual = {"mlp": "compiled vmap, processes", "attention": "compile, processes"}
    for work in WORK:
        race = race_of(work)
        way = usual.get(race.job.model, "loop, processes")
        found = race.run({way: ways_on_cpu(race.job)[way]}, rounds=1)
        yield {"work": work, "PyTorch": found.pop(way)} | found
    print(f"Matrix products peak at {peak_rate() / 1e9:.0f} GFLOP/s.\n")


def shapes() -> Table:
    """The ratio, and our share of the peak, on other shapes; against each work's best way."""
    for work, options in WORK.items():
        if not isinstance(options["model"], str):
            continue
        double = [2 * width for width in rj.models.NETWORKS[options["model"]].hidden]
        changes = {"FD004": {"subset": "FD004"}, "double width": {"hidden": double}}
        changes |= {f"batch {size}": {"batch": size} for size in (64, 1024)}
        if work != "mlp, history":
            changes["window 50"] = {"window": 50}
        row, best = {"work": work}, at_default_shape(work)["best"]
        for label, change in changes.items():
            race = race_of(work, **change)
            found = race.run({best: ways_on_cpu(race.job)[best]}, rounds=1)
            row[label] = f"{found['ratio']:.2f} ({found['of peak']})"
        yield row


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
        rj.data.windows("FD004", scale="conditions")

    def theirs() -> None:
        shutil.rmtree(folder := Path(root) / "CMAPSS", ignore_errors=True)
        shutil.copytree(os.environ["RUL_JAX_DATA"], folder, copy_function=os.symlink)
        folder.chmod(0o700)
        with contextlib.redirect_stderr(io.StringIO()):
            reader = CmapssReader(4, window_size=30, operation_condition_aware_scaling=True)
            reader.prepare_data()
            for split in ("dev", "val", "test"):
                reader.load_split(split)

    with tempfile.TemporaryDirectory() as root:
        os.environ["RUL_DATASETS_DATA_ROOT"] = root  # read on import
        from rul_datasets import CmapssReader

        found = seconds(ours, theirs, repeats=3)
    yield {"rul_jax": found[0], "rul-datasets": found[1], "ratio": found[1] / found[0]}


if __name__ == "__main__":
    main(training=training, quick=quick, shapes=shapes, losses=losses, loading=loading)
