"""What can be known of a GPU or a TPU without one."""

import os
import subprocess
import sys

import flax.linen as nn
import jax
import numpy as np
import pytest
from conftest import QUICK, QUICK_TO_COMPILE

import rul_jax as rj
from rul_jax.sweep import engine, hosts, work

TINY = {"grid": {"late_scale": [7]}, "epochs": 1, "folds": 2, "seeds": 2, "window": 8}


class StockConv(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(nn.Conv(4, 3)(x).mean(1))


class Lowered(Exception):
    """Ends a sweep once its programs are known."""


@pytest.mark.parametrize(
    "options",
    [
        {"loss": list(rj.losses.LOSSES), "objective": "grace"},
        {"model": "cnn", "hidden": (4, 4), "protocol": {"fine_tune": True}},
        {"model": "lstm", "method": "train"},
        {"model": "gru", "method": "distribution"},
        {"model": "attention", "method": "train", "dropout": 0.1},
        {"model": StockConv()},
    ],
    ids=["branch", "fine-tuned cnn", "lstm", "gru", "attention", "one number"],
)
def test_each_program_lowers_for_cuda_and_tpu(data, monkeypatch, options):
    texts = []

    class Exported(work.Work):
        def __init__(self, task, layout, problem, seed, *_):
            self.task, self.problem, self.seed = task, problem, seed
            folds = jax.tree.map(lambda *x: np.stack(x), *map(self._data_of, layout.like.folds))
            program = work.block_program(task.member, "gpu", is_light=bool(task.data))
            export = jax.export.export(program, platforms=["cuda", "tpu"])
            exported = export(self._arguments(layout.like), folds)
            texts.append(exported.mlir_module())
            self.tree = exported.out_tree
            leading = task.size, problem.folds.count, layout.seeds
            self.leaves = [np.zeros((*leading, *x.shape[4:]), x.dtype) for x in exported.out_avals]

        def run(self, meanwhile=bool):
            meanwhile()
            raise Lowered

    monkeypatch.setattr(engine, "Work", Exported)
    design = rj.design_sweep(rj.Settings(chunk=1000, **TINY | options), data)
    with pytest.raises(Lowered):
        design.methods[0](design.sweep(data), design.points)
    assert len(texts) == (2 if "method" in options else 3)  # the first weights come first
    for text in texts:
        assert "f64" not in text  # which a TPU lacks
        assert "callback" not in text
    has_convolutions = options.get("model") in ("cnn", StockConv())
    assert ("stablehlo.convolution" in texts[1]) == has_convolutions


AS_ACCELERATORS = f"""
import sys, types, jax, numpy as np, rul_jax as rj
from rul_jax.sweep import engine, work

gpu = types.SimpleNamespace(platform="gpu", memory_stats=lambda: {{"bytes_limit": 2**30}})
choose_plan, light_plan, program = engine.choose_plan, engine.light_plan, work.block_program
engine.choose_plan = lambda *given: choose_plan(*given[:3], gpu, *given[4:])
engine.light_plan = lambda whole, scratch, _, threads: light_plan(whole, scratch, gpu, threads)
used = set()

def watched(member, _, **options):
    return program(member, "gpu", **options)

def fetch(leaves, device_get=jax.device_get):
    if isinstance(leaves, list):
        used.add((len(leaves), *leaves[0].devices()))
    return device_get(leaves)

work.block_program, jax.device_get = watched, fetch
data = rj.data.simulate(30, 12, sensors=5)
run = rj.run_sweep(data, grid={{"late_scale": "5:20:600"}}, **{QUICK})
np.save(sys.argv[1], run.members.validation)
print(len(used))
"""


def test_an_accelerators_plan_on_three_devices_gives_what_the_cpus_does(data, tmp_path):
    env = os.environ | QUICK_TO_COMPILE | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", AS_ACCELERATORS, tmp_path / "said.npy"]
    assert (
        subprocess.check_output(command, env=env, text=True) == "9\n"
    )  # each ran all three programs
    here = rj.run_sweep(data, grid={"late_scale": "5:20:600"}, **QUICK).members.validation
    assert np.abs(np.load(tmp_path / "said.npy") - here).mean((1, 2, 3)).max() < 0.05


@pytest.mark.parametrize("is_pod", [True, False])
def test_where_there_are_tpus_jax_decides_whether_they_are_a_pod(monkeypatch, is_pod):
    asked = []

    def initialize(**arguments):
        asked.append(set(arguments))
        if not is_pod:
            raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(hosts, "cluster_arguments", lambda env: None)
    for found in (None, "libtpu"):
        monkeypatch.setattr(hosts.importlib.util, "find_spec", lambda name, found=found: found)
        hosts.join_cluster()
    assert asked == [{"initialization_timeout"}]


def test_a_pod_that_was_not_joined_is_told_how(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    with pytest.raises(rj.InputError, match="join_cluster"):
        hosts.wait_for_all("anything")


PEAK = """
import re, rul_jax.cli
from rul_jax.sweep import engine
estimates = []
engine.require_fit = lambda members, needed: estimates.append(needed)
rul_jax.cli.main()
status = open("/proc/self/status").read()  # getrusage would also count the parent's peak
print(max(estimates), 1024 * int(re.search("VmHWM:(.*)kB", status)[1]))
"""


@pytest.mark.skipif(sys.platform != "linux" or jax.default_backend() != "cpu", reason="for a CPU")
def test_the_memory_estimate_covers_the_peak(tmp_path):
    flags = [
        "--grid",
        "late_scale=5:20:400",
        "--epochs",
        "2",
        "--folds",
        "2",
        "--seeds",
        "8",
        "--out",
        tmp_path,
    ]
    command = [sys.executable, "-c", PEAK, "sweep", *flags]
    printed = subprocess.check_output(command, env=os.environ | QUICK_TO_COMPILE, text=True)
    estimate, peak = map(int, printed.split()[-2:])
    assert peak < estimate < 1.5 * peak + engine._LIBRARIES  # a cached program needs no compiler
