"""Kills, second writers, several devices and several processes."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rul_jax as rj
from rul_jax.sweep.checkpoint import claim

FLAGS = "--grid late_scale=4:20:8 --folds 3 --hidden 32 --epochs 40 --chunk 2".split()  # noqa: SIM905
# A background job inherits "ignore Ctrl-C", so put back what a terminal gives.
MAIN = (
    "import signal, rul_jax.cli; signal.signal(signal.SIGINT, signal.default_int_handler); "
    "rul_jax.cli.main()"
)


def start(out, **env):
    command = [sys.executable, "-c", MAIN, "sweep", "--out", out, *FLAGS]
    return subprocess.Popen(command, env=os.environ | env, stderr=subprocess.PIPE, text=True)


def finish(process):
    _, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors


def predictions(out):
    return rj.load_run(out).arrays["val_predictions"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    finish(start(out := tmp_path_factory.mktemp("unbroken")))
    return predictions(out)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_resumes(tmp_path, unbroken, refused, stop):
    process = start(tmp_path)
    while not any(tmp_path.glob("partial-0/*.safetensors")) and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    assert "repeat its sweep command" in refused("report", tmp_path)
    assert "differs in seed;" in refused("sweep", "--out", tmp_path, *FLAGS, "--seed", 1)
    with pytest.raises(rj.InputError, match="data"):
        rj.run_sweep(rj.data.simulate(seed=1), tmp_path)

    process = start(tmp_path)
    assert "  0%" not in process.communicate()[1]
    assert_array_equal(predictions(tmp_path), unbroken)
    assert not [*tmp_path.glob("partial-*")]


def test_a_second_writer_is_refused(tmp_path):
    with claim(tmp_path):
        assert "another sweep is writing" in start(tmp_path).communicate()[1]


def test_three_devices_equal_one(tmp_path, unbroken):
    finish(start(tmp_path, JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu"))
    assert_allclose(predictions(tmp_path), unbroken, atol=1e-3)


def test_two_processes_equal_one(tmp_path, unbroken):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    cluster = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    for process in [
        start(tmp_path, **cluster, JAX_NUM_PROCESSES="2", JAX_PROCESS_ID=i) for i in "01"
    ]:
        finish(process)
    assert_allclose(predictions(tmp_path), unbroken, atol=1e-3)
