import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import QUICK
from numpy.testing import assert_allclose
from pytest import approx

import rul_jax as rj


@pytest.fixture
def today(data, tmp_path):
    data.test.to_frame().iloc[::-1, ::-1].to_csv(tmp_path / "today.csv", index=False)
    return tmp_path / "today.csv"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--grid late_scale=0,5", "late_scale must be positive, not 0"),
        ("--early-scale -1", "early_scale must be positive"),
        ("--grid late_scale=a", "cannot read late_scale=a"),
        ("--grid late_scale=nan", "finite"),
        ("--grid late_scale", "NAME=VALUES"),
        ("--grid lateness=1", "unknown constant 'lateness'"),
        ("--loss nasal", "unknown loss 'nasal'"),
        ("--method guess", "unknown method 'guess'"),
        ("--model rnn", "unknown model 'rnn'"),
        ("--model cnn --window 4", "at least 9 rows"),
        ("--folds 1", "at least 2"),
        ("--grid early_scale=1:9:999 --grid late_scale=1:9:999", "998,002 points"),
        ("--seeds 100000", "32,500,000 members need"),
        ("--unit id", "tables only"),
        ("missing.csv", "no such file"),
    ],
)
def test_bad_flags(tmp_path, refused, flags, complaint):
    assert complaint in refused("sweep", "--out", tmp_path, *flags.split())


def test_run_folder(folder, run, refused):
    record = json.loads((folder / "run.json").read_text())
    from_scratch = 7 + 1 + 1  # the points of train, the distribution and the trunk
    assert record["member_steps"] == 3 * 2 * from_scratch * record["steps"]
    results = pd.read_csv(folder / "results.csv", index_col="row")
    assert_allclose(results.val_score, run.results.val_score)
    assert pd.read_csv(folder / "predictions.csv").pick.unique().tolist() == [
        "rmse",
        "score",
        "knee",
    ]
    assert "already holds a run" in refused("sweep", "--out", folder)


def test_other_files_are_not_overwritten(tmp_path, folder, today, refused):
    (tmp_path / "results.csv").write_text("mine")
    assert "already holds results.csv" in refused("sweep", "--out", tmp_path)
    assert "exists and is something else" in refused("predict", folder, today, "--out", today)


@pytest.mark.parametrize(
    ("name", "edit", "complaint"),
    [
        ("run.json", lambda b: b.replace(b'"format": 6', b'"format": 99'), "newer format"),
        ("run.json", lambda b: b.replace(b'"format": 6', b'"format": 3'), "no release wrote"),
        ("run.json", lambda b: b.replace(b'"seeds": 2', b'"seeds": 5'), "has 5 seeds"),
        ("run.json", lambda b: b[:99], "damaged"),
        ("run.json", lambda b: b"[]", "damaged"),
        ("weights.safetensors", lambda b: b[:-4] + b"oops", "damaged: weights.safetensors"),
    ],
)
def test_damaged_and_newer_runs(folder, tmp_path, refused, name, edit, complaint):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / name).write_bytes(edit((copy / name).read_bytes()))
    assert complaint in refused("report", copy)


def test_a_new_process_predicts_what_the_run_did(folder, run, today, tmp_path):
    command = ["predict", folder, today, "--out", tmp_path / "out.csv"]
    subprocess.run([sys.executable, "-m", "rul_jax", *command], check=True)
    found = pd.read_csv(tmp_path / "out.csv")
    assert found.prediction.is_monotonic_increasing
    assert (found.lower_bound <= found.prediction).all()
    expected = run.test_ensemble[run.recommended]
    assert_allclose(found.sort_values("unit").prediction, expected, atol=2e-3)


def test_every_method_predicts_again(run, data):
    for row in run.table.groupby("method").tail(1).index:
        found = rj.predict(run, data.test, pick=row).set_index("unit").prediction[data.test.units]
        assert_allclose(found, run.test_ensemble[row], atol=0.02)


def test_strange_readings_are_flagged_and_ids_stay_text(folder, data, tmp_path, cli, refused):
    table = data.test.to_frame()
    table.loc[table.unit == "2", "sensor_3"] += 9
    table.loc[table.unit == "3", "load"] += 40
    table.loc[(table.unit == "5") & (table.time > 20), "sensor_1"] = np.nan
    worn = data.train.to_frame().query("unit == '1' and 0 < rul < 10").assign(unit="worn")
    pd.concat([table, worn]).replace({"unit": {"1": "=1+1", "4": "007"}}).to_csv(tmp_path / "t.csv")
    cli("predict", folder, tmp_path / "t.csv", "--out", tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv", dtype={"unit": str}, index_col="unit")
    assert {"'=1+1", "007"} < set(found.index)
    doubted = found[found.out_of_range]
    assert doubted.reason.str.split(";").str[0].to_dict() == {
        "2": "sensor_3 out of range",
        "3": "load out of range",
        "5": "sensor_1 not read lately",
        "worn": "early history missing",
    }
    assert not doubted.lower_bound.any()
    table.drop(columns="sensor_2").to_csv(tmp_path / "t.csv")
    assert "no column 'sensor_2'" in refused(
        "predict", folder, tmp_path / "t.csv", "--out", tmp_path / "out.csv"
    )


def test_recent_rows_alone_or_another_clock_are_not_trusted(run, data):
    table = data.test.to_frame()
    assert rj.predict(run, table.query("time >= 20")).out_of_range.all()
    with pytest.raises(rj.InputError, match="counts cycles"):
        rj.predict(run, table.rename(columns={"time": "hours"}))


def test_a_sweep_with_no_sound_point_frees_its_folder(tmp_path, data):
    options = {"loss": "mse", "folds": 2, "epochs": 2}
    with pytest.raises(rj.InputError, match="every grid point was flagged"):
        rj.run_sweep(data, tmp_path, grid={"learning_rate": 1e9}, **options)
    assert rj.run_sweep(data, tmp_path, **options).picks["rmse"] == 0


def test_a_model_column_may_name_the_machine():
    table = pd.DataFrame({"unit": [1, 2], "model": ["A320", "B737"], "rul": [5, 9], "pred": [8, 6]})
    assert rj.score(table).metrics.estimate[0] == 3


def test_decisions(folder, run, today, tmp_path, cli):
    soon, slow = (rj.decide(run, rj.Costs(10, 1, lead)) for lead in (0, 30))
    ours, fixed_age, foresight = soon.comparison["cost per unit of time"]
    assert foresight == approx(1 / run.units.life.mean())
    assert foresight < ours < fixed_age
    assert slow.threshold > soon.threshold + 15
    costs = "--failure-cost", 10, "--replacement-cost", 1, "--lead-time", 30
    assert "perfect foresight" in cli("predict", folder, today, "--out", tmp_path / "o.csv", *costs)
    found = pd.read_csv(tmp_path / "o.csv")
    assert (
        found["replace"] == ((found.prediction <= slow.threshold) | (found.age >= slow.age))
    ).all()


def test_score(tmp_path, cli):
    d = np.random.RandomState(0).normal(0, 8, 100)
    table = pd.DataFrame({"True RUL": 60, "late": 66 + d, "early": 54 + d})
    table.to_csv(tmp_path / "p.csv", sep=";", decimal=",")
    found = json.loads(cli("score", tmp_path / "p.csv", "--json"))
    assert (found["rmse"], found["nasa_score"]) == approx((10.34, 180.1), abs=0.05)
    early = found["models"]["early"]
    assert early["intervals"]["nasa_score"][0] < 111.4 < early["intervals"]["nasa_score"][1]
    assert early["shift_frontier"][0]["rmse"] == approx(d.std())
    best = min(
        np.expm1(np.maximum(-(d + s) / 13, (d + s) / 10)).sum() for s in np.linspace(-5, 5, 2001)
    )
    assert early["shift_frontier"][-1]["nasa_score"] == approx(best, rel=1e-4)
    assert {row["winner"] for row in found["ranking"]} == {"early", "late"}
    assert "180 (" in cli("score", tmp_path / "p.csv")


def test_score_resamples_units_not_rows():
    one = pd.read_csv(
        io.StringIO("unit,target,model\n" + "".join(f"{i},50,{40 + i}\n" for i in range(20)))
    )
    once, repeated = (rj.score(pd.concat([one] * n)).metrics.set_index("metric") for n in (1, 9))
    assert_allclose(
        *(table.loc["rmse", ["low", "high"]].to_numpy(float) for table in (once, repeated))
    )


def test_score_reads_a_runs_own_predictions(folder, run):
    found = rj.score(folder / "predictions.csv").metrics.query("metric == 'nasa_score'")
    assert_allclose(found.estimate, run.table.test_score[[*run.picks.values()]], rtol=1e-5)


def test_sensitivity_and_report(folder, tmp_path, cli):
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert "Sobol" in cli("sensitivity", copy)
    cli("report", copy, "--format", "pdf")
    assert (copy / "figures" / "frontier.pdf").read_bytes().startswith(b"%PDF")
    assert r"early\_scale" in (copy / "tables" / "picks.tex").read_text()
    assert rj.sensitivity(copy).ranking.shares.share.sum() == approx(1)


def test_runs_are_compared_in_the_right_direction(data, folder, tmp_path, cli):
    run = rj.run_sweep(data, features="none", sensors=["sensor_1"], loss="mse", **QUICK)
    rj.save_run(run, poor := tmp_path / "poor")

    def report(*folders):
        return " ".join(cli("report", *folders, "--out", tmp_path / "both.html").split()).replace(
            "on most units ", ""
        )

    assert f"{poor} (mse) is worse than {folder} (mse)" in report(folder, poor)
    assert f"{folder} (mse) is better than {poor} (mse)" in report(poor, folder)


MY_PIECES = """
def cubic(p, t, *, late=2.0):
    return abs(p - t) ** 3 * (1 + late * (p > t))
def worst(p, t):
    return (p - t).max()
def squares(x, age):
    return x * abs(x)
"""
MY_CONFIG = """
data = "fleet.csv"
out = "run"
loss = "my_pieces:cubic"
features = "my_pieces:squares"
metrics = {worst = "my_pieces:worst"}
axes = ["worst", "mae"]
grid = [{late = 1}, {late = 30}]
folds = 2
seeds = 4
epochs = 3
clip-gradients = 5
"""


def test_a_config_file_with_own_code_and_a_flag_on_top(data, tmp_path, monkeypatch, cli, refused):
    monkeypatch.chdir(tmp_path)
    data.train.to_frame().to_csv("fleet.csv", index=False)
    Path("my_pieces.py").write_text(MY_PIECES)
    Path("sweep.toml").write_text(MY_CONFIG)
    printed = cli("sweep", "--config", "sweep.toml", "--seeds", 1, "--no-ensemble")
    assert "For the lowest worst" in printed
    run = rj.load_run("run")
    assert run.results.late.tolist()[1:] == [1, 30]
    assert run.settings.seeds == 1
    assert run.settings.protocol == rj.Protocol(
        clip_gradients=5, ensemble=False, validation="service"
    )
    data.test.to_frame().to_csv("today.csv", index=False)
    predict = "predict", "run", "today.csv", "--pick", "worst", "--out", "out.csv"
    assert "--features my_pieces:squares" in refused(*predict)
    assert "Ranked by branch" in cli(*predict, "--features", "my_pieces:squares")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("seeds: 3", "is not TOML"),
        ('out = "run"\nseed_count = 3', "unknown option 'seed_count'"),
        ('out = "run"\nloss = "nowhere:cubic"', "cannot import nowhere:cubic"),
        ('out = "run"\n[protocol]\nscale = "minmax"', "unknown protocol switch 'scale'"),
        ("out = 3", "out must be text"),
        ("seeds = 3", "give --out"),
    ],
)
def test_bad_config_files(tmp_path, refused, content, complaint):
    (tmp_path / "c.toml").write_text(content)
    assert complaint in refused("sweep", "--config", tmp_path / "c.toml")
