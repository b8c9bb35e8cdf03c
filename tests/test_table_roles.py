"""What columns mean. All of these fleets are simulated, but for those that are named as real."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import QUICK
from fleets import SENSORS, as_machines, days, lives, records, stopped_early
from numpy.testing import assert_allclose, assert_array_equal

import rul_jax as rj
from rul_jax.data import Roles, from_frame, load
from rul_jax.tables.later import read_in_service

WHOLE = records()
EARLY, MACHINES, LIVES = stopped_early(WHOLE), as_machines(WHOLE), lives(WHOLE)
BY_UNIT = WHOLE.groupby("unit")
LIFE = WHOLE.left + WHOLE.cycle


def noise(scale, seed=0):
    return np.random.default_rng(seed).normal(0, scale, len(WHOLE))


def read(table, **options):
    return rj.inspect(table.drop(columns="left", errors="ignore"), **options)


def undated(**columns):
    return WHOLE.drop(columns="cycle").assign(**columns)


def with_rows_after_each_failure(count):
    after = WHOLE[WHOLE.left == 0].loc[lambda t: t.index.repeat(count)]
    steps = after.groupby("unit").cumcount() + 1
    return pd.concat([WHOLE, after.assign(cycle=after.cycle + steps, left=-steps)])


ORDINARY = {
    "sensors named like roles": (WHOLE.assign(T=WHOLE.s0, Fan=WHOLE.s1 * 99 // 1), {}),
    "hours per day": (undated(date=days(WHOLE.cycle), operating_hours=9 + noise(2)), {}),
    "the same, shuffled": (
        undated(date=days(WHOLE.cycle), hours=9 + noise(2)).sample(frac=1, random_state=0),
        {},
    ),
    "a calendar": (
        undated(**{n: getattr(days(WHOLE.cycle).dt, n) for n in ("year", "month", "day")}),
        {},
    ),
    "ids that sites share": (WHOLE.assign(site=WHOLE.unit // 8, unit=WHOLE.unit % 8), {}),
    "two named columns": (
        WHOLE.assign(a=WHOLE.unit // 8, b=WHOLE.unit % 8).drop(columns="unit"),
        {"unit": ["a", "b"]},
    ),
    "a second id": (WHOLE.assign(serial=WHOLE.unit + 900, id=range(len(WHOLE))), {}),
    "an operating mode": (WHOLE.assign(mode=np.where(noise(1) > 0, "running", "idle")), {}),
    "a row after each failure": (
        with_rows_after_each_failure(1).assign(failure=lambda t: t.left == 0),
        {},
    ),
    "failed for a while": (
        with_rows_after_each_failure(30).assign(x=lambda t: np.where(t.left > 0, "ok", "Broken")),
        {},
    ),
    "a logger that ran on": (
        with_rows_after_each_failure(30).assign(failed=lambda t: t.left == 0),
        {"one_life": True},
    ),
    "RUL past its end": (with_rows_after_each_failure(5).assign(rul=lambda t: t.left), {}),
    "lives by a flag": (MACHINES.assign(failed=WHOLE.left == 0), {}),
    "lives by an event": (MACHINES.assign(event=(WHOLE.left == 0) * 1), {}),
    "lives by their failures' times": (
        MACHINES.assign(failure_cycle=MACHINES.cycle + WHOLE.left),
        {},
    ),
    "lives by a part's name": (MACHINES.assign(part=-WHOLE.unit), {"life": "part"}),
    "units in brackets": (undated(**{"Time (h)": WHOLE.cycle, "RUL [h]": WHOLE.left}), {}),
    "weeks": (undated(week=days(7 * WHOLE.cycle).dt.strftime("%G%V")), {"date_format": "%G%V"}),
    "lists and a constant": (WHOLE.assign(tags=[[1]] * len(WHOLE), delta="a"), {}),
    "a restarting clock, newest first": (
        WHOLE.assign(unit=WHOLE.unit // 4, failed=WHOLE.left == 0)[::-1],
        {},
    ),
    "lives by RUL": (MACHINES.assign(rul=WHOLE.left), {}),
    "lives by words": (MACHINES.assign(z=np.where(WHOLE.left, "in service", "FAILED")), {}),
    "lives by own words": (
        MACHINES.assign(z=np.where(WHOLE.left, "läuft", "kaputt")),
        {"failed": "z=Kaputt"},
    ),
    "lives by number": (WHOLE.assign(unit=WHOLE.unit // 4, life=WHOLE.unit % 4), {}),
    "lives as units": (
        WHOLE.assign(unit=WHOLE.unit // 4, run=WHOLE.unit % 4),
        {"unit": "unit,run"},
    ),
    "a clock that restarts": (WHOLE.assign(unit=WHOLE.unit // 4, failed=WHOLE.left == 0), {}),
    "a counter beside a date": (
        MACHINES.assign(date=days(MACHINES.cycle), cycle=WHOLE.cycle),
        {"restarts": "cycle", "time": "date"},
    ),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_tables_that_hold_the_whole_lives(name):
    table, options = ORDINARY[name]
    fleet = read(table, **options).fleet
    assert_array_equal(fleet.life, LIVES * (7 if name == "weeks" else 1))
    assert not fleet.censored.any()
    assert_allclose(fleet.readings[:, :3], WHOLE[SENSORS])
    assert set(fleet.columns) == {*SENSORS, "T", "Fan", "hours", "operating_hours"} & set(table)


@pytest.mark.parametrize(
    "marks",
    [
        {"fails": (EARLY.left == 0) * 1},
        {"state": np.where(EARLY.unit % 4, "running", "failed")},
        {"anything": np.where(EARLY.left, "OK", "Failure")},
        {"censored": EARLY.unit % 4 > 0},
        {"censored": (EARLY.left == 20) & (EARLY.unit % 4 > 0)},
        {"Censored (0/1)": (EARLY.unit % 4 > 0) * 1},
        {"failure_cycle": (EARLY.cycle + EARLY.left).where(EARLY.unit % 4 == 0)},
        {"RUL": EARLY.left.where(EARLY.unit % 4 == 0, 9999)},
        {"alive": EARLY.left > 0},
        {"event": EARLY.left == 0},
        {"replaced": EARLY.unit % 4 > 0},
        {"RUL": EARLY.left.where(EARLY.unit % 4 == 0)},
        {"RUL": EARLY.left, "status": np.where(EARLY.unit % 4, "ok", "failed")},
    ],
)
def test_units_that_did_not_fail(marks):
    fleet = read(EARLY.assign(**marks)).fleet
    assert_array_equal(fleet.censored, np.arange(24) % 4 > 0)
    assert_array_equal(fleet.life, LIVES - 20 * fleet.censored)


DATED = days(WHOLE.cycle + 7 * WHOLE.unit)
SINCE_START = WHOLE.groupby([WHOLE.unit, (noise(1) > 1.75).cumsum()]).cumcount()
REFUSED = [
    (WHOLE[WHOLE.cycle <= 30], "--all-failed"),
    (WHOLE[WHOLE.cycle <= 110], "--running-at-end"),
    (undated(date=DATED)[DATED < "2024-07-01"], "same 'date'"),
    (WHOLE.assign(logged=DATED)[DATED < "2024-07-01"], "same 'logged'"),
    (
        WHOLE[WHOLE.cycle <= 80].assign(rul=lambda t: t[::-1].groupby("unit").cumcount()),
        "lives end at the same",
    ),
    (WHOLE[(WHOLE.cycle <= 50) | (WHOLE.unit == 9)], "lives end at the same"),
    (EARLY.assign(outcome_1=(EARLY.unit % 4 == 0) * 1), "--failed outcome_1"),
    (EARLY.assign(kind=np.where(EARLY.unit % 4, "S", "F")), "--failed kind=VALUE"),
    (EARLY.assign(label=(EARLY.unit % 4 == 0) * 1), "--failed label"),
    (
        EARLY.assign(failed=(EARLY.left == 0) & (EARLY.unit > 0), seal_failure=EARLY.left == 0),
        "too",
    ),
    (WHOLE.assign(comms=np.where(noise(1) > 2, "FAIL", "OK")), "'comms' says"),
    (WHOLE.assign(fault=noise(1) > 2), "may mark failures"),
    (WHOLE.assign(failed=WHOLE.left == 0, runtime=SINCE_START), "--keep it"),
    (MACHINES.assign(x=WHOLE.left == 0), "--failed x"),
    (WHOLE.assign(failed=WHOLE.left == 0, repair=noise(1) > 2), "not as new after 'repair'"),
    (
        pd.concat([WHOLE.assign(s0=k, failed=WHOLE.left == 0) for k in (1, 2)]),
        "each sensor a column",
    ),
    (WHOLE.assign(unit=np.where(WHOLE.index < 20, "p", "P") + WHOLE.unit.astype(str)), "one unit"),
    (MACHINES.assign(wear=WHOLE.cycle), "--restarts wear"),
    (MACHINES.assign(part=WHOLE.unit), "--life part"),
    (undated(date=days(WHOLE.cycle + 300).dt.strftime("%y%m%d")), "--date-format"),
    (pd.concat([WHOLE.assign(tag=t, s0=len(t)) for t in ("a", "bb")]).sort_index(), "give --summ"),
    (EARLY.assign(x=EARLY.left == 0), "--failed x"),
    (EARLY.assign(cause=np.where(EARLY.left, None, "Lager")), "--failed cause=VALUE"),
    (EARLY.assign(x=np.where(EARLY.unit % 4, "running", "kaputt")), "--failed x=VALUE"),
    (EARLY.assign(x=np.where(EARLY.unit % 4, "fine", "bearing failure")), "--failed x=VALUE"),
    (EARLY.assign(failure_date=np.where(EARLY.unit % 4, None, "2024-05-01")), "a * is any"),
    (EARLY.assign(fails_in_15=EARLY.left < 15), "18 units end"),
    (EARLY.assign(status=EARLY.unit % 4 == 0), "could mean failed or running"),
    (EARLY.assign(rest=EARLY.left), "--rul rest"),
    (MACHINES.assign(rest=WHOLE.left), "--rul rest"),
    (MACHINES.assign(failure=np.where(WHOLE.left, "none", "comp1")), "--failed failure=VALUE"),
    (MACHINES.assign(repair=WHOLE.left == 0), "--failed repair"),
    (MACHINES.assign(maintenance=WHOLE.left == 0), "--repaired maintenance"),
    (MACHINES.assign(hours_since_repair=WHOLE.cycle), "--restarts hours_since_repair"),
    (WHOLE.assign(unit=WHOLE.unit // 4), "--restarts cycle"),
    (WHOLE.assign(unit=WHOLE.unit // 4, cycle=WHOLE.cycle + noise(0.1)), "--restarts cycle"),
    (WHOLE.assign(cycle=WHOLE.cycle // 3), "--summarise mean"),
    (WHOLE.assign(kind=WHOLE.unit // 8, unit=WHOLE.unit % 8), "--unit kind --unit unit"),
    (WHOLE.assign(failure=WHOLE.left < 30), "does not mark one moment"),
    (WHOLE.assign(running=WHOLE.cycle % 7 != 3), "does not mark one moment"),
    (WHOLE.assign(running=1, failed=1), "but 'failed' says it has"),
    (WHOLE.assign(RUL=np.where((WHOLE.cycle < 30) ^ (WHOLE.unit % 3 == 0), 177, 59)), "not fall"),
    (WHOLE.assign(RUL=LIFE), "does not fall"),
    (WHOLE.assign(RUL=WHOLE.left + noise(2) + 9), "RUL rises"),
    (WHOLE.assign(RUL=WHOLE.left.mask(WHOLE.index == 50, 700)), "row 52, column 'RUL'"),
    (WHOLE.assign(RUL=WHOLE.left / (LIFE - 1)), "a share of life"),
    (undated(RUL=WHOLE.left), "RUL cannot serve"),
    (undated(operating_hours=9 + noise(2)), "does not rise"),
    (WHOLE.assign(hours=WHOLE.cycle * 3), "could be the time column"),
    (WHOLE.drop(columns="unit"), "give --unit COLUMN"),
    (WHOLE.assign(s0=WHOLE.s0.astype(str).mask(WHOLE.index == 7, "oops")), "--missing 'oops'"),
    (WHOLE.assign(cycle=WHOLE.cycle.mask(WHOLE.index == 7, -1e6)), "1e+06 after row 8"),
    (
        undated(date=[f"{t % 9 + 1}/{t // 9 % 9 + 1}/202{t // 81}" for t in WHOLE.cycle]),
        "day-first",
    ),
    (WHOLE[["unit", "cycle"]], "no sensor columns"),
    (WHOLE[:0], "no rows"),
]


@pytest.mark.parametrize(("table", "complaint"), REFUSED, ids=[why for _, why in REFUSED])
def test_tables_that_can_be_read_in_two_ways_or_in_none(table, complaint):
    with pytest.raises(rj.InputError) as refusal:
        read(table)
    assert complaint in str(refusal.value)


def test_clean_tables_are_seldom_refused_and_lose_no_sensor():
    found = []
    for seed in range(40):
        table = records(seed, count=3 + seed)
        try:
            found.append(read(table.assign(setting=table.unit % 3, zero=table.s0 - 10)).fleet)
        except rj.InputError as refusal:
            assert "--all-failed" in str(refusal)
    assert len(found) >= 39
    assert {len(fleet.columns) for fleet in found} == {5}


def test_the_flags_that_settle_a_stopped_test():
    table = WHOLE[WHOLE.cycle <= 110]
    assert_array_equal(read(table, running_at_end=True).fleet.censored, LIVES >= 109)
    assert not read(table, all_failed=True).fleet.censored.any()


def test_two_stops_of_a_test():
    stop = np.where(np.arange(24) % 2, 40, 60)
    fleet = read(WHOLE[WHOLE.cycle <= stop[WHOLE.unit]], running_at_end=True).fleet
    assert_array_equal(fleet.censored, stop <= LIVES + 1)


def in_service(train, today, **options):
    found = read(train, **options)
    renewed = found.fleet.machines is not None
    return read_in_service(today.drop(columns="left"), found.roles, rj.Columns(), renewed=renewed)


@pytest.mark.parametrize("age", [0, 5, 30])
def test_a_machines_current_life_however_it_is_marked(age):
    is_current, ends = WHOLE.unit % 4 == 3, WHOLE.left == 0
    so_far = ~is_current | (WHOLE.cycle <= age + 1)
    flagged = MACHINES.assign(failed=ends)
    for train, today in (
        (flagged, flagged),
        (flagged, MACHINES.assign(failed=0, replaced=ends)),
        (WHOLE, flagged),
        (flagged, WHOLE.assign(unit=WHOLE.unit // 4)[is_current]),
        (MACHINES.assign(rul=WHOLE.left + 1), MACHINES.assign(rul=WHOLE.left[~is_current] + 1)),
    ):
        fleet = in_service(train, today.loc[so_far[today.index]])
        assert fleet.units.tolist() == list("012345")
        assert_array_equal(fleet.life, age)


def test_later_tables_keep_the_runs_choices():
    table = WHOLE.assign(
        s0=WHOLE.s0.mask(WHOLE.index == 9, 999), s1=WHOLE.s1.mask(WHOLE.left < 2, 50)
    )
    assert_allclose(in_service(WHOLE, table, keep="s0").readings, table[SENSORS])
    assert np.isnan(in_service(WHOLE, table).readings).sum() == 1
    intervals = undated(start=WHOLE.cycle, stop=WHOLE.cycle + 1)
    today = intervals.assign(stop=intervals.stop.mask(WHOLE.left == 0, 500))
    fleet = in_service(intervals, today)
    assert_array_equal(fleet.age[fleet.last], 499)


def test_rul_is_no_clock():
    with pytest.raises(rj.InputError, match="cannot be the clock"):
        read(undated(RUL=WHOLE.left), time="RUL")


def test_dates_in_digits_and_in_two_columns():
    months = pd.period_range("2020-01", periods=200, freq="M")[WHOLE.cycle].to_timestamp()
    hours = np.random.default_rng(0).integers(24, size=len(WHOLE))
    stamps = days(WHOLE.cycle) + pd.to_timedelta(hours, "h")
    apart = undated(Date=stamps.dt.strftime("%d.%m.%Y"), Time=stamps.dt.strftime("%H:%M"))
    for table, truth, options in (
        (undated(date=months.strftime("%Y%m").astype(int)), months, {}),
        (undated(date=stamps.dt.strftime("%Y%m%d%H%M%S").astype(int)), stamps, {}),
        (apart, stamps, {}),
        (apart, stamps, {"time": "Time"}),
        (undated(date=days(WHOLE.cycle), hour=hours), stamps, {}),
    ):
        assert_allclose(read(table, **options).fleet.age, read(undated(date=truth)).fleet.age)


def test_start_and_stop_rows_are_read_at_their_start():
    table = EARLY.drop(columns="cycle").assign(start=EARLY.cycle * 2, stop=EARLY.cycle * 2 + 2)
    fleet = read(table.assign(event=EARLY.left == 0)).fleet
    assert_array_equal(fleet.life, 2 * (LIVES + 1 - 20 * fleet.censored))
    assert (fleet.censored.sum(), fleet.columns) == (18, tuple(SENSORS))


def test_rows_of_one_cycle_are_summarised():
    table = pd.concat([WHOLE.assign(s0=WHOLE.s0 + k, failed=0) for k in (-1, 0, 4)]).sort_index()
    table.iloc[-1, -1] = 1
    fleet = read(table, summarise=["mean", "max"]).fleet
    assert fleet.columns[:2] == ("s0 mean", "s0 max")
    assert_allclose(fleet.readings[:, :2], WHOLE.s0.to_numpy()[:, None] + [1, 4], rtol=1e-6)
    assert np.flatnonzero(~fleet.censored).tolist() == [23]


def test_repairs_end_lives_without_a_failure_and_machines_stay_in_one_fold():
    table = as_machines(EARLY)
    ends = EARLY.left == np.where(EARLY.unit % 4, 20, 0)
    fleet = read(table.assign(failed=EARLY.left == 0, replaced=ends)).fleet
    assert_array_equal(fleet.censored, np.arange(24) % 4 > 0)
    assert fleet.units[5] == "1, life 2"
    fold = rj.data.split_units(fleet, 3).of_unit.reshape(6, 4)
    assert (fold == fold[:, :1]).all()
    assert np.bincount(fold[:, 0]).tolist() == [2, 2, 2]


@pytest.mark.parametrize("glitch", [[], [12], [12, 13], [2]])
@pytest.mark.parametrize("table", [WHOLE, MACHINES], ids=["one life", "several"])
def test_a_reading_that_recovers_ends_no_life(glitch, table):
    capacity = 2 - 0.7 * (WHOLE.cycle / LIFE) ** 2
    first_below = WHOLE.cycle[capacity <= 1.4].groupby(WHOLE.unit).min()
    is_glitch = WHOLE.cycle.isin(glitch) & (WHOLE.unit % 3 == 1)
    found = read(table.assign(capacity=capacity.mask(is_glitch, 0.1)), fails_when="capacity<=1.4")
    assert_array_equal(found.fleet.life, first_below - 1)
    assert found.missing.get("capacity", 0) == is_glitch.sum()


@pytest.mark.parametrize(
    "labels",
    [WHOLE.left.clip(upper=50), np.minimum(WHOLE.left, 0.4 * LIFE // 1), WHOLE.left * 24.0 + 5],
    ids=["capped", "with a knee", "in another unit"],
)
def test_labels_are_used_as_given(labels):
    data = load(WHOLE.drop(columns="left").assign(rul=labels))
    assert_allclose(data.train.rul, labels)
    assert data.cap == (labels.max() if labels.max() < 99 else None)


@pytest.mark.parametrize("cap", [np.inf, 40])
@pytest.mark.parametrize("repeated", [False, True])
def test_a_test_table_with_capped_or_repeated_labels(cap, repeated):
    test = WHOLE[WHOLE.cycle <= 30 + WHOLE.unit]
    left = test.groupby("unit").left.transform("min") if repeated else test.left
    test = test.assign(RUL=left.clip(upper=cap)).drop(columns="left").iloc[:, ::-1]
    found = load(WHOLE.drop(columns="left"), test=test).test
    assert_array_equal(found.rul[found.last], test.groupby("unit").RUL.min())
    assert not found.censored.any()


def test_leakage_never_becomes_a_feature():
    own = BY_UNIT.s0.transform
    usage = pd.Series(np.abs(noise(9)) * (WHOLE.unit + 1)).groupby(WHOLE.unit)
    leakage = {
        "copy": WHOLE.left,
        "capped": WHOLE.left.clip(upper=60),
        "scaled": (WHOLE.left * 0.37).round(1),
        "soon": WHOLE.left < 30,
        "share": (WHOLE.cycle / LIFE).round(3),
        "noisy": WHOLE.left + noise(2),
        "noisier": 5 - 0.1 * (WHOLE.left + noise(10)),
        "on its own clock": usage.transform("sum") - usage.cumsum(),
        "whole": LIFE,
        "log": np.log(LIFE),
        "z": ((WHOLE.s0 - own("mean")) / own("std")).round(3),
        "centred": WHOLE.s0 - own("mean"),
        "relative": WHOLE.s0 / own("mean"),
        "stretched": (WHOLE.s0 - own("min")) / (own("max") - own("min")),
        "of the peak": WHOLE.s0 / own("max"),
        "of the last": WHOLE.s0 / own("last"),
        "below the peak": own("max") - WHOLE.s0,
        "variance": own("var"),
        "average": own("mean"),
        "peak": own("max"),
        "days to failure soon": WHOLE.left + noise(50),
    }
    honest = {
        "since new": WHOLE.s0 - own("first"),
        "of new": WHOLE.s1 / BY_UNIT.s1.transform("first"),
        "as new": own("first"),
        "material": 1 + (LIFE.median() < LIFE),
        "alarm": WHOLE.left < 3 + WHOLE.unit,
        "gauge": (100 - 100 * usage.cumsum() / usage.transform("sum") * 1.02).clip(lower=0),
        "valve": (50 + noise(35)).clip(0, 100),
        "used": usage.cumsum(),
        "linear wear": WHOLE.cycle / LIFE + noise(0.02),
        "target temperature": 60 + WHOLE.unit,
        "temperature": 60 + WHOLE.unit + noise(1),
    }
    found = read(WHOLE.assign(**leakage, **honest))
    assert found.fleet.columns == (*SENSORS, *honest)
    assert set(found.roles.left_out) == set(leakage)
    assert read(WHOLE.assign(z=leakage["z"]), keep="Z").fleet.columns[-1] == "z"


def test_the_time_that_a_unit_was_followed_is_leakage_too():
    table = EARLY.assign(x=EARLY.groupby("unit").cycle.transform("max"), failed=EARLY.left == 0)
    assert list(read(table).roles.left_out) == ["x"]


@pytest.mark.parametrize(
    "code", [-9999, -999.25, 9999, 65535, -1, 9.9e37, -np.inf, 8888, -127, 6553.5, 1e30, "#DIV/0!"]
)
def test_error_codes_are_missing_values(code):
    is_code = WHOLE.index % 700 == 7
    found = read(WHOLE.assign(s0=WHOLE.s0.astype(object).mask(is_code, code).infer_objects()))
    assert found.missing == {"s0": is_code.sum()}
    assert_allclose(found.fleet.readings[~is_code, 0], WHOLE.s0[~is_code])


def test_values_that_only_look_like_codes_stay():
    table = WHOLE.assign(
        direction=np.sign(noise(1)),
        percent=(60 + noise(15)).round().clip(max=99),
        speed=(3000 + noise(2)).round() * (WHOLE.cycle > 1),
        clipped=WHOLE.s0.mask(WHOLE.left < 2, 148.15),
        spike=WHOLE.s0.mask(WHOLE.left == 0, 900 + noise(99)),
    )
    assert read(table).missing == {}
    assert read(table, missing=0).missing == {"speed": 24}


def test_the_strict_function_guesses_nothing():
    table = EARLY.assign(failed=EARLY.left == 0, s0=-9999.0)
    roles = Roles(unit="unit", time="cycle", sensors=["s0", "left"])
    fleet = from_frame(table, roles)
    assert not fleet.censored.any()
    assert_array_equal(fleet.readings, table[["s0", "left"]])
    assert from_frame(table, dataclasses.replace(roles, failed="failed")).censored.sum() == 18
    with pytest.raises(rj.InputError, match="has this time in row 1 too"):
        from_frame(table.assign(cycle=1), roles)


def test_several_lives_and_a_rare_condition_from_sweep_to_prediction(tmp_path):
    rare = 40 * np.where((WHOLE.unit == 1) & (WHOLE.cycle % 3 == 0), 3, 1 + (noise(1) > 0))
    table = MACHINES.drop(columns="left").assign(rul=WHOLE.left, load=rare, s0=WHOLE.s0 + rare)
    run = rj.run_sweep(table, tmp_path / "run", grid={"late_scale": [5]}, **QUICK)
    for text in (rj.summarise(run), (tmp_path / "run" / "report.html").read_text("utf-8")):
        assert "Lives of 6 machines: 24, of which 24 failed" in text

    is_current, is_past = WHOLE.unit % 4 == 3, (WHOLE.unit % 4 < 3) | (WHOLE.left >= 3)
    today = table.assign(rul=table.rul.mask(is_current))[is_past]
    found = rj.predict(tmp_path / "run", today)
    alone = rj.predict(run, today[is_current[is_past]].drop(columns="rul"))
    pd.testing.assert_frame_equal(found[["unit", "prediction"]], alone[["unit", "prediction"]])
    assert sorted(found.age) == sorted(LIVES[3::4] - 3)
    assert found.prediction.max() < 20
    with pytest.raises(rj.InputError, match="leap back"):
        rj.predict(run, today.drop(columns="rul"))


def test_a_fleet_in_hours_does_as_well_as_in_cycles(data):
    table = data.train.to_frame().drop(columns="rul")
    cycles, hours = (
        rj.run_sweep(table.assign(time=table.time * k), loss="blend", **QUICK) for k in (1, 24)
    )
    assert hours.scoring.cap == pytest.approx(24 * cycles.scoring.cap)
    assert_allclose(hours.table.val_rmse, 24 * cycles.table.val_rmse, rtol=0.02)
    assert_allclose(hours.table.val_score, cycles.table.val_score, rtol=0.05)


def test_inspect_needs_no_jax_and_prints_on_any_console(tmp_path):
    EARLY.drop(columns="left").assign(Δp=EARLY.s0, fails=EARLY.left == 0).to_csv(tmp_path / "t.csv")
    script = "import sys, rul_jax.cli; rul_jax.cli.console(); assert 'jax' not in sys.modules"
    command = [sys.executable, "-c", script, "inspect", tmp_path / "t.csv"]
    said = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert b"6 failed and 18 did not" in said
    assert rb"\u0394p" in said


def test_columns_of_errors_are_not_scored():
    true = np.arange(5.0, 105)
    guess = true + noise(17)[:100]
    miss = guess - true
    derived = {"Error": miss, "AbsError": abs(miss), "a": miss**2, "b": abs(miss) / true}
    table = pd.DataFrame({"TrueRUL": true, "PredictedRUL": guess, "late": guess + 9, **derived})
    assert rj.score(table).metrics.model.unique().tolist() == ["PredictedRUL", "late"]


REAL = {
    "bearings": (17, 17, 9),
    "cells": (55, 55, 17),
    "cracks": (68, 68, 1),
    "drives": (21_767, 1334, 22),
    "filters": (50, 50, 6),
    "lasers": (15, 15, 1),
    "milling": (15, 15, 10),
}


@pytest.mark.parametrize("name", REAL)
def test_real_fleets_need_no_flag_and_lose_no_sensor(cmapss, name):
    table = cmapss.parent / "fleets" / f"{name}.parquet"
    if not table.exists():
        pytest.skip("needs the fleets beside the C-MAPSS folder")
    fleet = load(table).train
    assert (len(fleet.units), np.sum(~fleet.censored), len(fleet.columns)) == REAL[name]
    numbers = pd.read_parquet(table).select_dtypes("number")
    sensors = numbers.drop(columns=["unit", "time", "rul", "failed"], errors="ignore")
    assert fleet.columns[: sensors.shape[1]] == tuple(sensors)
    assert (
        np.isfinite(fleet.readings[:, : sensors.shape[1]]).sum() == np.isfinite(sensors).sum().sum()
    )


@pytest.mark.parametrize("subset", ["FD001", "FD004"])
def test_cmapss_as_a_table_loses_nothing(cmapss, subset):
    assert load(cmapss / f"train_{subset}.txt").train.digest() == load(subset).train.digest()


def test_real_battery_cells_end_at_a_threshold(cmapss, tmp_path, cli):
    table = cmapss.parent / "battery" / "capacity.csv"
    if not table.exists():
        pytest.skip("needs battery/capacity.csv beside the C-MAPSS folder")
    fleet = load(table, rj.Columns(fails_when="capacity_ah<=1.4")).train
    assert fleet.units[fleet.censored].tolist() == ["B0007"]
    capacity = fleet.readings[:, fleet.columns.index("capacity_ah")]
    assert np.flatnonzero(capacity <= 1.4).tolist() == fleet.last[~fleet.censored].tolist()
    flags = "--fails-when", "capacity_ah<=1.4", "--grid", "late_scale=5", "--out", tmp_path
    said = cli("sweep", table, *flags)
    assert "an interval takes 20 failures, and there are 3" in said
    assert "val RMSE" in said
    assert "test RMSE" not in said
