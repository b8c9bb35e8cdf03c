"""Baselines, picks and their guarantees, against known answers and simulated truth."""

import dataclasses
import re

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from conftest import QUICK, capped
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize

import rul_jax as rj
from experiments.populations import QUESTIONS, Population, resampled
from rul_jax.report.advice import advice
from rul_jax.report.summary import conclusions
from rul_jax.run.migrations import _unclipped
from rul_jax.scoring import Scoring

CUTS = (np.arange(16) + 0.5) / 16
UNITS, LABELS = np.arange(40).repeat(16), np.tile(120 * (1 - CUTS), 40)
KINDS = {
    "light": lambda rng, count: (rng.uniform(170, 230, count), 0),
    "weibull": lambda rng, count: (200 * rng.weibull(4, count), 0),
    "early failures": lambda rng, count: (rng.uniform(170, 230, count), rng.exponential(12, count)),
}


def population(kind, rng, count=1500):
    """Models that see a unit's wear ever more clearly, and at first expect the usual life."""
    worn_out, early = KINDS[kind](rng, count)
    life = np.maximum(worn_out - early, 5)[:, None]
    by_wear, by_age = worn_out[:, None] - life * CUTS, np.maximum(190 - life * CUTS, 0)
    guess = CUTS * by_wear + (1 - CUTS) * by_age + rng.normal(0, 5, (count, 1))
    bends = np.linspace(0, 12, 5).reshape(-1, 1, 1, 1)
    noisy = guess + rng.normal(0, 2, (6, count, 16))
    predictions = np.clip(noisy - bends * np.sin(noisy.clip(0, 150) / 60), 0, 125)
    points = pd.DataFrame({"late_scale": [np.nan, 14, 10, 7, 5]})
    return Population(
        np.float32(predictions), np.minimum(life * (1 - CUTS), 125), points, Scoring()
    )


def test_the_verdict_and_the_guarantee_over_simulated_fleets():
    rng, found = np.random.default_rng(0), {}
    for kind in KINDS:
        everyone = population(kind, rng)
        found[kind] = pd.DataFrame(
            resampled(everyone.study(40, rng), everyone) for _ in range(70)
        ).astype(float)
    held = pd.concat(found)
    intervals = held[list(QUESTIONS)]
    assert intervals.notna().all(axis=None)
    assert intervals.mean(axis=1).groupby(level=0).mean().min() >= 0.85
    assert intervals.mean(axis=None) >= 0.92
    assert held["limit at 95%"].count() >= 50  # of the 210 fleets; the rest are refused a pick
    assert held["limit at 95%"].mean() >= 0.95 > 0.85 > held["plain limit"].mean()


def results_of(*errors, **options):
    predictions = LABELS + np.stack(np.broadcast_arrays(*errors, LABELS)[:-1])
    return rj.from_predictions(predictions, LABELS, UNITS, mse=0, cap=125, **options)


def noise(seed, sd=5.0):
    return np.random.default_rng(seed).normal(0, sd, len(LABELS))


def mean_score(errors):
    return np.expm1(np.maximum(-errors / 13, errors / 10)).mean()


def test_the_planned_point_is_apart_from_the_picked_one():
    points = {"early_scale": [np.nan, 13, 13], "late_scale": [np.nan, 10, 7]}
    made = results_of(noise(0, 8), noise(1, 6), noise(2, 4), points=points)
    assert (made.planned, made.versus().row, made.versus(pick="score").row) == (1, 1, 2)
    assert "named in advance, late_scale=10," in rj.summarise(made)
    elsewhere = results_of(noise(0, 8), noise(1, 6), noise(2, 4), points=points, late_scale=9)
    assert (elsewhere.planned, elsewhere.versus().row) == (None, 2)
    assert elsewhere.versus(pick="planned") is None


def test_affine_finds_the_least_of_the_metric_in_question():
    errors = 0.25 * LABELS + 6 + noise(0)
    made, raw = results_of(errors, noise(1)), LABELS + errors
    assert made.versus("affine", "rmse").correction == approx(np.polyfit(raw, LABELS, 1), abs=0.1)
    least = optimize.minimize(lambda x: mean_score(x[0] * raw + x[1] - LABELS), [0.8, 0]).fun
    assert made.table.val_score[made.baselines["affine"]] == approx(least, rel=1e-3)
    assert made.versus("affine").baseline_row == made.baselines["affine"]
    assert (made.versus("shift").verdict, made.versus("affine").verdict) == ("better", "worse")


@pytest.mark.parametrize("baseline", ["shift", "affine"])
def test_a_folds_baseline_ignores_its_own_units(baseline):
    """Only the first fold is late, so what the others fit does nothing for it."""
    folds = UNITS % 4
    made = results_of(np.where(folds == 0, 20.0, 0), noise(1), folds=folds)
    assert made.table.val_score[made.baselines[baseline]] < 0.8 * np.expm1(2) / 4
    assert made.versus(baseline).gain.baseline > np.expm1(2) / 4


def test_a_mere_shift_gains_nothing_at_an_equal_share_late_or_rmse():
    errors = noise(0) - noise(0).mean()
    made = results_of(errors, errors - 4)
    assert made.versus("MSE", "rmse", 1).verdict == "worse"
    for baseline in ("shift", "affine"):
        found = made.versus(baseline, "rmse", 1, equal="late")
        assert found.gain.share.estimate == approx(0, abs=0.02)
        assert found.correction.apply(60) == approx(56, abs=0.3)
    steep = results_of(errors, errors - 0.5, early_scale=40, late_scale=4)
    assert steep.versus("shift", pick=1).gain.share.estimate < -0.3
    assert steep.versus("shift", pick=1, equal="rmse").gain.share.estimate == approx(0, abs=0.03)
    with pytest.raises(rj.InputError, match="cannot be moved"):
        made.versus("MSE", equal="rmse")


def test_any_metric_has_a_gain():
    metrics = {
        "terms": lambda p, t: jnp.abs(p - t),
        "mean": lambda p, t: np.abs(p - t).mean(),
        "root": lambda p, t: np.sqrt(np.mean((p - t) ** 2)),
    }
    made = results_of(noise(0, 6) + 2, noise(1), metrics=metrics)
    for own, built_in in {"terms": "mae", "mean": "mae", "root": "rmse"}.items():
        for baseline in ("MSE", "affine"):
            found, expected = (made.versus(baseline, x).gain.share for x in (own, built_in))
            assert found == approx(expected, abs=0.01)
    late = made.table.val_late
    assert made.versus("MSE", "late").gain.share.estimate == approx(1 - late[1] / late[0])
    assert made.versus("MSE", "bias").verdict == "better"


def test_an_extreme_gets_no_interval():
    made = results_of(noise(0), noise(1), metrics={"worst": lambda p, t: np.abs(p - t).max()})
    found = made.versus("MSE", "worst")
    assert (found.gain.interval, found.verdict) == (None, "unclear")
    assert "too few of the units" in found.reason


def test_every_pick_among_equal_models_is_judged_without_its_luck():
    rng, gains = np.random.default_rng(0), []
    for _ in range(12):
        made = results_of(*rng.normal(0, 5, (33, len(LABELS))))
        picks = "score", "knee", "advised", made.row("advised")
        gains.append([made.versus(0, pick=pick).gain.share.estimate for pick in picks])
    *judged, as_given = np.mean(gains, 0)
    assert as_given > 0.05
    assert np.abs(judged).max() < as_given / 2


def test_a_baseline_that_cannot_reach_an_equal_rmse_says_so():
    made = results_of(noise(0, 10), noise(0, 5))
    assert not made.versus("affine", equal="rmse").is_matched
    assert "No slope and offset can match the best trained loss in RMSE." in rj.summarise(made)


def test_a_constant_model_gets_no_slope():
    made = results_of(33.3 - LABELS, noise(0))
    assert made.versus("affine", "rmse").correction == approx((1, 60 - 33.3), abs=0.5)


def test_a_guarantee_heeds_a_metric_that_has_no_value_at_zero():
    made = results_of(noise(0), metrics={"smape": lambda p, t: abs(p - t) / (abs(p) + abs(t))})
    for limit in (0.001, 1.01 * made.table.val_smape.min(), np.nan):
        with pytest.raises(rj.InputError, match="val_smape at most"):
            made.pick(val_smape=limit, confidence=0.95)


def test_scores_far_apart_are_clearly_so():
    late = np.random.default_rng(0).exponential(14, 40)[UNITS]
    found = results_of(noise(0, 8) + late, noise(1, 8)).versus("MSE")
    assert found.tails and found.verdict == "better"


@pytest.mark.parametrize(("units", "has_interval"), [(19, False), (20, True)])
def test_an_interval_of_the_score_takes_twenty_failures(units, has_interval):
    kept = units > UNITS
    predictions = (LABELS + np.stack([noise(0, 9), noise(1)]))[:, kept]
    made = rj.from_predictions(predictions, LABELS[kept], UNITS[kept], mse=0, cap=125)
    assert (made.gain is not None, made.versus().reason is None) == (has_interval,) * 2
    assert made.versus("MSE", "rmse").verdict == "better"


def test_the_advice_gives_up_no_accuracy_for_a_score_that_is_not_clearly_lower():
    errors, others = noise(0, 4), noise(1, 4)
    options = {"early_scale": 30, "late_scale": 5}
    made = results_of(noise(2, 9), errors - 2.6, others - 3, errors, **options)
    assert (made.picks["rmse"], made.picks["score"], made.best_trained) == (3, 2, 1)
    assert made.versus(3, pick=2).verdict == "better"
    assert made.versus(1, pick=2).verdict == "unclear"
    assert advice(made)[0].startswith("For the lowest RMSE at a score that is not clearly worse")


def test_the_advice_is_not_a_point_whose_worst_errors_the_clip_hides():
    accurate = noise(0, 4)
    accurate[0] = 90
    made = results_of(noise(1, 12), accurate, noise(2, 6))
    assert made.versus(1, pick=2).verdict != "better"
    assert (made.picks["rmse"], made.best_trained) == (1, 2)


@pytest.mark.parametrize("baseline", ["shift", "affine"])
def test_the_advised_code_reproduces_its_row(run, data, baseline):
    row, advised = run.baselines[baseline], dataclasses.replace(run)
    vars(advised)["best_trained"] = row
    code = advice(advised)[1].splitlines()[1]
    followed = eval(code, {"jnp": jnp, "predictions": run.unclipped[0]})
    assert run.unclipped.max() > run.scoring.cap
    assert mean_score(followed - capped(run)) == approx(run.table.val_score[row], rel=1e-5)

    raw, model = run.model("MSE", fold=1, seed=0, clip=False), run.model(row, fold=1, seed=0)
    inputs = raw.inputs(data.test)
    assert_allclose(eval(code, {"jnp": jnp, "predictions": raw(inputs)}), model(inputs), atol=1e-4)
    assert_allclose(model(inputs), run.members.test[row, 1, 0], atol=0.02)


def test_an_earlier_format_gets_its_raw_predictions_back_from_its_shifts(run):
    found, reach = _unclipped(run.table, run.members.validation), run.scoring.cap / 4
    assert_allclose(found, run.unclipped.clip(-reach, run.scoring.cap + reach), atol=1e-4)


def test_compare_takes_the_affine_baseline(run):
    table = rj.compare([run], against="affine").view("validation", "single")
    (gain,) = table.query("loss == 'mse' and metric == 'score'").gain
    assert gain == approx(run.versus("affine", pick="MSE").gain.share.estimate)


def test_a_baseline_stands_in_where_no_candidate_meets_a_limit():
    made = results_of(noise(0), noise(1) - 1)
    assert made.pick(val_late=0.5) == 1
    shifts = made.table.query("role == 'shift' and val_late <= 0.1")
    assert made.pick(val_late=0.1) == shifts.val_rmse.idxmin()


def test_a_guarantee_in_a_bounded_metric_of_ones_own_and_none_in_an_unbounded_one():
    made = results_of(noise(0), noise(1), metrics={"over": lambda p, t: np.mean(p > t)})
    assert made.pick(val_over=0.3, confidence=0.95) == made.pick(val_late=0.3, confidence=0.95)
    with pytest.raises(rj.InputError, match="no number of units"):
        made.pick("val_score", val_rmse=6, confidence=0.95)
    worst = made.with_metrics({"worst": lambda p, t: np.max(p - t)})
    with pytest.raises(rj.InputError, match="needs a mean"):
        worst.pick(val_worst=20, confidence=0.95)
    with pytest.raises(rj.InputError, match="confidence must be"):
        made.pick(val_late=0.3, confidence=95)


def test_the_units_that_a_guarantee_asks_for_are_enough_and_far_fewer_are_not():
    def pick(units):
        labels = np.tile([90.0, 50, 10], units)
        made = rj.from_predictions(labels - 1, labels, np.arange(units).repeat(3), cap=125)
        return made.pick(val_late=0.02, confidence=0.95)

    with pytest.raises(rj.InputError, match="would take about") as refusal:
        pick(40)
    needed = int(re.search(r"about (\d+) units", str(refusal.value))[1])
    assert pick(round(1.05 * needed)) == 0
    with pytest.raises(rj.InputError):
        pick(round(0.9 * needed))


def test_the_flag_makes_a_limit_pick_that_the_folder_keeps(cli, refused, tmp_path):
    flags = ["--epochs", 2, "--seeds", 1, "--grid", "late_scale=10", "--confidence", 0.9]
    assert "give max_late" in refused("sweep", *flags, "--out", tmp_path)
    assert "limit" in cli("sweep", *flags, "--max-late", 0.3, "--out", tmp_path)
    run = rj.load_run(tmp_path)
    assert run.picks["limit"] == run.pick(val_late=0.3, confidence=0.9) != run.pick(val_late=0.3)
    assert "confidence = 0.9" in (tmp_path / "repeat.toml").read_text()


def test_a_model_that_fails_on_the_test_units_says_so_first(run):
    assert "Do not rely" not in rj.summarise(run)
    is_rule = run.table.role == "rule"
    failed = dataclasses.replace(run, table=run.table.assign(test_rmse=np.where(is_rule, 35, 42.0)))
    first = conclusions(failed)[0].text
    assert "worse than age alone, with an RMSE of 42.00 against 35.00" in first
    assert failed.recommended == run.recommended


def test_a_run_with_no_validation_units_says_that_it_has_no_control(data):
    run = rj.run_sweep(data, grid={"late_scale": [10]}, **QUICK | {"folds": 0})
    assert "no shift or affine baseline" in rj.summarise(run)
