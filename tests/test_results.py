"""Results from predictions that no trainer of ours made."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import capped
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import rul_jax as rj
from rul_jax.study import diagnostics

RNG = np.random.default_rng(0)
LIVES = RNG.integers(130, 220, 40)
ORDER = RNG.permutation(LIVES.sum())  # so that no unit's rows stand together
UNITS = np.repeat([f"engine {n}" for n in range(40)], LIVES)[ORDER]
RUL = np.concatenate([np.arange(life)[::-1] for life in LIVES])[ORDER].astype(float)
TARGETS = RUL.clip(max=125)
POINTS = pd.DataFrame({"bias": [0, -1, -3, 4.0], "noise": [6, 4, 5, 5.0]})
TEST_RUL = RNG.uniform(5, 150, 25)


def noisy(targets):
    draws = RNG.normal(size=(len(POINTS), 2, len(targets)))
    return targets + POINTS.bias.values[:, None, None] + POINTS.noise.values[:, None, None] * draws


PREDICTIONS, TEST = noisy(TARGETS), noisy(TEST_RUL.clip(max=125))
FOLDS = pd.factorize(UNITS)[0] % 3


def score(errors):
    return np.expm1(np.maximum(-errors / 13, errors / 10))


@pytest.fixture(scope="module")
def results():
    options = {"points": POINTS, "mse": 0, "cap": 125, "folds": FOLDS}
    return rj.from_predictions(PREDICTIONS, RUL, UNITS, test=(TEST, TEST_RUL), **options)


def test_the_metrics_are_those_of_the_rows_as_given(results):
    errors, table = PREDICTIONS - TARGETS, results.candidates
    assert_allclose(table.val_rmse, np.sqrt((errors**2).mean((1, 2))), rtol=1e-12)
    assert_allclose(table.val_score, score(errors).mean((1, 2)), rtol=1e-12)
    assert_allclose(table.val_late, (errors > 0)[..., RUL < 125].mean((1, 2)), rtol=1e-12)
    assert_allclose(table.val_rmse_uncapped, np.sqrt(((PREDICTIONS - RUL) ** 2).mean((1, 2))))
    assert_allclose(table.test_score, score(TEST - TEST_RUL.clip(max=125)).sum(2).mean(1))
    assert results.frontier.index.tolist() == [1]
    assert results.describe(1) == "bias=-1 noise=4"

    shift = results.table.loc[results.baselines["shift"]]
    assert shift.val_score == approx(score(errors[0] + shift["shift"]).mean())
    found = results.versus("shift")
    assert (found.row, found.baseline_row) == (1, shift.name)
    assert found.gain.estimate == approx(shift.val_score - table.val_score[1], rel=0.01)
    assert found.verdict == "better"
    worst = diagnostics.worst_units(results, 1).iloc[0]
    assert worst.rmse == approx(np.sqrt(np.mean(errors[1][:, worst.unit == UNITS] ** 2)))


def test_units_and_not_rows_are_resampled():
    def width(copies):
        rul = np.full(30 * copies, 60.0)
        errors = np.random.default_rng(1).normal(0, [[6], [4]], (2, 30)).repeat(copies, 1)
        made = rj.from_predictions(rul + errors, rul, np.arange(30).repeat(copies), mse=0)
        return np.ptp(made.versus("MSE", "rmse").gain.interval)

    assert width(20) == approx(width(1))


def test_the_interval_holds_for_units_of_unequal_size():
    rng, held = np.random.default_rng(0), []
    units = np.arange(60).repeat(rng.integers(2, 40, 60))
    rul = rng.uniform(20, 120, len(units))
    for _ in range(100):
        errors = rng.normal(0, [[5], [3]], (2, 60))[:, units] + rng.normal(0, 1, (2, len(units)))
        found = rj.from_predictions(rul + errors, rul, units).versus(0, "rmse", pick=1)
        _, low, high = found.gain.interval or (0, -np.inf, np.inf)
        held.append(low <= np.sqrt(26) - np.sqrt(10) <= high and found.gain.interval is not None)
    assert np.mean(held) >= 0.88


def test_a_sweeps_own_predictions_give_its_results(run):
    rows = run.table.index[run.table.method == "branch"]
    ids = np.repeat(run.units.validation, run.truth.validation.shape[1])
    flat = run.members.validation[rows].reshape(len(rows), run.seeds, -1)
    order = np.random.default_rng(0).permutation(len(ids))
    mine = rj.from_predictions(
        flat[..., order],
        capped(run).ravel()[order],
        ids[order],
        points=run.table.loc[rows, ["loss", "early_scale", "late_scale"]],
        mse=0,
        test=(run.test_ensemble[rows], run.truth.test),
    )
    assert mine.scoring.cap == 125
    columns = ["val_rmse", "val_score", "val_late", "test_rmse", "test_score"]
    assert_allclose(mine.candidates[columns], run.table.loc[rows, columns], rtol=1e-5)
    found = rj.compare({"run": run, "mine": mine}).table.query("model == 'mine' and loss == 'nasa'")
    assert len(found) == 3 * 2  # in each view but that of single test models
    assert found[["gain", "low", "high"]].abs().max().max() < 1e-6
    assert found.value.tolist() == approx(found.baseline.tolist(), rel=1e-5)


def test_the_frame_has_each_point_seed_and_fold(results, run):
    frame = results.to_frame().set_index(["point", "seed", "fold"])
    assert len(frame) == len(results.table) * 2 * 3
    errors = (PREDICTIONS - TARGETS)[2, 1, FOLDS == 1]
    assert frame.loc[2, 1, 1][["bias", "val_score"]].tolist() == approx([-3, score(errors).mean()])

    member = run.to_frame().set_index(["point", "seed", "fold"]).loc[3, 1, 2]
    errors = (run.members.validation[3, 1] - capped(run))[run.units.fold == 2]
    assert member.val_mae == approx(np.abs(errors).mean())
    assert member.test_score == approx(
        score(run.members.test[3, 2, 1] - run.truth.test.clip(max=125)).sum()
    )


def test_the_xarray_view(results, run, tmp_path, monkeypatch):
    view = results.to_xarray()
    assert_array_equal(view.prediction[:4], PREDICTIONS)
    assert_array_equal(view.unit, UNITS)
    view = run.to_xarray()
    rmse = np.sqrt(((view.prediction - view.target) ** 2).mean(["seed", "case"]))
    assert_allclose(rmse, view.val_rmse, rtol=1e-5)
    assert_allclose(view.test_prediction.mean(["fold", "seed"]), run.test_ensemble, rtol=1e-5)
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(rj.InputError, match=r"\[xarray\] extra"):
        results.to_xarray()


def test_a_metric_is_added_afterwards_and_becomes_an_axis(results):
    more = results.with_metrics({"over": lambda p, t: p > t + 2}, axes=("rmse", "over"))
    assert_allclose(more.candidates.val_over, (PREDICTIONS > TARGETS + 2).mean((1, 2)))
    assert more.frontier.index.tolist() == [1, 2]
    assert more.picks["over"] == 2
    assert "val_over" in more.to_frame()
    assert "val_over" not in results.table


@pytest.mark.parametrize(
    "options",
    [
        {"points": POINTS, "mse": 0, "test": (TEST, TEST_RUL)},
        {"points": {"model": ["a", "b", "b", "<i>"], "loss": ["x", "y", "z", "z"]}, "mse": -1},
        {"test": (TEST.mean(1), TEST_RUL, np.arange(25) // 2)},
    ],
)
def test_the_summary_the_report_and_the_studies_take_results(options, tmp_path):
    made = rj.from_predictions(PREDICTIONS, RUL, UNITS, cap=125, **options)
    summary = rj.summarise(made)
    assert f"use this point:\n    {made.describe(1)}" in summary
    assert ("beats the best shift" if "mse" in options else "no simpler way") in summary
    page = rj.write_report(made, tmp_path).read_text()
    links = re.findall(r'href="((?!data:)[^"]+)"', page)
    assert "figures/frontier.svg" in links
    assert [link for link in links if not (tmp_path / link).exists()] == []
    assert "<i>" not in page + made._repr_html_()
    assert rj.sensitivity(made).ranking.winners[16, 16] == made.describe(1)
    assert rj.write_comparison({"a": made, "b": made}, tmp_path / "both.html").exists()


def test_a_diverged_point_is_flagged_and_disturbs_no_other():
    broken = np.where(np.arange(4)[:, None, None] == 1, np.nan, PREDICTIONS)
    made = rj.from_predictions(broken, RUL, UNITS, mse=0, cap=125)
    assert made.table.status[:4].tolist() == ["ok", "diverged", "ok", "ok"]
    assert np.isnan(made.table.val_late[1])
    assert "left off the frontier as diverged: 1" in rj.summarise(made)
    without = rj.from_predictions(broken, RUL, UNITS, mse=1, cap=125)
    assert (without.baselines, without.gain) == ({}, None)


def test_what_needs_a_trained_model_says_so(results, folder, data, tmp_path):
    for call in (rj.decode, lambda x: rj.predict(x, data.test), lambda x: rj.save_run(x, tmp_path)):
        with pytest.raises(rj.InputError, match="hold no trained model"):
            call(results)
    with pytest.raises(rj.InputError, match="holds a run"):
        rj.write_report(results, folder)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"predictions": PREDICTIONS.T}, r"must be \[point, row\] or"),
        ({"targets": RUL[:, None]}, "one label for each row"),
        ({"targets": RUL - 1}, "is negative at row"),
        ({"targets": np.where(RUL == 7, np.nan, RUL)}, "missing or infinite"),
        ({"targets": 1000 * RUL}, "scales of 13 and 10 cycles may not apply"),
        ({"units": None}, "give each row's unit"),
        ({"units": UNITS[1:]}, "units has shape"),
        ({"points": POINTS[1:]}, "points has 3 rows, but there are 4"),
        ({"points": {"shift": range(4)}}, "their own column shift"),
        ({"points": {"scale": 3}}, "points must be a frame"),
        ({"mse": 4}, "a point's position"),
        ({"folds": np.arange(len(RUL)) % 2}, "in several folds"),
        ({"test": TEST}, "test must be"),
        ({"test": (TEST[:2], TEST_RUL)}, "4 points, but 2"),
        ({"test": (TEST * np.nan, TEST_RUL)}, "test predictions of point 0"),
        ({"cap": -1}, "cap must be positive"),
        ({"predictions": PREDICTIONS * np.nan}, "every grid point was flagged"),
    ],
)
def test_bad_predictions(changes, complaint):
    with pytest.raises(rj.InputError, match=complaint):
        rj.from_predictions(
            **{"predictions": PREDICTIONS, "targets": RUL, "units": UNITS} | changes
        )


@pytest.mark.parametrize("bias", [-70, 45])
def test_the_shift_reaches_the_best_for_a_very_biased_model(bias):
    made = rj.from_predictions(PREDICTIONS + bias, RUL, UNITS, mse=0, cap=125)
    errors = PREDICTIONS[0] + bias - TARGETS
    least = min(score(errors + shift).mean() for shift in np.arange(-80, 80, 0.1))
    assert made.table.val_score[made.baselines["shift"]] == approx(least, rel=1e-3)


def test_a_table_with_several_rows_to_a_test_unit_is_matched_by_their_labels():
    ids = np.arange(25) // 3
    made = rj.from_predictions(PREDICTIONS, RUL, UNITS, cap=125, test=(TEST, TEST_RUL, ids))
    exact = pd.DataFrame({"unit": ids, "rul": TEST_RUL, "prediction": TEST_RUL.clip(max=125)})
    shuffled = exact.sample(frac=1, random_state=0)
    found = rj.compare({"ours": made, "exact": shuffled}).view("test")
    assert found.query("model == 'exact'").value.tolist() == [0, 0]
    with pytest.raises(rj.InputError, match="several rows for a unit; add a target column"):
        rj.compare({"ours": made, "exact": shuffled.drop(columns="rul")})


def test_the_order_of_the_rows_makes_no_finding():
    order = np.argsort(RUL)
    both = {
        name: rj.from_predictions(PREDICTIONS[..., rows], RUL[rows], UNITS[rows], mse=0, cap=125)
        for name, rows in {"given": slice(None), "sorted": order}.items()
    }
    found = rj.compare(both)
    assert set(found.table.wins.dropna()) == {0.5}
    assert "the same score under all scales" in found.summary().replace("\n", " ")


def test_the_models_of_a_scored_table_can_be_compared(results):
    table = pd.DataFrame({"rul": TEST_RUL, "near": TEST[0, 0], "far": TEST[0, 0] + 30})
    scored = rj.score(table, target="rul", prediction=["near", "far"], cap=125).results
    found = rj.compare({"ours": results, "theirs": scored})
    assert "model=far" in found.summary()
    theirs = found.view("test").query("model == 'theirs' and metric == 'rmse'")
    assert_allclose(theirs.value, scored.table.test_rmse)


def test_the_summary_says_only_what_holds_for_these_predictions():
    ensemble = (TEST[:1].mean(1), TEST_RUL.clip(max=125))
    alone = rj.from_predictions(PREDICTIONS[:1], TARGETS, UNITS, mse=0, cap=125, test=ensemble)
    summary = rj.summarise(alone)
    assert "Test metrics are of the ensemble" in summary
    assert "No loss was trained" in summary
    assert "uncapped" not in summary
