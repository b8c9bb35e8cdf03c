"""Grids over shapes, and runs that are made larger."""

import dataclasses
import shutil
import subprocess

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from conftest import QUICK
from numpy.testing import assert_allclose

import rul_jax as rj
from rul_jax.cli import main
from rul_jax.run import folder as folders
from rul_jax.run.extension import plan_extension
from rul_jax.run.stored import stored_of

SMALL = QUICK | {"folds": 2, "epochs": 4}
POINTS = {"late_scale": [5, 10]}
SHAPES = POINTS | {"objective": ["single", "amnl"], "hidden": [(16,), (8, 4)]}


@pytest.fixture(scope="module")
def study(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    rj.run_sweep(data, out, grid=SHAPES, **SMALL)
    return rj.load_run(out)


def assert_same(run, other):
    pd.testing.assert_frame_equal(run.table, other.table, rtol=2e-3, atol=1e-3, check_like=True)
    assert_allclose(run.members.test, other.members.test, atol=0.05)
    assert stored_of(run).weights.keys() == stored_of(other).weights.keys()


def test_each_variant_is_the_sweep_that_it_would_be_alone(study, data):
    assert study.static_parameters == ["hidden", "objective"]
    assert study.results.groupby(study.static_parameters).size().tolist() == [3] * 4
    alone = rj.run_sweep(data, grid=POINTS, **SMALL | {"hidden": (8, 4), "objective": "amnl"})
    rows, ours = study.table.query("variant == 3"), alone.table.query("role != 'rule'")
    columns = alone.table.columns.drop("on_frontier")
    pd.testing.assert_frame_equal(rows[columns].reset_index(drop=True), ours[columns], rtol=2e-3)
    assert_allclose(study.members.test[rows.index], alone.members.test[ours.index], atol=0.05)
    assert study.variant_of(rows.index[0]).design.recipe.objective.failure_biased
    assert study.row("rmse") == study.candidates.val_rmse.idxmin()
    assert study.baselines["MSE"] == study.results.query("loss == 'mse'").val_rmse.idxmin()
    assert study.describe(study.results.index[-1]) == (
        "hidden=8x4 objective=amnl branch nasa late_scale=10"
    )


def test_every_variant_predicts_from_its_folder(study, data):
    for row in study.table.query("role == 'shift'").groupby("variant").head(1).index[[0, 3]]:
        found = rj.predict(study, data.test, pick=row).set_index("unit").prediction
        assert_allclose(found[data.test.units], study.test_ensemble[row], atol=0.02)


def test_a_plan_crosses_choices_and_gives_each_model_its_own_defaults(data):
    def shapes(**options):
        designs = rj.plan_sweep(rj.Settings(**options), data).designs
        return [
            (d.settings.features, d.settings.hidden, d.recipe.window, len(d.points))
            for d in designs
        ]

    models = {"model": ["mlp", "lstm"]}
    assert shapes(grid=models) == [("history", (64, 32), None, 65), ("window", (32,), 30, 65)]
    assert [shape[2] for shape in shapes(grid=models | {"window": "20,30"})] == [20, 30, 20, 30]
    on_history = shapes(grid=models | {"window": "20,30"}, features="history")
    assert [shape[2] for shape in on_history] == [None, 20, 30]
    floors = shapes(grid={"objective": "single,gaba", "floor": [0.1, 0.2]})
    assert [shape[3] for shape in floors] == [2, 4]
    listed = [
        {"model": "gru", "late_scale": 7},
        {"late_scale": 9},
        {"model": "gru", "late_scale": 8},
    ]
    assert [shape[3] for shape in shapes(grid=pd.DataFrame(listed))] == [3, 2]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--grid model=mlp,rnn", "unknown model 'rnn'"),
        ("--grid hidden=64y32", "like 64x32,128x64"),
        ("--grid window=2.5", "cannot read window"),
        ("--grid window=20,30 --features history", "use no window"),
        ("--grid dropout=0,1", "dropout must be under 1"),
        ("--grid model=mlp,cnn --window 4", "at least 9 rows"),
        ("--grid window=1:300:300", "the limit is 200"),
        ("--extend", "holds no finished run"),
    ],
)
def test_bad_studies(tmp_path, refused, flags, complaint):
    assert complaint in refused("sweep", "--out", tmp_path, *flags.split())


class Tiny(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(4)(x))


def test_a_model_of_ones_own_beside_a_shipped_one(data, tmp_path):
    grid = {"model": ["mlp", Tiny()], "late_scale": [7]}
    run = rj.run_sweep(data, tmp_path, grid=grid, **SMALL | {"hidden": None})
    shipped, own = run.results.index[[1, 3]]
    rj.predict(tmp_path, data.test, pick=shipped)
    with pytest.raises(rj.InputError, match="its own model, Tiny"):
        rj.predict(tmp_path, data.test, pick=own)
    found = rj.predict(rj.load_run(tmp_path, model=Tiny()), data.test, pick=own)
    assert_allclose(found.prediction, np.sort(run.test_ensemble[own]), atol=0.02)


def members_trained(chunks):
    found = {}
    for chunk in chunks:
        count = len(chunk.points) * len(chunk.folds) * len(chunk.seeds)
        found[chunk.stage] = found.get(chunk.stage, 0) + count
    return found


def test_extending_trains_what_is_new_and_gives_the_larger_run(data):
    options = SMALL | {"method": ["branch", "train", "distribution"], "fine_tune": True}
    small, chunks = rj.run_sweep(data, grid=POINTS, **options), []
    more = {"seeds": 2, "grid": {"late_scale": [20]}, "on_chunk": chunks.append}
    larger = rj.extend(small, data=data, **more)
    assert_same(
        larger, rj.run_sweep(data, grid={"late_scale": [5, 10, 20]}, **options | {"seeds": 2})
    )
    new = 2 * (4 * 2 - 3)  # in two folds, four points at two seeds less three at one
    assert members_trained(chunks) == {"trunk": 2, "branch": new, "train": new, "distribution": 2}
    assert_allclose(larger.members.validation[:3, :1], small.members.validation[:3], atol=1e-3)


def test_extending_by_a_shape_leaves_the_others_alone(data, study):
    chunks = []
    small = rj.run_sweep(data, grid=POINTS | {"hidden": [(16,), (8, 4)]}, **SMALL)
    larger = rj.extend(small, data=data, grid={"objective": ["amnl"]}, on_chunk=chunks.append)
    assert members_trained(chunks) == {"trunk": 2 * 2, "branch": 2 * 2 * 3 * 2}  # all are solved
    by_shape = [
        run.results.sort_values([*study.static_parameters, "member"]) for run in (larger, study)
    ]
    assert_allclose(*(rows.val_score for rows in by_shape), rtol=1e-3)


def test_new_points_go_to_every_shape_and_new_values_to_every_point(study, data):
    def sizes(run, grid):
        return [len(d.points) for d in plan_extension(run, data, {"grid": grid}).designs]

    assert sizes(study, [{"late_scale": 3}]) == [4] * 4
    assert sizes(study, [{"late_scale": 3, "hidden": (16,)}]) == [4, 3, 4, 3]
    run = rj.run_sweep(data, grid=[{"late_scale": 5}, {"late_scale": 10}], **SMALL)
    assert sizes(run, {"learning_rate": [0.01], "dropout": [0.1]}) == [6, 6]
    with pytest.raises(rj.InputError, match="unknown constant 'lateness'"):
        sizes(run, {"lateness": [1]})
    with pytest.raises(rj.InputError, match="grid chooses hidden"):
        plan_extension(study, data, {"hidden": (32,)})


@pytest.fixture(scope="module")
def on_disk(data, tmp_path_factory):
    home = tmp_path_factory.mktemp("extend")
    data.train.to_frame().to_csv(home / "fleet.csv", index=False)
    options = SMALL | {"features": "history", "ignore": "sensor_1"}
    rj.run_sweep(home / "fleet.csv", home / "run", grid=POINTS, **options)
    return home / "run"


def test_the_flag_extends_a_folder_in_place(on_disk, tmp_path, cli, refused):
    out = shutil.copytree(on_disk, tmp_path / "run")
    before = rj.load_run(out)
    for flags, complaint in {
        "--epochs 9": "cannot change epochs",
        "--ignore sensor_2": "as the run did",
    }.items():
        assert complaint in refused("sweep", "--out", out, "--extend", *flags.split())
    cli("sweep", "--out", out, "--extend", "--loss", "linex")
    after = rj.load_run(out)
    assert after.results.loss.tolist() == ["mse", "nasa", "nasa", "linex", "linex"]
    assert_allclose(after.results.val_score[:3], before.results.val_score, rtol=1e-4)
    assert len(pd.read_csv(out / "results.csv")) == 5
    assert "linex" in (out / "report.html").read_text()
    assert sorted(path.name for path in out.iterdir()) == sorted(p.name for p in on_disk.iterdir())


def test_a_folder_opens_wherever_its_update_is_stopped(on_disk, tmp_path, monkeypatch):
    old = rj.load_run(on_disk)
    new = dataclasses.replace(old, table=old.table.assign(val_mae=1.0))
    copy = shutil.copyfile
    for stop in range(6):
        out, done = shutil.copytree(on_disk, tmp_path / str(stop)), []

        def copy_until(*paths, stop=stop, done=done):
            if len(done) == stop:
                raise KeyboardInterrupt
            done.append(copy(*paths))

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(shutil, "copyfile", copy_until)
            folders.replace_run(new, out)
        assert (rj.load_run(out).table.val_mae == 1).all()


def test_a_stopped_update_does_not_outlive_its_run(on_disk, tmp_path):
    old, out = rj.load_run(on_disk), shutil.copytree(on_disk, tmp_path / "run")
    rj.save_run(old, out / ".extended")
    subprocess.run("rm -r *", shell=True, cwd=out, check=True)
    with pytest.raises(rj.InputError, match="holds no finished run"):
        rj.load_run(out)
    rj.save_run(dataclasses.replace(old, table=old.table.assign(val_mae=1.0)), out)
    assert (rj.load_run(out).table.val_mae == 1).all()


def test_a_second_extension_cannot_lose_the_firsts_points(on_disk, tmp_path, monkeypatch):
    out, read = shutil.copytree(on_disk, tmp_path / "run"), folders.load_run

    def read_and_be_overtaken(folder):
        monkeypatch.undo()
        run = read(folder)
        with pytest.raises(rj.InputError, match="another sweep is writing"):
            rj.extend(out, grid={"late_scale": [30]})
        return run

    monkeypatch.setattr(folders, "load_run", read_and_be_overtaken)
    assert rj.extend(out, grid={"late_scale": [20]}).results.late_scale.tolist()[1:] == [5, 10, 20]


def test_a_full_disk_is_one_line_and_leaves_the_run(on_disk, tmp_path, monkeypatch, capsys):
    def full(*args):
        raise safetensors.SafetensorError("I/O error: No space left on device (os error 28)")

    out = shutil.copytree(on_disk, tmp_path / "run")
    monkeypatch.setattr(safetensors.numpy, "save_file", full)
    with pytest.raises(SystemExit):
        main(["sweep", "--out", str(out), "--extend", "--grid", "late_scale=20"])
    assert "No space left" in capsys.readouterr().err.splitlines()[-1]
    assert len(rj.load_run(out).results) == 3
    assert not [*out.glob(".*")]


def test_fewer_seeds_other_data_and_older_runs_are_refused(run, data):
    with pytest.raises(rj.InputError, match="give the new total"):
        rj.extend(run, data=data, seeds=1)
    with pytest.raises(rj.InputError, match="not that of the run"):
        rj.extend(run, data=rj.data.simulate(30, 12, sensors=5, seed=1), seeds=3)
    with pytest.raises(rj.InputError, match="were in memory"):
        rj.extend(run, seeds=3)
    older = dataclasses.replace(run, platform=run.platform._replace(versions={"rul-jax": "0.1.0"}))
    with pytest.raises(rj.InputError, match=r"from version 0\.1\.0"):
        rj.extend(older, data=data, seeds=3)
