"""Run folders that each release wrote, beside what it predicted from them (all simulated)."""

import json
import shutil
from pathlib import Path

import format_4_pieces as pieces
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from safetensors.numpy import load_file

import rul_jax as rj

ONE, FOUR = (Path(__file__).parent / f"format-{number}" for number in (1, 4))
PREDICTED = {x: pd.read_csv(x / "predicted.csv", dtype={"unit": str}) for x in (ONE, FOUR)}
FOLDERS = [home / name for home, rows in PREDICTED.items() for name in rows.run.unique()]
CODE = {
    "own": {"model": pieces.Regressor()},
    "objects": {"model": rj.models.MLP((5,)), "features": rj.features.History()},
    "custom": {
        "model": pieces.Regressor(),
        "features": pieces.with_age,
        "method": pieces.Cautious(),
    },
}


def records(name="records.csv"):
    return pd.read_csv(FOUR / name)


def today_for(folder):
    if folder.parent == ONE:
        return ONE / "simulated-fleet.csv"
    if folder.name == "auto-threshold":
        return records("wear.csv").query("time <= 96 and unit <= 4")
    today = records("today.csv").drop(columns="rul")
    return today.assign(life=1, failed=False) if folder.name == "trees-machines" else today


def saved_again(folder, out):
    """The folder's run, after a trip through today's format."""
    code = CODE.get(folder.name, {})
    rj.save_run(rj.load_run(folder), out)
    return rj.load_run(out, **code)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda x: f"{x.parent.name}/{x.name}")
def test_a_folder_opens_whole_and_predicts_as_before(folder, tmp_path):
    run = saved_again(folder, tmp_path)
    for file in ("arrays.safetensors", "weights.safetensors"):
        kept = load_file(tmp_path / file)
        for key, values in load_file(folder / file).items():
            assert_array_equal(kept[key.replace("frozen", "stalled")], values)
    for file in ("results.csv", "baselines.csv", "predictions.csv"):
        before, after = (pd.read_csv(x / file) for x in (folder, tmp_path))
        if "val_late" in before and folder.parent == ONE:  # which counted the labels at the cap
            cap = run.scoring.cap
            before["val_late"] /= (run.truth.validation < cap).mean()
            before["test_late"] /= (run.truth.test < cap).mean() if run.units.test else 1
        assert_frame_equal(after.drop(columns="tree_weight_decay", errors="ignore"), before)
    before, after = (json.loads((x / "run.json").read_text()) for x in (folder, tmp_path))
    assert (after["picks"], after["mse_row"]) == (before["picks"], before["mse_row"])

    predicted = PREDICTED[folder.parent].query("run == @folder.name")
    for row, expected in predicted.groupby("row"):
        if folder.name == "arrays":
            tested = rj.data.load(records(), test=records("today.csv"))
            inputs = rj.data.windows(tested, window=3).X_test
            assert_allclose(run.model(row)(inputs), expected.prediction, atol=5e-3)
        elif folder.name != "shapes" or row % 5 == 0:  # which still reaches all its 8 variants
            found = rj.predict(run, today_for(folder), pick=row, level=0.5)
            assert_as_before(found.set_index("unit").loc[expected.unit], expected, folder.parent)


def assert_as_before(found, expected, home):
    assert_allclose(found.prediction, expected.prediction, atol=5e-3)
    if home == FOUR:
        assert_allclose(found.lower_bound, expected.lower_bound, atol=5e-3)
        assert found.out_of_range.tolist() == expected.out_of_range.tolist()
    else:  # where the oldest units were not yet flagged
        is_old = found.reason.str.contains("older than").to_numpy(bool)
        assert found.out_of_range.tolist() == (expected.out_of_range | is_old).tolist()


def test_the_folders_cover_every_model_method_and_feature_set():
    settings = [
        variant.design.settings
        for folder in FOUR.glob("*/")
        for variant in rj.load_run(folder).variants
    ]
    assert {x.model for x in settings} >= set(rj.models.NETWORKS)
    assert {x.features for x in settings} >= set(rj.features.FEATURES)
    assert {method for x in settings for method in x.method} >= set(rj.methods.METHODS)


@pytest.mark.parametrize("folder", [ONE / "mlp", FOUR / "shapes"])
def test_an_old_run_decodes_and_reports(folder, tmp_path):
    run = rj.load_run(folder)
    rj.save_run(rj.decode(run, grid={"late_scale": [10]}), tmp_path / "decoded")
    again, old = rj.load_run(tmp_path / "decoded"), run.results.query("method == 'distribution'")
    assert_allclose(*(x[["val_score", "test_rmse"]] for x in (again.results, old)), rtol=1e-4)
    assert "distribution nasa" in rj.write_report(run, tmp_path).read_text()


def test_format_1_owns_up_to_what_it_lacks():
    run = rj.load_run(ONE / "mlp")
    assert "test_rmse" not in run.to_frame()
    with pytest.raises(rj.InputError, match="kept only the ensemble"):
        run.test_table()


def test_the_weight_decay_that_trees_were_trained_with_is_shown():
    run = rj.load_run(FOUR / "auto-threshold")
    assert run.results[["weight_decay", "tree_weight_decay"]].values.tolist() == [[0.3, 6]] * 2


@pytest.mark.parametrize("name", ["objects", "custom", "trees-machines"])
def test_a_released_run_is_extended_with_its_members_unchanged(name):
    code = CODE.get(name, {})
    data = {"data": records(), "test": records("today.csv")}
    if name == "custom":
        code = code | {"loss": pieces.cubic, "optimizer": optax.adam}
        code["metrics"] = {"worst": pieces.worst}
    if name == "trees-machines":
        data = {"data": records("machines.csv")}
    old = rj.load_run(FOUR / name)
    larger = rj.extend(old, seeds=2, **data, **code)
    if name != "trees-machines":  # whose forest grows again, with splits that rounding can move
        assert_allclose(larger.members.validation[:2, :1], old.members.validation[:2], atol=0.02)
    assert larger.members.validation.shape == (len(old.table) + 1, 2, *old.truth.validation.shape)
    assert set(larger.baselines) - set(old.baselines) == {"affine"}


def test_a_released_run_tells_other_start_ages_from_its_own():
    later = records().assign(time=lambda table: table.time + 8)
    with pytest.raises(rj.InputError, match="start ages or machines"):
        rj.extend(rj.load_run(FOUR / "gru-history"), data=later, seeds=2)


@pytest.mark.parametrize("row", [999, 1])
def test_a_wrong_mse_row_is_damage(tmp_path, row):
    path = shutil.copytree(FOUR / "objects", tmp_path / "run") / "run.json"
    path.write_text(path.read_text().replace('"mse_row": 0', f'"mse_row": {row}'))
    with pytest.raises(rj.InputError, match=f"damaged: its mse_row, {row},"):
        rj.load_run(path.parent)
