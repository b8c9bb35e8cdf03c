"""Runs and outside predictions, side by side."""

import dataclasses
import re

import numpy as np
import pandas as pd
import pytest
from conftest import QUICK, with_errors
from pytest import approx

import rul_jax as rj

FIRST = "split == 'validation' and predictor == 'single' and metric == 'score'"


def elsewhere(run, name):
    """The run, as if it were of other units with the very same labels."""
    ids = {x: [f"{name} {unit}" for unit in getattr(run.units, x)] for x in ("validation", "test")}
    return dataclasses.replace(
        run, data=run.data._replace(name=name), units=run.units._replace(**ids)
    )


def as_model(run, **settings):
    (variant,) = run.variants
    design = variant.design
    design = dataclasses.replace(design, settings=dataclasses.replace(design.settings, **settings))
    return dataclasses.replace(run, variants=(dataclasses.replace(variant, design=design),))


def erring(run, error, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.3, (30, 1))
    return with_errors(run, error + noise, 9 + noise)


def test_a_known_gain_in_both_directions(run):
    good, poor = with_errors(run, 5, 9), with_errors(run, 10, 9)
    ahead = rj.compare({"poor": poor, "good": good}).table.query(FIRST).set_index(["model", "loss"])
    assert ahead.gain["good", "nasa"] == approx(1 - np.expm1(0.5) / np.expm1(1), rel=1e-4)
    assert ahead.value["good", "nasa"] == approx(np.expm1(0.5), rel=1e-4)
    assert ahead.verdict["good", "nasa"] == "better"
    assert ahead.verdict["good", "mse, shifted"] == "unclear"
    assert ahead.loc["poor"].gain.isna().all()
    behind = rj.compare({"poor": poor, "good": good}, against="good")
    assert "poor (nasa) is worse than good (nasa)" in " ".join(behind.findings())


def test_like_is_matched_with_like_and_named(run):
    """The other run's best point beats ours, but on the loss that both have it is worse."""
    is_mse = (run.table.loss == "mse").to_numpy()[:, None, None, None]
    both = with_errors(run, np.where(is_mse, 8, 2), 9)
    only_mse = with_errors(run, 6, 9)
    is_kept = (run.table.loss != "nasa") & run.table.method.isin(["branch", "shift"])
    status = np.where(is_kept, "ok", "stalled")
    only_mse = dataclasses.replace(only_mse, table=only_mse.table.assign(status=status))
    rows = rj.compare({"both": both, "mse": only_mse}).table.query(f"{FIRST} and loss == 'mse'")
    ours = rows.set_index("model").loc["mse"]
    assert (ours.point, ours.against, ours.against_point) == (
        "branch mse",
        "both (mse)",
        "branch mse",
    )
    assert ours.verdict == "better"


def test_figures_agree_with_the_runs_own(run):
    table = rj.compare([run]).table.set_index(["loss", "split", "predictor", "metric"]).sort_index()
    row = table.row["nasa", "test", "ensemble", "score"]
    assert row == run.results.query("method == 'branch' and loss == 'nasa'").val_score.idxmin()
    for metric in ("rmse", "score"):
        value = table.value["nasa"].xs(metric, level="metric")
        assert value["validation", "single"] == approx(run.table[f"val_{metric}"][row])
        assert value["test", "ensemble"] == approx(run.table[f"test_{metric}"][row], rel=1e-5)
        assert value["validation", "ensemble"] <= value["validation", "single"]
    singles = run.test_table().query("row == @row").test_score.mean()
    assert table.value["nasa", "test", "single", "score"] == approx(singles)
    compared = table.xs(("validation", "single", "score"), level=[1, 2, 3]).level.dropna()
    assert compared.tolist() == approx([1 - 0.05 / len(compared)] * len(compared))


def test_other_data_is_never_paired_and_is_pooled(run):
    runs = {}
    for number, name in enumerate(("A", "B_1")):
        for model, error in (("mlp", 8), ("gru", 6 + number)):
            runs[f"{model} on {name}"] = elsewhere(
                as_model(erring(run, error, error), model=model), name
            )
    found = rj.compare(runs)
    rows = found.table.query(f"{FIRST} and model == 'gru' and loss == 'nasa'").set_index("data")
    assert rows.index.tolist() == ["A", "B_1", "pooled"]
    assert rows.gain["pooled"] == approx(rows.gain[:2].mean())
    assert (rows.high - rows.low).idxmin() == "pooled"
    assert [axes.get_title() for axes in found.figure().axes] == ["A", "B_1", "pooled"]
    assert found.settings.model.tolist() == ["mlp", "gru"] * 2

    latex = found.to_latex()
    assert r"\multicolumn{2}{c}{B\_1}" in latex
    body = re.search(r"(?s)midrule\n(.*)\n\\bottomrule", latex)[1].splitlines()
    cells = [[*map(float, line.removesuffix(r"\\").split("&")[2:])] for line in body]
    assert np.array(cells) == approx(found.values().iloc[:, 2:].to_numpy(), rel=0.01)
    assert found.gains()["pooled"].columns.tolist() == ["gain", "low", "high"]

    apart = rj.compare({"a": runs["mlp on A"], "b": runs["gru on B_1"]})
    assert apart.table.against.dropna().str.endswith("shifted)").all()
    assert "a on A; b on B_1" in apart.findings()[0]


def test_outside_predictions_are_paired_by_unit(run, tmp_path, cli):
    table = pd.DataFrame(
        {"unit": run.units.test, "forest": run.scoring.targets(run.truth.test) - 1}
    )
    found = rj.compare({"ours": run, "theirs": table[::-1], "array": table.forest.to_numpy()})
    rows = found.table.query("predictor == 'ensemble' and metric == 'rmse' and model != 'ours'")
    assert rows.split.tolist() == ["test"] * 2
    assert rows.value.tolist() == approx([1, 1])
    assert rows.verdict.tolist() == ["better"] * 2
    table[::-1].astype({"unit": float}).to_csv(tmp_path / "floats.csv", index=False)
    found = rj.compare({"ours": run, "theirs": tmp_path / "floats.csv"})
    rows = found.view("test", "ensemble").query("model == 'theirs' and metric == 'rmse'")
    assert rows.value.item() == approx(1)
    with pytest.raises(rj.InputError, match="does not fit any run's test units"):
        rj.compare({"ours": run, "theirs": table.assign(target=run.truth.test[::-1])})
    other = dataclasses.replace(run, truth=run.truth._replace(test=run.truth.test[::-1]))
    with pytest.raises(rj.InputError, match="add a target column"):
        rj.compare({"ours": run, "other": other, "theirs": table})


@pytest.fixture(scope="module")
def tables(data):
    """The test table lists its units in another order than the reader's."""
    test = data.test.to_frame().drop(columns="censored")
    order = np.random.default_rng(0).permutation(data.test.units)
    return data.train.to_frame(), test.set_index("unit").loc[order].reset_index()


ON_TABLE = QUICK | {"features": "history", "grid": {"late_scale": [7]}}


@pytest.fixture(scope="module")
def on_table(tables):
    return rj.run_sweep(tables[0], test=tables[1], **ON_TABLE)


def test_an_ablation_is_an_ordinary_comparison(tables, on_table):
    ablated = rj.run_sweep(tables[0], test=tables[1], ignore="sensor_1", **ON_TABLE)
    found = rj.compare([on_table, ablated])
    assert len(found.panels) == 1
    assert found.settings.ignore.tolist() == ["-", "('sensor_1',)"]
    for view in found.views:
        assert found.view(*view).verdict.count() == 3 * 2
    row = found.table.query("loss == 'mse' and metric == 'rmse' and verdict.notna()").iloc[0]
    assert (row.value, row.baseline) == approx([x.table.val_rmse[0] for x in (ablated, on_table)])


def test_shared_units_are_never_pooled(run):
    run = elsewhere(run, "A")

    def pooled(other):
        return "pooled" in set(rj.compare({"model": [run, other]}).table.data)

    other_scales = dataclasses.replace(run.scoring, late_scale=8)
    assert not pooled(dataclasses.replace(run, scoring=other_scales))
    assert pooled(elsewhere(run, "B"))
    # Another fleet may well use the same ids.
    truth = run.truth._replace(validation=run.truth.validation + 1, test=run.truth.test + 1)
    assert pooled(
        dataclasses.replace(run, truth=truth, units=run.units._replace(life=run.units.life + 1))
    )


def test_predictions_without_ids_need_a_known_order(tables, on_table):
    truth = tables[1].groupby("unit", sort=False).rul.last().clip(upper=on_table.scoring.cap)
    with pytest.raises(rj.InputError, match="sorted its test table's units"):
        rj.compare({"ours": on_table, "truth": truth.to_numpy()})
    found = rj.compare({"ours": on_table, "truth": truth.rename("said").reset_index()})
    assert found.view("test").query("model == 'truth'").value.abs().max() < 1e-4
    in_order = tables[1].sort_values(["unit", "time"], key=lambda column: column.astype(float))
    assert not rj.data.load(tables[0], test=in_order).test_reordered


@pytest.mark.parametrize("change", ["start", "machines"])
def test_other_start_ages_or_machines_are_other_units(data, run, change):
    values = {"start": data.train.start + 100, "machines": np.arange(30) // 2}
    train = dataclasses.replace(data.train, **{change: values[change]})
    other = dataclasses.replace(data, train=train)
    assert train.digest() != data.train.digest()
    with pytest.raises(rj.InputError, match="not that of the run"):
        rj.extend(run, data=other, seeds=3)
    found = rj.compare({"a": run, "b": rj.run_sweep(other, loss="mse", **QUICK)})
    assert found.view("validation").verdict.isna().all()
    assert found.view("test").verdict.notna().any()


def test_equal_predictions_come_out_equal(run):
    table = pd.DataFrame({"target": np.arange(30.0), "model": np.arange(30.0) - 20})
    for twins in ({"a": table, "b": table.copy()}, {"a": run, "b": run}):
        found = rj.compare(twins)
        assert found.table.query("split == 'test'").gain.dropna().abs().max() < 1e-9
        assert "same score" in next(iter(found.rankings.values())).sentence


def test_a_run_with_no_validation_is_compared_point_by_point(run, data):
    plain = rj.run_sweep(data, grid={"late_scale": [7, 10]}, **QUICK | {"folds": 0})
    found = rj.compare({"plain": plain, "ours": run})
    rows = found.view("test", "single").query("model == 'plain' and metric == 'score'")
    assert rows.loss.tolist() == ["mse", "nasa late_scale=7", "nasa late_scale=10"]
    assert rows.against.tolist() == ["ours (mse)", "ours (nasa)", "ours (nasa)"]
    assert len(found.rankings["simulated fleet"].names) == 4


def test_the_command(run, folder, tmp_path, cli, refused):
    rj.save_run(erring(run, 25), tmp_path / "poor")
    out = tmp_path / "both.html"
    printed = cli(
        "compare", f"good={folder}", f"poor={tmp_path / 'poor'}", "--out", out, "--format", "pdf"
    )
    assert "is worse than good" in " ".join(printed.split())
    assert (tmp_path / "both-files/figures/gains.pdf").read_bytes().startswith(b"%PDF")
    assert set(pd.read_csv(tmp_path / "both-files/comparison.csv").model) == {"good", "poor"}
    assert "unknown baseline 'x'" in refused("compare", folder, "--against", "x", "--out", out)
    assert "holds no finished run" in refused("compare", tmp_path / "none", "--out", out)


def test_a_ranking_that_hangs_on_one_unit_says_so():
    d = np.random.default_rng(0).normal(0, 1, 100)
    table = pd.DataFrame({"target": 60.0, "good": 60 + 6 * d, "poor": 60 + 8 * d})
    table.loc[0, "good"] += 30
    found = rj.score(table).ranking
    where_poor_wins = found.probabilities[1][found.winners == "poor"]
    assert 0 < len(where_poor_wins) < 33**2 / 2
    assert where_poor_wins.max() == approx(1 - np.exp(-1), abs=0.06)  # if that unit is drawn
    assert "none clearly: the likeliest, poor," in found.sentence


def test_a_score_that_one_unit_dominates_gets_an_interval_of_its_clipped_value():
    model = np.array([150, *range(36, 85)])
    found = rj.score(pd.DataFrame({"unit": range(50), "target": 60.0, "model": model}))
    row = found.metrics.set_index("metric").loc["nasa_score"]
    assert row.estimate == approx(float(rj.metrics.nasa_score(model, 0 * model + 60)))
    assert row.estimate - row.clipped == approx(np.exp(9) - np.exp(5))
    assert row.low < row.clipped < row.high
    assert found.notes[-1].startswith("Errors of 'model' beyond 50: 1.")


def test_a_real_change_of_ranking_is_found():
    d = np.random.default_rng(0).normal(0, 3, 100)
    found = rj.score(pd.DataFrame({"target": 60.0, "early": 54 + d, "late": 66 + d})).ranking
    assert found.probabilities.sum(0) == approx(1)
    assert re.search("early has .* late is best, .* late errors weigh less", found.sentence)
