"""Kills, second writers, several devices and several processes."""

import functools
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import jax
import pytest
from conftest import QUICK, QUICK_TO_COMPILE
from numpy.testing import assert_allclose, assert_array_equal

import rul_jax as rj
from rul_jax.report import page
from rul_jax.sweep import hosts, machine
from rul_jax.sweep.checkpoint import lock_folder

FLAGS = ["--grid", "late_scale=4:20:8", "--folds", "3", "--hidden", "32", "--epochs", "10"]
FLAGS += ["--chunk", "2", "--seeds", "1", "--method", "train"]
OPTIONS = {"grid": {"late_scale": "4:20:8"}, "folds": 3, "hidden": [32], "epochs": 10}
OPTIONS |= {"chunk": 2, "seeds": 1, "method": "train"}
# A background job inherits "ignore Ctrl-C", so put back what a terminal gives.
MAIN = (
    "import signal, rul_jax.cli; signal.signal(signal.SIGINT, signal.default_int_handler); "
    "rul_jax.cli.console()"
)


def start(out, script=MAIN, **env):
    command = [sys.executable, "-c", script, "sweep", "--out", out, *FLAGS]
    env = os.environ | QUICK_TO_COMPILE | env
    return subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)


def finish(process):
    _, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return errors


def wait_for_a_chunk(out, process):
    while not any(out.glob("partial-0/*.chunk")) and process.poll() is None:
        time.sleep(0.005)


def predictions(out):
    return rj.load_run(out).members.validation


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    finish(start(out := tmp_path_factory.mktemp("unbroken")))
    return predictions(out)


@pytest.fixture(scope="module")
def unbroken_on_cpu(tmp_path_factory, request):
    """For the tests that make their devices and hosts out of the CPU."""
    if jax.default_backend() == "cpu":
        return request.getfixturevalue("unbroken")
    finish(start(out := tmp_path_factory.mktemp("unbroken"), JAX_PLATFORMS="cpu"))
    return predictions(out)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_resumes(tmp_path, unbroken, refused, stop):
    process = start(tmp_path)
    wait_for_a_chunk(tmp_path, process)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    assert "repeat its sweep command" in refused("report", tmp_path)
    assert "differs in seed;" in refused("sweep", "--out", tmp_path, *FLAGS, "--seed", 1)
    with pytest.raises(rj.InputError, match="data"):
        rj.run_sweep(rj.data.simulate(seed=1), tmp_path)

    chunks = []
    rj.run_sweep(out=tmp_path, on_chunk=chunks.append, **OPTIONS)
    assert {chunk.resumed for chunk in chunks} == {True, False}
    assert_array_equal(predictions(tmp_path), unbroken)
    assert not [*tmp_path.glob("partial-*")]


def test_a_second_writer_is_refused(tmp_path):
    with lock_folder(tmp_path):
        assert "another sweep is writing" in start(tmp_path).communicate()[1]


COUNT_DEVICES = """
import sys, jax, rul_jax.cli
used, fetch = set(), jax.device_get
jax.device_get = lambda x: used.update(jax.tree.leaves(x)[0].devices()) or fetch(x)
rul_jax.cli.main()
print("devices used:", len(used), file=sys.stderr)
"""


def test_three_devices_all_work_and_equal_one(tmp_path, unbroken_on_cpu):
    process = start(tmp_path, COUNT_DEVICES, JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu")
    assert "devices used: 3" in finish(process)
    assert_allclose(predictions(tmp_path), unbroken_on_cpu, atol=1e-3)


def cluster(out, scripts=(MAIN, MAIN)):
    """Two hosts, with two devices and with one."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    shared |= {"JAX_NUM_PROCESSES": "2", "JAX_PLATFORMS": "cpu"}
    return [
        start(out, script, **shared, JAX_PROCESS_ID=str(i), JAX_NUM_CPU_DEVICES=str(2 - i))
        for i, script in enumerate(scripts)
    ]


SLOW_TO_FINISH = """
import time, rul_jax.sweep.hosts as hosts
send = hosts.Exchange.send
hosts.Exchange.send = lambda self, job, x: time.sleep(3 * (job == 13)) or send(self, job, x)
"""


def test_unlike_hosts_stop_on_sigterm_and_resume_to_what_one_gives(tmp_path, unbroken_on_cpu):
    processes = cluster(tmp_path)
    wait_for_a_chunk(tmp_path, processes[0])
    for process in processes:
        process.terminate()
    for process in processes:
        process.communicate(timeout=20)
        assert process.returncode != 0
    assert not (tmp_path / "run.json").exists()

    for process in cluster(tmp_path, (MAIN, SLOW_TO_FINISH + MAIN)):
        finish(process)
    assert_allclose(predictions(tmp_path), unbroken_on_cpu, atol=1e-3)


# An accelerator would take all members at once, and a point that is only solved is never saved.
IN_CHUNKS = QUICK | {"chunk": 2, "fine_tune": True}


def stop_after(chunks):
    def watch(chunk):
        if chunk.stage == "branch" and chunk.done == chunks:
            raise KeyboardInterrupt

    return watch


def lopsided(late):
    def loss(predictions, targets, *, late=late):
        return (predictions - targets) ** 2 * (1 + late * (predictions > targets))

    return loss


def zero_some_bytes(folder):
    for path in folder.glob("partial-0/branch*.chunk"):
        content = path.read_bytes()
        path.write_bytes(content[:-5000] + bytes(4096) + content[-904:])


def empty_the_notes(folder):
    for path in folder.glob("partial-0/*.note"):
        path.write_bytes(b"")


@pytest.fixture(scope="module")
def straight_through(data):
    return rj.run_sweep(data, loss=lopsided(9), **IN_CHUNKS)


@pytest.mark.parametrize(
    ("first_default", "mishap", "resumed"),
    [(1, None, 0), (9, zero_some_bytes, 0), (9, empty_the_notes, 2)],
)
def test_stale_and_damaged_chunks_are_trained_again(
    data, tmp_path, monkeypatch, straight_through, first_default, mishap, resumed
):
    monkeypatch.setattr(page, "write_page", lambda *args: None)
    with pytest.raises(KeyboardInterrupt):
        rj.run_sweep(
            data, tmp_path, loss=lopsided(first_default), on_chunk=stop_after(2), **IN_CHUNKS
        )
    if mishap:
        mishap(tmp_path)
    chunks = []
    run = rj.run_sweep(data, tmp_path, loss=lopsided(9), on_chunk=chunks.append, **IN_CHUNKS)
    assert sum(chunk.resumed for chunk in chunks if chunk.stage == "branch") == resumed
    assert_array_equal(run.members.validation, straight_through.members.validation)


def test_no_worker_writes_after_an_interrupt(data, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        rj.run_sweep(data, tmp_path, on_chunk=stop_after(1), **IN_CHUNKS)
    for thread in threading.enumerate():
        if thread.name.startswith("sweep"):
            thread.join()
    assert len([*tmp_path.glob("partial-0/branch*.chunk")]) == 1


@pytest.mark.parametrize("is_own", [False, True])
def test_an_interrupted_report_is_drawn_by_the_same_command(data, tmp_path, monkeypatch, is_own):
    def interrupt(*args):
        raise KeyboardInterrupt

    loss = lopsided(9) if is_own else "mse"
    sweep = functools.partial(rj.run_sweep, data, tmp_path, loss=loss, **QUICK)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(page, "save_tables", interrupt)
        sweep()
    with pytest.raises(rj.InputError, match="already holds a run; choose"):
        sweep(seed=1)
    if is_own:  # nothing can vouch that the stored models are this code's
        with pytest.raises(rj.InputError, match="its report is now drawn"):
            sweep()
    else:
        assert sweep(on_chunk=pytest.fail).picks
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("visible", "tasks", "more", "devices"),
    [
        ("0,1,2,3", "1(x2)", {"SLURM_LOCALID": "0"}, [0, 1, 2, 3]),
        ("0,1,2,3", "4(x2)", {"SLURM_LOCALID": "3"}, [3]),
        ("4,5,6,7", "4(x2),2", {"SLURM_LOCALID": "1", "SLURM_NODEID": "2"}, [1, 3]),
        ("0", "4", {"SLURM_LOCALID": "2"}, [0]),
        ("2,3", "2", {"SLURM_LOCALID": "1", "SLURM_GPUS_PER_TASK": "2"}, []),  # all that it sees
    ],
)
def test_a_slurm_task_takes_its_share_of_the_gpus(visible, tasks, more, devices):
    env = {"CUDA_VISIBLE_DEVICES": visible, "SLURM_STEP_TASKS_PER_NODE": tasks} | more
    assert hosts.cluster_arguments(env) is None
    found = hosts.cluster_arguments(env | {"SLURM_STEP_NUM_TASKS": "2"})
    assert found == {"local_device_ids": devices}


GROUPS_V2 = {
    "own": "0::/job/step",
    "job/cpu.max": "50000 100000",
    "job/step/cpu.max": "max 100000",
    "job/memory.max": "1000",
    "memory.max": "max",
}
GROUPS_V1 = {
    "own": "4:cpu,cpuacct:/job\n5:memory:/job",
    "cpu/job/cpu.cfs_quota_us": "100000",
    "cpu/job/cpu.cfs_period_us": "100000",
    "memory/job/memory.limit_in_bytes": "1000",
}


@pytest.mark.parametrize("files", [GROUPS_V2, GROUPS_V1])
def test_a_container_or_job_sets_the_limits(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "own")
    assert (machine.cores(), machine.memory()) == (1, 1000)


def test_a_sweep_needs_no_cpu_backend(data, monkeypatch):
    """As under ``JAX_PLATFORMS=cuda``, where asking for the CPU raises."""
    local_devices = jax.local_devices

    def without_cpu(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return local_devices()

    monkeypatch.setattr(jax, "local_devices", without_cpu)
    assert rj.run_sweep(data, loss="mse", **QUICK).table.val_rmse[0] < 20
