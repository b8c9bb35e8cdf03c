"""The verdict, the diagnostics and the tail calibration, on predictions with known errors."""

import re

import numpy as np
import pandas as pd
import pytest
from conftest import capped, with_errors
from numpy.testing import assert_allclose
from pytest import approx

import rul_jax as rj
from rul_jax.methods.distribution import calibrate_tails
from rul_jax.report import claims
from rul_jax.report.advice import advice
from rul_jax.scoring import Scoring
from rul_jax.study import diagnostics


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [(5, 10, "beats"), (10, 5, "loses to"), (5, 5, "cannot be told from")],
)
def test_the_verdict_states_the_true_gain(run, ours, theirs, words):
    made = with_errors(run, ours, theirs)
    gain = np.expm1(theirs / 10) - np.expm1(ours / 10)
    assert_allclose(made.gain, gain, atol=1e-6)
    assert f"late_scale=10, {words} the best shift" in claims.verdict(made)
    stated = re.search(r"gain in mean score is (\S+)%", claims.verdict(made))[1]
    assert float(stated) == approx(100 * gain / np.expm1(theirs / 10), abs=0.5)


def test_errors_beyond_the_clip_are_counted_and_a_reversal_comes_first(run):
    made = with_errors(run, np.where(np.arange(30) == 7, 90, 2)[:, None], 25)
    found, (ours, theirs) = made.versus(), made.versus().tails
    clipped = (np.expm1(5) + 29 * np.expm1(0.2)) / 30
    assert found.gain.estimate == approx(np.expm1(2.5) - clipped, rel=1e-4)
    assert (ours.errors, theirs.errors) == (2 * 64, 0)
    assert ours.score == approx(made.table.val_score[found.row])
    assert found.is_reversed
    assert found.gain.wins.estimate == approx(29 / 30)
    assert claims.verdict(made).startswith("Errors beyond 50 cycles would reverse")
    assert "128 for this point, against 0 for shift" in claims.verdict(made)
    assert rj.power(made).is_floor
    assert (
        not with_errors(run, np.where(np.arange(30) == 7, 51, 2)[:, None], 25).versus().is_reversed
    )


def test_the_verdict_quotes_the_power_where_it_cannot_tell(run):
    errors = 6 + np.tile([-1.0, 1], 15)[:, None]
    made = with_errors(run, errors, 6)
    scores = np.expm1(errors / 10)
    expected = (2.8016 * scores.std(ddof=1) / scores.mean() / np.log(0.97)) ** 2 + 1.92
    assert rj.power(made, gain=0.03)[:2] == (approx(expected, abs=1.5), 2)
    units = int(float(f"{rj.power(made, 0.01).units:.2g}"))
    assert f"1% over shift four times in five would take about {units:,} units" in claims.verdict(
        made
    )
    with pytest.raises(rj.InputError, match="gain is a share"):
        rj.power(made, gain=3)


def test_the_advice_can_be_pasted_and_names_a_shift_that_wins(run):
    is_nasa = (run.table.loss == "nasa").to_numpy()[:, None, None, None]
    made = with_errors(run, np.where(is_nasa, 2, 8), 5)
    _, call = advice(made)
    assert call.endswith("(predictions, targets, early_scale=8, late_scale=5, linear_beyond=50)")
    assert eval(call, {"rj": rj, "predictions": 15.0, "targets": 10.0}) == approx(np.e - 1)
    beaten = with_errors(run, 8, 5)
    assert beaten.best_trained == beaten.baselines["shift"]
    assert "subtract 31.25 cycles from each raw prediction" in advice(beaten)[0]


def test_only_labels_below_the_cap_can_be_late(run):
    is_late = np.arange(30)[:, None] < 12
    below = capped(run) < run.scoring.cap
    made = with_errors(run, np.where(is_late & below, 1, -1), 0)
    assert below.mean() < 0.8
    assert made.table.val_late[1] == approx((is_late & below).sum() / below.sum())
    table = pd.DataFrame({"target": [10, 20, 200, 300], "model": [15, 15, 130, 125]})
    assert rj.score(table, cap=125).metrics.set_index("metric").estimate["late_share"] == 0.5


def test_worst_units_and_life_stages(run):
    by_unit = np.where(np.arange(30) == 7, 20, 0)[:, None] + 2
    worst = diagnostics.worst_units(with_errors(run, by_unit, 0), 1).iloc[0]
    share = np.expm1(2.2) / (np.expm1(2.2) + 29 * np.expm1(0.2))
    assert worst.tolist() == ["8", approx(share), approx(22), approx(22), run.units.life[7]]

    near_failure = np.where(capped(run) < 25, -13, 0)
    stages = diagnostics.life_stages(with_errors(run, near_failure, 0), 1).set_index("true RUL")
    assert stages.loc["0 to 25"].tolist() == approx([13, -13, 0, np.e - 1])
    assert not stages.iloc[1:].fillna(0).to_numpy().any()
    assert stages.late.isna().tolist() == [False] * 5 + [True]


def test_trajectory_metrics(run):
    rul = run.truth.validation
    made = with_errors(run, np.where(rul > 40, -30, 0), 0)
    found = diagnostics.trajectory_metrics(made, {"poor": 1, "exact": made.baselines["shift"]})
    poor, exact = found.drop(columns="model").to_numpy()
    assert exact == approx([rul[:, 0].mean(), 1, 1, 0])
    assert poor[0] == approx(rul.max(1, where=rul <= 40, initial=0).mean())
    assert poor[1:3] == approx([0, np.mean(1 - 60 / rul[:, 0])], abs=0.02)


@pytest.mark.parametrize("factor", [0.7, 1, 1.75])
def test_calibration_finds_the_factor_that_the_spread_is_off_by(factor):
    rng = np.random.default_rng(0)
    targets = rng.normal(62, 12, (400, 500))
    normals = np.broadcast_to([62, 12 / factor], (1, 400, 500, 2)).astype(np.float32)
    scoring = Scoring(early_scale=30, late_scale=8)
    found = calibrate_tails(normals, targets, np.arange(400) % 2, 2, scoring, 125.0)
    assert found == approx([factor] * 3)


def test_a_folds_factor_ignores_its_own_units():
    spread = np.where(np.arange(400) % 2, 14, 5.6)[:, None]
    targets = np.random.default_rng(0).normal(62, spread, (400, 500))
    normals = np.broadcast_to([62, 8], (1, 400, 500, 2)).astype(np.float32)
    found = calibrate_tails(normals, targets, np.arange(400) % 2, 2, Scoring(125, 30, 8), 125.0)
    assert found[:2] == approx([1.75, 0.7])
