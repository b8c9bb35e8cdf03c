import dataclasses
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import rul_jax as rj
from rul_jax.cli import main
from rul_jax.compilations import keep_compilations

QUICK = {"folds": 3, "epochs": 12, "hidden": (16,), "batch": 128, "seeds": 1}
QUICK_TO_COMPILE = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}  # for a child process
GRID = {"early_scale": [8, 13, 25], "late_scale": [5, 10]}
EVERY_METHOD = QUICK | {"grid": GRID, "seeds": 2, "method": ["branch", "train", "distribution"]}


def capped(results):
    return results.scoring.targets(results.truth.validation)


def with_errors(run, candidates, shifts):
    """The run, as if its candidates and its corrected baselines had made these errors."""
    is_shift = run.table.role.isin(["shift", "affine"]).to_numpy()[:, None, None, None]
    errors = np.where(is_shift, shifts, candidates) + np.zeros(run.members.validation.shape)
    members = run.members._replace(validation=(capped(run) + errors).astype(np.float32))
    fields = {field.name: getattr(run, field.name) for field in dataclasses.fields(run)}
    points = fields.pop("table").filter(regex="^(?!val_|test_|on_frontier)")
    return rj.Run.from_points(points, **fields | {"members": members})


def exported(model):
    """A run's model after a trip through `jax.export`, for batches of any size."""
    (batch,) = jax.export.symbolic_shape("batch")
    inputs = jax.ShapeDtypeStruct((batch, *model.input_shape), "float32")
    return jax.export.export(jax.jit(model))(inputs).call


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory, pytestconfig):
    """Keep downloads and compiled programs out of the user's own cache.

    The programs last from one run to the next, until ``pytest --cache-clear``.
    """
    compiled = str(pytestconfig.cache.mkdir("compiled"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        # A cache with a size limit lists all its files at every write, and tests write thousands.
        patch.setenv("JAX_COMPILATION_CACHE_DIR", compiled)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")  # for the notebooks
        jax.config.update("jax_compilation_cache_dir", compiled)
        keep_compilations()
        yield


@pytest.fixture(scope="session", autouse=True)
def little_overhead():
    """Most of the time goes on tracing and compiling, and each worker has one core."""
    jax.config.update("jax_disable_most_optimizations", True)
    with pytest.MonkeyPatch.context() as patch, threadpool_limits(1):
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="session")
def cmapss():
    if not os.environ.get("RUL_JAX_DATA"):
        pytest.skip("needs C-MAPSS: set RUL_JAX_DATA to its folder")
    return Path(os.environ["RUL_JAX_DATA"])


@pytest.fixture
def optimised():
    """Compile as users do, for a test that trains at full size."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def data():
    return rj.data.simulate(30, 12, sensors=5)


@pytest.fixture(scope="session")
def folder(data, tmp_path_factory):
    """A finished run of every method, on the simulated fleet."""
    out = tmp_path_factory.mktemp("run")
    rj.run_sweep(data, out, **EVERY_METHOD)
    return out


@pytest.fixture(scope="session")
def run(folder):
    return rj.load_run(folder)


@pytest.fixture
def cli(capsys):
    """Run a command that must succeed, and return what it printed."""

    def call(*args):
        main([*map(str, args)])
        return capsys.readouterr().out

    return call


@pytest.fixture
def refused(capsys):
    """Run a command that must fail, and return its one line of complaint."""

    def call(*args):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, args)])
        complaint = capsys.readouterr().err
        assert stop.value.code == 2
        assert complaint.startswith("rul-jax: ")
        assert complaint.count("\n") == 1  # so no progress bar either: training had not begun
        return complaint

    return call
