import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rul_jax.data import simulate
from rul_jax.data.features import featurise, fit_scaler, standardise
from rul_jax.data.folds import assign_folds, cut_rows
from rul_jax.sweep import Problem

both_kinds = pytest.mark.parametrize("kind", ["history", "window"])


def everyone(fleet):
    return np.ones(len(fleet.units), bool)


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
    held_out = data.train.per_row(problem.fold[:30] == 0)
    readings = data.train.readings + 5 * held_out[:, None]
    other = fit_scaler(
        dataclasses.replace(data.train, readings=readings), problem.fold[:30] != 0, kind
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
    assert np.bincount(assign_folds(fleet, 3, 0)[:6]).tolist() == [2, 2, 2]
    cuts = cut_rows(fleet, 100)
    assert ((cuts >= fleet.first[:6, None]) & (cuts <= fleet.last[:6, None])).all()
    assert_allclose(fleet.rul[cuts].mean(1), np.minimum(fleet.life[:6], 150) / 2, atol=0.5)
