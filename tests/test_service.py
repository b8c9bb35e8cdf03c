"""Survival, weights, policies and bounds, against simulated truth."""

import numpy as np
import pandas as pd
import pytest
from conftest import QUICK
from fleets import SENSORS, records
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import rul_jax as rj
from rul_jax.data import Roles, from_frame
from rul_jax.features import forest
from rul_jax.fleet.censoring import row_weights
from rul_jax.survival import Lives, kaplan_meier, residual_life

COSTS = rj.Costs(10, 1, 5)


def watched(count, seed=0, late=0.0, follow_up=np.inf):
    """Weibull lives that are watched from a random age for a random time, and their true ends."""
    rng = np.random.default_rng(seed)
    life, entry = 100 * rng.weibull(3, count), late * rng.random(count) * (rng.random(count) < 0.7)
    end = entry + follow_up * rng.uniform(0.2, 1, count)
    seen = life > entry
    return Lives(entry, np.minimum(life, end), life <= end, np.ones(count)).take(seen), life[seen]


@pytest.mark.parametrize("late", [0, 60])
def test_survival_agrees_with_lifelines(late):
    lifelines = pytest.importorskip("lifelines")
    lives, _ = watched(400, late=late, follow_up=120)
    lives = lives._replace(entry=lives.entry // 1, exit=np.ceil(lives.exit))  # so there are ties
    lives = lives._replace(weight=np.where(lives.failed, 1.0, 3.0))
    theirs = lifelines.KaplanMeierFitter().fit(
        lives.exit, lives.failed, entry=lives.entry, weights=lives.weight
    )
    ages, curve = np.arange(150), kaplan_meier(lives)
    assert_allclose(curve.at(ages), theirs.survival_function_at_times(ages), atol=1e-9)
    share = theirs.survival_function_at_times(np.arange(50, 90)).to_numpy()
    expected = share.sum() / theirs.survival_function_at_times(49).item()
    assert residual_life(lives, np.array([50.0]), 40) == approx(expected)


def test_a_lone_early_failure_does_not_end_the_curve():
    lives = Lives(np.r_[0.0, [9] * 9], np.r_[5.0, 10:19], np.ones(10, bool), np.ones(10))
    assert kaplan_meier(lives).at(np.array([6, 18])).tolist() == [0.75, 0]


def test_weighted_labels_have_the_mean_of_whole_lives():
    lives, _ = watched(3000, follow_up=200)
    _, life = watched(30_000, seed=1)
    frame = pd.DataFrame({"unit": np.arange(3000).repeat(np.ceil(lives.exit).astype(int))})
    frame = frame.assign(age=frame.groupby("unit").cumcount() + 1, failed=lives.failed[frame.unit])
    fleet = from_frame(frame, Roles(unit="unit", time="age", failed="failed"))
    weights, labels = row_weights(fleet, 60), fleet.rul.clip(max=60)
    for age in (30, 60, 90):
        now, true = fleet.true_age == age, (np.ceil(life[life > age - 1]) - age).clip(max=60).mean()
        assert np.average(labels[now], weights=weights[now]) == approx(true, rel=0.03)
    only_failed = labels[(fleet.true_age == 30) & ~fleet.per_row(fleet.censored)].mean()
    assert only_failed < 0.97 * (np.ceil(life[life > 29]) - 30).clip(max=60).mean()


@pytest.mark.parametrize(("late", "follow_up"), [(0, np.inf), (0, 150), (80, 100)])
@pytest.mark.parametrize("noise", [None, 4])
def test_a_policys_figures_hold_under_censoring_and_late_entry(late, follow_up, noise):
    def planned(life):
        alarms = np.random.default_rng(2).normal(life - 9, noise or 0).clip(min=1)
        return alarms if noise else np.full(len(life), np.inf)

    lives, life = watched(6000, late=late, follow_up=follow_up)
    _, everyone = watched(200_000, seed=1)
    replaced = np.minimum(planned(everyone), 110 if noise else 50)
    missed = np.mean(everyone < replaced)
    cost = (1 + 9 * missed) / np.minimum(everyone, replaced).mean()

    in_time = planned(life) > lives.entry  # the others would have been replaced by then
    found = rj.maintenance.outlook(
        lives.take(in_time), planned(life)[in_time], replaced.max(), COSTS
    )
    assert found.missed == approx(missed, abs=0.015)
    assert found.cost_rate == approx(cost, rel=0.12)


def test_the_best_age_on_few_failures_does_not_promise_too_much():
    _, everyone = watched(100_000, seed=999)
    ratios = []
    for seed in range(30):
        lives, never = watched(15, seed)[0], np.full(15, np.inf)
        found = {age: rj.maintenance.outlook(lives, never, age, COSTS) for age in range(5, 100, 2)}
        age = min(found, key=lambda age: found[age].cost_rate)
        true = (1 + 9 * np.mean(everyone < age)) / np.minimum(everyone, age).mean()
        ratios.append(true / found[age].cost_rate)
    assert 0.85 < np.median(ratios) < 1.2


def test_an_alarm_at_the_failure_is_a_miss_and_survivors_have_life_left():
    lives, life = watched(50)
    assert rj.maintenance.outlook(lives, life, 999, COSTS).missed == approx(1)
    cohort = lives._replace(exit=life.clip(max=70), failed=life < 70)
    assert 20 < residual_life(cohort, np.array([70.0]), 30) < 30
    assert not rj.maintenance.lower_bound(np.array([40.0, 90]), np.r_[[np.inf] * 6, 0], 100).any()


def test_a_text_that_marks_some_failures_is_no_feature():
    failed = YOUNG.groupby("unit").failed.transform("any")
    table = YOUNG.drop(columns="left").assign(
        shop=np.where(failed & (YOUNG.unit < 20), "north", "none")
    )
    assert rj.inspect(table).fleet.columns == tuple(SENSORS)


def test_a_policys_intervals_hold_the_truth():
    _, everyone = watched(200_000, seed=999)
    missed = np.mean(everyone < 60)
    true = (1 + 9 * missed) / np.minimum(everyone, 60).mean(), missed
    held = []
    for seed in range(20):
        lives, _ = watched(150, seed, follow_up=130)
        found = rj.maintenance.outlook_intervals(lives, np.full(150, np.inf), 60, COSTS)
        held.append([i.low <= value <= i.high for i, value in zip(found, true, strict=True)])
    assert (np.sum(held, axis=0) >= 17).all()


def test_bounds_hold_at_every_age_and_rise_with_the_prediction():
    def fleet(count, seed):
        """The young are as hard to foretell as the old are easy, at the same predictions."""
        rng = np.random.default_rng(seed)
        ages, predictions = rng.uniform(0, 100, (2, count, 20))
        return predictions, rng.normal(predictions, np.where(ages < 25, 20, 3)), ages

    predictions, targets, ages = fleet(200, 0)
    margins = rj.maintenance.safety_margins(
        predictions, targets, 100, 0.9, weights=0 * ages + 1, ages=ages
    )
    predictions, targets, ages = fleet(2000, 1)
    holds = rj.maintenance.lower_bound(predictions, margins, 100) <= targets.clip(min=0)
    assert holds[ages < 25].mean() > 0.88
    bounds = rj.maintenance.lower_bound(
        np.linspace(0, 100, 999), np.array([1, 9, 2, 30, 4, 20, 3]), 100
    )
    assert (np.diff(bounds) >= 0).all()
    assert bounds[-1] == 97


def test_trees_find_a_step_among_noise():
    import jax

    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 6)).astype(np.float32)
    y = np.float32((x[:, 2] > 0.5) & (x[:, 4] < 0))
    trees = forest.grow(
        jax.random.key(0), x, y, np.ones_like(y), rng.integers(2000, size=(10, 999))
    )
    errors = np.asarray(forest.predict(trees, x[2000:])).mean(0) - y[2000:]
    assert np.mean(errors**2) < 0.1 * y.var()


WHOLE = records(count=60)
STOP = np.random.default_rng(0).uniform(60, 150, 60)
YOUNG = WHOLE[WHOLE.cycle <= STOP[WHOLE.unit]].assign(failed=lambda t: t.left == 0)
OPTIONS = QUICK | {"grid": {"late_scale": [3]}, "epochs": 30}


@pytest.fixture(scope="module")
def young(tmp_path_factory):
    folder = tmp_path_factory.mktemp("young")
    table = YOUNG.drop(columns="left").assign(make=np.where(YOUNG.unit % 2, "A", "B"))
    rj.run_sweep(table, folder, features="trees", **OPTIONS)
    table.to_csv(folder / "today.csv")
    return folder


def test_running_units_are_validated_and_only_they_are_ranked(young, cli):
    run, failed = rj.load_run(young), YOUNG.groupby("unit").failed.any()
    assert (len(run.units.validation), run.failures) == (60, failed.sum())
    assert run.data.columns[-2:] == ["make=A", "make=B"]
    unknown = (run.truth.validation < run.scoring.cap) & ~run.units.lives.failed[:, None]
    assert_array_equal(run.truth.weights == 0, unknown)
    assert run.versus("age", "rmse", "MSE").gain.share.low > 0.2

    costs = "--failure-cost", 10, "--replacement-cost", 1, "--lead-time", 5
    said = cli("predict", young, young / "today.csv", "--out", young / "out.csv", *costs)
    found = pd.read_csv(young / "out.csv")
    assert set(found.unit) == set(failed.index[~failed])
    assert said.startswith(f"Order replacements for these {found['replace'].sum()} units now")
    left = YOUNG.groupby("unit").left.min()[found.unit].to_numpy()
    assert found["replace"][left < 5].all()
    assert not found["replace"][left > 40].any()


def test_no_tree_answers_for_a_unit_that_it_grew_on():
    """With pure noise to learn from, a guess that had seen the labels would follow them."""
    noise = WHOLE.assign(
        **dict(
            zip(SENSORS, np.random.default_rng(0).normal(size=(3, 60))[:, WHOLE.unit], strict=True)
        )
    )
    fleet = from_frame(noise, Roles(unit="unit", time="cycle", sensors=SENSORS))
    features, everyone = rj.features.Trees(time_scale=50), np.ones(60, bool)
    (scaler,) = features.fit(fleet, [everyone])
    rows = fleet.first[fleet.life > 65] + 65

    def follows(inputs):
        return np.corrcoef(inputs[rows, -1], fleet.rul[rows].clip(max=50))[0, 1]

    assert follows(features.apply(scaler, fleet)) > 0.8
    assert follows(features.apply_in_training(scaler, fleet, fleet, everyone)) < 0.3


def test_a_unit_older_than_the_records_is_flagged_and_replaced(young):
    run = rj.load_run(young)
    old = WHOLE[(WHOLE.unit == 0) & (WHOLE.left > 60)].drop(columns="left").assign(make="A")
    old = old.assign(cycle=np.linspace(1, 200, len(old)))
    found = rj.predict(run, old, decision=rj.decide(run, COSTS)).iloc[0]
    assert ("older than" in found.reason, found.lower_bound, found["replace"]) == (True, 0, True)


def test_sensors_that_add_nothing_to_age():
    rng = np.random.default_rng(0)
    table = WHOLE.drop(columns="left").assign(**{s: rng.normal(size=len(WHOLE)) for s in SENSORS})
    run = rj.run_sweep(table, features="history", **OPTIONS)
    assert "\nThe sensors do not clearly add to age" in rj.summarise(run)
    today = table[table.cycle <= 20 + table.unit]
    assert rj.predict(run, today).equals(rj.predict(run, today, pick="age"))
    decision = rj.decide(run, COSTS)
    assert decision.threshold == -np.inf
    assert 30 < decision.age < 70
    assert "do not clearly add" in decision.advice


def test_a_straight_line_to_the_threshold_wins_where_wear_is_straight():
    table = WHOLE[WHOLE.unit < 8]
    gauge = table.cycle / (table.cycle + table.left)
    run = rj.run_sweep(
        table[["unit", "cycle"]].assign(gap=gauge),
        fails_when="gap>=1",
        features="history",
        **OPTIONS,
    )
    assert run.recommended == run.rules["threshold"]
    found = rj.predict(run, table[["unit", "cycle"]].assign(gap=gauge)[table.left >= 7])
    assert_allclose(found.prediction, 7, atol=0.01)
    decision = rj.decide(run, COSTS)
    assert (decision.threshold, "8 failures" in decision.advice) == (None, True)


def test_a_clock_is_an_age_unless_it_is_a_calendar():
    start = np.random.default_rng(0).integers(1, 60, 60)[WHOLE.unit]
    table = WHOLE.drop(columns="left").rename(columns={"cycle": "time"})
    late = rj.inspect(table[(table.time >= start) | (WHOLE.left < 5)])
    assert_array_equal(late.fleet.lives.exit, WHOLE.groupby("unit").cycle.max())
    assert f"median {np.median(late.fleet.lives.exit):g}" in str(late)
    calendar = table.assign(time=table.time + 3 * start)
    assert not rj.inspect(calendar).fleet.lives.entry.any()
    assert rj.inspect(calendar, clock="age").fleet.lives.entry.all()
