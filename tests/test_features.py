import dataclasses

import numpy as np
import pandas as pd
import pytest
from conftest import QUICK
from numpy.testing import assert_allclose, assert_array_equal

import rul_jax as rj
from rul_jax.data import Scaling, simulate, split_units
from rul_jax.features import FEATURES, Function
from rul_jax.fleet.scaling import alike, channels, standardise
from rul_jax.sweep import Problem

both_kinds = pytest.mark.parametrize("kind", ["history", "window"])


def everyone(fleet):
    return np.ones(len(fleet.units), bool)


def fit_scaler(fleet, units, kind):
    return FEATURES[kind]().fit(fleet, [units])[0]


def featurise(scaler, fleet, kind, cap):
    return FEATURES[kind](time_scale=cap).apply(scaler, fleet)


def test_simulator_is_seeded():
    assert simulate(seed=1).train.digest() == simulate(seed=1).train.digest()
    assert simulate(seed=1).train.digest() != simulate(seed=2).train.digest()


@both_kinds
def test_later_rows_and_other_units_change_no_feature(data, kind):
    fleet, rng = data.train, np.random.default_rng(0)
    gappy = np.where(rng.random(fleet.readings.shape) < 0.1, np.nan, fleet.readings)
    kept = fleet.per_row(np.arange(30) % 2 == 1) & (fleet.age < 20)
    changed = np.where(kept[:, None], gappy, rng.permutation(gappy))
    scaler = fit_scaler(fleet, everyone(fleet), kind)
    before, after = (
        np.asarray(featurise(scaler, dataclasses.replace(fleet, readings=x), kind, 125))
        for x in (gappy, changed)
    )
    assert np.isfinite(before).all()
    assert_array_equal(before[kept], after[kept])
    assert not np.allclose(before[~kept], after[~kept])


def test_history_matches_its_formula_with_uneven_time(data):
    fleet = dataclasses.replace(data.train, age=data.train.age**1.2)
    scaler = fit_scaler(fleet, everyone(fleet), "history")
    rows = slice(fleet.first[3], fleet.first[3] + 60)
    x, age = standardise(scaler, fleet.readings[rows]) @ scaler.projection, fleet.age[rows]
    means = [np.average(x, 0, np.exp((age - age[-1]) / memory)) for memory in (5, 12, 30, np.inf)]
    baseline = np.average(x, 0, np.exp(-((age / 75) ** 2)))
    expected = [baseline / 2, means[1] - baseline, *(-3 * np.diff(means, axis=0))]
    found = featurise(scaler, fleet, "history", 125)[rows][-1]
    assert_allclose(found[:-1], np.concatenate(expected), atol=1e-4)


@pytest.mark.parametrize("conditions", [1, 3, 6])
@pytest.mark.parametrize("settings", [(), ("load",)])
def test_conditions_are_found_and_taken_out(conditions, settings):
    fleet = dataclasses.replace(simulate(20, 0, conditions=conditions).train, settings=settings)
    fleet.readings[:, 1] = np.float32(0.1) * np.round(fleet.readings[:, 0])  # dead per condition
    scaler = fit_scaler(fleet, everyone(fleet), "window")
    assert len(scaler.mean) == conditions
    assert not scaler.gain[:, 1].any()
    sensors = standardise(scaler, fleet.readings)[np.round(fleet.readings[:, 0]) == 0, 2:]
    assert_allclose([sensors.mean(0), sensors.std(0) - 1], 0, atol=1e-3)


@both_kinds
def test_a_fold_learns_nothing_from_its_held_out_units(data, kind):
    problem = Problem.prepare(data, kind, 125, 3, 0)
    held_out = data.train.per_row(problem.folds.of_unit == 0)
    readings = data.train.readings + 5 * held_out[:, None]
    other = fit_scaler(
        dataclasses.replace(data.train, readings=readings), problem.folds.of_unit != 0, kind
    )
    assert_array_equal(other.mean, problem.scalers[0].mean)
    assert_array_equal(
        other.projection, problem.scalers[0].projection[:, : other.projection.shape[1]]
    )
    assert set(problem.rows(0).pool.tolist()) == set(np.flatnonzero(~held_out))


def test_windows_stay_within_their_unit(data):
    rows = Problem.prepare(data, "window", 125, 3, 0).rows(0)
    start = data.train.first[1]
    assert_array_equal(
        rows.inputs(np.array([start + 1]), 4)[0], rows.features[start + np.array([0, 0, 0, 1])]
    )


def test_folds_share_out_failures_and_cuts_stay_in_their_unit(data):
    fleet = dataclasses.replace(data.train, censored=np.arange(30) >= 6)
    folds = split_units(fleet, 3, cap=100)
    assert np.bincount(folds.held_out).tolist() == [2, 2, 2]
    cuts = folds.cuts
    assert ((cuts >= fleet.first[:6, None]) & (cuts <= fleet.last[:6, None])).all()
    assert_allclose(fleet.rul[cuts].mean(1), np.minimum(fleet.life[:6], 150) / 2, atol=0.5)


def test_each_scaler_follows_its_formula(data):
    fleet, names = data.train, ("sensor_3", "load")
    raw, trained = fleet.readings[:, [3, 0]].astype(float), fleet.per_row(np.arange(30) < 20)
    known = raw[trained]
    expected = {
        "zscore": (raw - known.mean(0)) / known.std(0),
        "minmax": 2 * (raw - known.min(0)) / np.ptp(known, axis=0) - 1,
        "none": raw,
    }
    for name, values in expected.items():
        scaler = Scaling(names, name).fit(fleet, np.arange(30) < 20)
        assert_allclose(channels(scaler, fleet), values, atol=1e-5)
    with pytest.raises(rj.InputError, match="unknown sensor 'sensor_9'"):
        Scaling(["sensor_9"]).fit(fleet, everyone(fleet))


def test_folds_that_find_different_conditions_get_one_shape():
    fleets = [simulate(20, 0, conditions=count).train for count in (2, 3)]
    scalers = [Scaling().fit(fleet, everyone(fleet)) for fleet in fleets]
    padded, _ = alike(scalers)
    assert padded.mean.shape == scalers[1].mean.shape
    assert_array_equal(channels(padded, fleets[0]), channels(scalers[0], fleets[0]))


def running_mean(readings, age):
    return np.column_stack([pd.DataFrame(readings).ewm(span=15).mean(), 1000 * age])


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda x, age: x - x.mean(0), "looks ahead"),
        (lambda x, age: x - x[:5].mean(0), "looks ahead"),
        (lambda x, age: age / age[-1], "looks ahead"),
        (lambda x, age: np.full(len(x), len(x)), "looks ahead"),
        (lambda x, age: np.gradient(x, axis=0), "looks ahead"),
        (lambda x, age: pd.DataFrame(x).rolling(3, 1, center=True).mean(), "looks ahead"),
        (lambda x, age: np.c_[1e6 * age, 1e-6 * np.roll(x[:, 0], -1)], "looks ahead: feature 1"),
        (lambda x, age: pd.DataFrame(x).diff(), "gives nan for feature 0 at row 0 of unit 1"),
        (lambda x, age: x[1:], "must return a row per reading"),
    ],
)
def test_a_bad_feature_function_is_refused(data, function, complaint):
    with pytest.raises(rj.InputError, match=complaint):
        rj.run_sweep(data, features=function)


def test_own_features_are_standardised_on_training_units(data):
    features, units = Function(running_mean), np.arange(30) < 20
    (scaler,) = features.fit(data.train, [units])
    found = features.apply(scaler, data.train)[data.train.per_row(units)]
    assert_allclose([found.mean(0), found.std(0) - 1], 0, atol=1e-3)


def test_a_run_with_own_features_predicts_again(data, tmp_path):
    run = rj.run_sweep(data, features=running_mean, loss="mse", **QUICK)
    assert run.table.val_rmse[0] < 20  # a constant guess gets 41
    rj.save_run(run, tmp_path)
    with pytest.raises(rj.InputError, match="own features, running_mean"):
        rj.predict(tmp_path, data.test)
    with pytest.raises(rj.InputError, match="features is running_mean, not cumsum"):
        rj.load_run(tmp_path, features=np.cumsum)
    model = rj.load_run(tmp_path, features=running_mean).model()
    assert_allclose(model(model.inputs(data.test)), run.test_ensemble[0], atol=2e-3)
