import dataclasses
import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from conftest import QUICK
from numpy.testing import assert_allclose, assert_array_equal

import rul_jax as rj
from rul_jax.data import load
from rul_jax.data.tables import files


@pytest.fixture
def frame():
    table = rj.data.simulate(6, 0, sensors=3).train.to_frame().drop(columns=["rul", "censored"])
    table = table.astype(dict.fromkeys(table.columns[2:], float)).round(3)
    table.iloc[:, 2:] += 0.0  # a spreadsheet has no negative zero
    table = table.assign(unit=table.unit.str.zfill(3), time=table.time.astype(int))
    return table.rename(columns={"sensor_1": "temp °C"})


def left(frame):
    return frame.groupby("unit").time.transform("max") - frame.time


def csv(frame, **options):
    return frame.to_csv(**{"index": False} | options)


FORMS = {
    "semicolons.csv": lambda f: csv(f, sep=";", decimal=",").encode("cp1252"),
    "quoted.csv": lambda f: csv(f, decimal=",", quoting=1).encode(),
    "bom.csv": lambda f: csv(f, lineterminator="\r\n").encode("utf-8-sig"),
    "utf16.tsv": lambda f: csv(f, sep="\t").encode("utf-16"),
    "spaces.txt": lambda f: csv(f, sep=" ").replace(" 1", "   1").encode(),
    "title.csv": lambda f: ("Pump records, 2026\n\nSite 4,,,,,\n" + csv(f)).encode(),
    "empty-rows.csv": lambda f: (csv(f).replace("\n002", "\n\n,,,,,\n002") + "\n\n").encode(),
    "padded.csv": lambda f: csv(f.rename(columns={"unit": " Unit ID ", "time": "CYCLE "})).encode(),
    "units-and-total.csv": lambda f: (
        csv(f).replace("\n", "\n,h,%,°C,bar,V\n", 1) + "Total,9,9,9,9,9"
    ).encode(),
    "accounting.csv": lambda f: csv(
        f.assign(load=[f"({-x})" if x < 0 else x for x in f.load])
    ).encode(),
    "r.txt": lambda f: f.to_csv(sep=" ", index_label=False).encode(),
    "compact.csv": lambda f: csv(
        f.assign(time=pd.to_datetime(f.time, unit="D")), date_format="%Y%m%d"
    ).encode(),
    "index.csv": lambda f: f.to_csv().encode(),
    "shuffled.csv": lambda f: csv(f.sample(frac=1, random_state=0)).encode(),
    "table.csv.gz": lambda f: gzip.compress(csv(f).encode()),
    "table.parquet": lambda f: f.to_parquet(),
    "iso.csv": lambda f: csv(f.assign(time=pd.to_datetime(f.time, unit="D"))).encode(),
    "day-first.csv": lambda f: csv(
        f.assign(time=pd.to_datetime(f.time, unit="D")), date_format="%d.%m.%Y"
    ).encode(),
    "month-first.csv": lambda f: csv(
        f.assign(time=pd.to_datetime(f.time, unit="h")), date_format="%b %d %Y %H:%M"
    ).encode(),
}


@pytest.mark.parametrize("name", FORMS)
def test_saved_forms_give_the_clean_result(frame, tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name](frame))
    fleet = load(tmp_path / name).train
    assert fleet.units[0] == "001"
    assert fleet.digest() == load(frame).train.digest()


def test_xlsx_with_a_title_and_a_zipped_csv(frame, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        frame.to_excel(book, startrow=2, index=False)
        book.sheets["Sheet1"]["A1"] = "Pump records"
        book.sheets["Sheet1"]["H9"] = "#N/A"
    frame.to_csv(tmp_path / "a.csv.zip", index=False)
    assert {load(path).train.digest() for path in tmp_path.iterdir()} == {
        load(frame).train.digest()
    }


@pytest.mark.parametrize(
    "text", ['a,b\n"1,234.5",0.5', "a;b\n1.234,5;0,5", "a;b\n1\u00a0234,5;0,5", "a,1,2\n1234.5,1,2"]
)
def test_thousands_separators_and_numbers_as_names(tmp_path, text):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    assert files.read_sheet(tmp_path / "t.csv").numbers("a").tolist() == [1234.5]


def test_nasa_layout_under_another_name(tmp_path):
    fleet = rj.data.simulate(4, 0, sensors=23).train
    np.savetxt(
        tmp_path / "mine.dat", fleet.to_frame().iloc[:, :26].astype(float), "%.9g", newline="  \n"
    )
    assert_array_equal(load(tmp_path / "mine.dat").train.readings, fleet.readings)


@pytest.mark.parametrize("late_start", [0, 9])
def test_labels_and_their_copies_never_become_features(frame, late_start):
    frame = frame[frame.time >= late_start * (frame.unit.astype(int) % 4)]
    rul = left(frame)
    life = rul + frame.time
    copies = {
        "a": rul,
        "b": rul.clip(upper=125),
        "c": (rul * 0.37).round(1),
        "d": life,
        "e": rul < 30,
    }
    copies |= {"f": (frame.time / life).round(3), "RUL": rul, "days to failure": rul + frame.load}
    data = load(frame.assign(**copies))
    assert data.train.columns == tuple(frame.columns[2:])
    assert "copy of the label: 'a', 'b', 'c', 'd', 'e', 'f'" in " ".join(data.notes)


def test_rul_is_in_the_users_time_and_follows_their_rul_column(frame):
    hours = frame.assign(time=frame.time * 2.5, rul=left(frame))[
        lambda f: (f.time % 15 != 5) & (f.rul >= 4)
    ]
    fleet = load(hours).train
    assert_allclose(fleet.rul, hours.rul * 2.5)
    assert not fleet.censored.any()


@pytest.mark.parametrize(
    "marked",
    [
        lambda f: f.assign(censored=f.unit == "002"),
        lambda f: f.assign(Status=np.where(f.unit == "002", "Running", "FAILED")),
        lambda f: f.assign(failure=((left(f) == 0) & (f.unit != "002")).astype(int)),
        lambda f: f.assign(RUL=left(f) + 1, status=np.where(f.unit == "002", "ok", "failed")),
        lambda f: f.assign(RUL=left(f).where(f.unit != "002")),
    ],
)
def test_units_that_did_not_fail(frame, marked):
    fleet = load(marked(frame)).train
    assert fleet.units[fleet.censored].tolist() == ["002"]


def test_rows_logged_after_a_failure_are_dropped(frame):
    fleet = load(frame.assign(status=np.where(left(frame) <= 9, "failed", "running"))).train
    assert_array_equal(fleet.life, load(frame).train.life - 9)


def test_a_countdown_on_another_clock_is_left_out_unless_kept(frame):
    usage = pd.Series(np.random.default_rng(0).uniform(0, 24, len(frame)) * frame.unit.astype(int))
    used = usage.groupby(frame.unit).cumsum()
    frame = frame.assign(a=used.groupby(frame.unit).transform("max") - used, b=used)
    assert load(frame).train.columns[-2:] == ("sensor_3", "b")
    assert load(frame, rj.Columns(keep="A")).train.columns[-2:] == ("a", "b")


def test_battery_cells_end_at_a_threshold(cmapss, tmp_path, cli):
    table = cmapss.parent / "battery" / "capacity.csv"
    if not table.exists():
        pytest.skip("needs battery/capacity.csv beside the C-MAPSS folder")
    fleet = load(table, rj.Columns(fails_when="capacity_ah<=1.4")).train
    assert fleet.units[fleet.censored].tolist() == ["B0007"]
    capacity = fleet.readings[:, fleet.columns.index("capacity_ah")]
    assert np.flatnonzero(capacity <= 1.4).tolist() == fleet.last[~fleet.censored].tolist()
    said = cli(
        "sweep",
        table,
        "--fails-when",
        "capacity_ah<=1.4",
        "--grid",
        "late_scale=5",
        "--out",
        tmp_path,
    )
    assert "only 3 failures in 3 folds" in said
    assert "no test data" in said


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (
            lambda f: pd.concat([f[:3], f[2:]]),
            "row 5, column 'time': unit '001' has this time in row 4",
        ),
        (
            lambda f: f.assign(load=f.load.astype(str).mask(f.index == 7, "oops")),
            "row 9, column 'load': 'oops'",
        ),
        (lambda f: f.assign(load=f.load.mask(f.index == 7, np.inf)), "row 9, column 'load': 'inf'"),
        (lambda f: f.drop(columns="unit"), "give --unit COLUMN"),
        (lambda f: f.assign(engine=1), "'unit' or 'engine' could be the unit column"),
        (
            lambda f: f[f.time < 9].assign(time=lambda g: [f"0{t + 1}/02/2024" for t in g.time]),
            "day-first or month-first",
        ),
        (lambda f: f.assign(status="maybe"), "row 2, column 'status'"),
        (lambda f: f.assign(failed=f.time == 9), "goes on after its failure"),
        (lambda f: f.assign(status=1), "could mean failed or running"),
        (lambda f: f.assign(failure=left(f) < 30), "does not mark one moment"),
        (lambda f: f.assign(running=f.time % 7 != 3), "does not mark one moment"),
        (lambda f: f.assign(running=1, failed=1), "but 'failed' says it has"),
        (lambda f: f.assign(stop=(left(f) == 0) & (f.unit < "004")), "give --failed stop"),
        (lambda f: f.assign(time=f.time.mask(f.index == 7, -1e6)), "1e+06 after row 9"),
        (lambda f: f.assign(censored=1), "0 failed units"),
        (lambda f: f[["unit", "time"]], "no sensor columns"),
        (lambda f: f[:0], "no rows"),
    ],
)
def test_bad_tables(frame, tmp_path, refused, edit, complaint):
    edit(frame).to_csv(tmp_path / "t.csv", index=False)
    line = refused("sweep", tmp_path / "t.csv", "--out", tmp_path / "run")
    assert complaint in line
    assert "t.csv" in line


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS"])
def test_limits(frame, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 5)
    frame.to_csv(tmp_path / "t.csv.gz")
    with pytest.raises(rj.InputError, match="limit"):
        load(tmp_path / "t.csv.gz")


def test_a_fleet_in_hours_does_as_well_as_in_cycles(data):
    table = data.train.to_frame().drop(columns="rul")
    cycles, hours = (
        rj.run_sweep(table.assign(time=table.time * k), loss="blend", **QUICK) for k in (1, 24)
    )
    assert hours.cap == pytest.approx(24 * cycles.cap)
    assert_allclose(hours.table.val_rmse, 24 * cycles.table.val_rmse, rtol=0.02)
    assert_allclose(hours.table.val_score, cycles.table.val_score, rtol=0.05)


def test_a_test_table(data):
    found = load(data.train.to_frame(), test=data.test.to_frame().iloc[:, ::-1])
    assert found.test.digest() == dataclasses.replace(data.test, settings=()).digest()


def test_a_zip_gives_its_one_table_and_never_one_of_several(frame, tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("fleet/a.csv", csv(frame))
        archive.writestr("__MACOSX/._a.csv", "junk")
    assert load(tmp_path / "t.zip").train.digest() == load(frame).train.digest()
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("fleet/b.csv", csv(frame))
    with pytest.raises(rj.InputError, match="holds 2 files"):
        load(tmp_path / "t.zip")
