"""The verdict, the diagnostics and the tail calibration, on predictions with known errors."""

import dataclasses
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

from rul_jax.methods import Outcome
from rul_jax.methods.distribution import calibrate_tails
from rul_jax.report import summary
from rul_jax.run.assembly import tabulate
from rul_jax.scoring import Scoring
from rul_jax.study import diagnostics


def with_errors(run, candidates, shifts):
    """The run, as if its candidates and its shifts had made these errors."""
    is_shift = (run.table.method == "shift").to_numpy()[:, None, None, None]
    errors = np.where(is_shift, shifts, candidates) + np.zeros(run.members.validation.shape)
    members = run.members._replace(validation=(run.val_targets + errors).astype(np.float32))
    rows = run.table[["method", "loss", *run.constants, "shift", "member", "status", "candidate"]]
    table = tabulate(Outcome(rows, members), run.truth, run.scoring, run.constants)
    return dataclasses.replace(run, members=members, table=table)


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [(5, 10, "The pick beats"), (10, 5, "The pick loses to"), (5, 5, "cannot tell")],
)
def test_the_verdict_states_the_true_gain(run, ours, theirs, words):
    made = with_errors(run, ours, theirs)
    gain = np.expm1(theirs / 10) - np.expm1(ours / 10)
    assert_allclose(made.gain, gain, atol=1e-6)
    assert words in summary.verdict(made)
    stated = re.search(r"gain in score is (\S+)%", summary.verdict(made))[1]
    assert float(stated) == approx(100 * gain / np.expm1(theirs / 10), abs=0.05)


def test_worst_units_and_life_stages(run):
    by_unit = np.where(np.arange(30) == 7, 20, 0)[:, None] + 2
    worst = diagnostics.worst_units(with_errors(run, by_unit, 0), 1).iloc[0]
    share = np.expm1(2.2) / (np.expm1(2.2) + 29 * np.expm1(0.2))
    assert worst.tolist() == ["8", approx(share), approx(22), approx(22), run.units.life[7]]

    near_failure = np.where(run.val_targets < 25, -13, 0)
    stages = diagnostics.life_stages(with_errors(run, near_failure, 0), 1).set_index("true RUL")
    assert stages.loc["0 to 25"].tolist() == approx([13, -13, 0, np.e - 1])
    assert not stages.iloc[1:].to_numpy().any()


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
