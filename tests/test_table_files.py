import bz2
import gzip
import io
import tarfile
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import rul_jax as rj
from rul_jax.data import load
from rul_jax.tables.files import limits


@pytest.fixture
def frame():
    table = rj.data.simulate(6, 0, sensors=3).train.to_frame().drop(columns=["rul", "censored"])
    table = table.astype(dict.fromkeys(table.columns[2:], float)).round(3)
    table.iloc[:, 2:] += 0.0  # a spreadsheet has no negative zero
    table = table.assign(unit=table.unit.str.zfill(3), time=table.time.astype(int))
    return table.rename(columns={"sensor_1": "temp °C"})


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
    "repeated-header.csv": lambda f: (csv(f[:300]) + csv(f[300:])).encode(),
    "pk.csv": lambda f: csv(f.assign(PK="a")[["PK", *f]]).encode(),
    "copied-rows.csv": lambda f: csv(pd.concat([f, f[100:400]])).encode(),
    "newest-first.csv": lambda f: csv(f[::-1]).encode(),
    "durations.parquet": lambda f: f.assign(time=pd.to_timedelta(f.time, "h")).to_parquet(),
    "durations.csv": lambda f: csv(f.assign(time=pd.to_timedelta(f.time, "h"))).encode(),
    "hours-as-digits.csv": lambda f: csv(
        f.assign(time=pd.to_datetime(f.time, unit="h")), date_format="%Y%m%d%H"
    ).encode(),
    "twelve-hours.csv": lambda f: csv(
        f.assign(time=pd.to_datetime(f.time + 300, unit="h")), date_format="%m/%d/%y %I:%M %p"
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
    assert rj.data.read_table(tmp_path / "t.csv").numbers("a").tolist() == [1234.5]


def test_nasa_layout_under_another_name(tmp_path):
    fleet = rj.data.simulate(4, 0, sensors=23).train
    np.savetxt(
        tmp_path / "mine.dat", fleet.to_frame().iloc[:, :26].astype(float), "%.9g", newline="  \n"
    )
    assert_array_equal(load(tmp_path / "mine.dat").train.readings, fleet.readings)


def test_workbooks_with_durations_merged_ids_and_in_open_document(frame, tmp_path):
    frame.set_index(["unit", "time"]).to_excel(tmp_path / "merged.xlsx")
    frame[:400].to_excel(tmp_path / "open.ods", index=False)
    book = openpyxl.Workbook()
    book.active.append(list(frame))
    for unit, hours, *readings in frame.itertuples(index=False):
        book.active.append([unit, pd.Timedelta(hours=hours).to_pytimedelta(), *readings])
    book.save(tmp_path / "durations.xlsx")
    for name, rows in (
        ("merged.xlsx", frame),
        ("durations.xlsx", frame),
        ("open.ods", frame[:400]),
    ):
        assert load(tmp_path / name).train.digest() == load(rows).train.digest()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_letters_stay_as_they_are(frame, tmp_path, encoding):
    frame.assign(unit="Ü" + frame.unit).to_csv(tmp_path / "t.csv", encoding=encoding)
    assert load(tmp_path / "t.csv").train.units[0] == "Ü001"


def test_cells_that_spell_their_columns_name_or_an_error_stay(frame, tmp_path):
    words = {"censored": np.where(frame.unit < "003", "censored", ""), "1": frame.time % 3 + 1}
    frame.assign(**words).to_csv(tmp_path / "a.csv")
    found = rj.inspect(tmp_path / "a.csv")
    assert (found.fleet.censored.sum(), found.missing) == (2, {})
    frame.assign(state=np.where(frame.unit < "003", "Error", "ok")).to_csv(tmp_path / "b.csv")
    assert rj.inspect(tmp_path / "b.csv", failed="state=Error").fleet.censored.sum() == 4


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_every_member_is_read_or_named_as_skipped(frame, tmp_path):
    north, south = frame[frame.unit < "004"], frame[frame.unit >= "004"]
    members = {
        "fleet/north.csv.gz": gzip.compress(csv(north).encode()),
        "fleet/south.csv": csv(south.rename(columns=str.upper).assign(note="a"), sep=";"),
        "fleet/sites.csv": "unit,latitude\n001,48.1\n002,48.3\n",
        "fleet/README.txt": "Exported in 2026, at 10:30.",
        "fleet/plan.pdf": "%PDF 1.4",
        "__MACOSX/._north.csv": "junk",
    }
    found = rj.inspect(zipped(tmp_path / "t.zip", members))
    assert found.fleet.digest() == load(frame).train.digest()
    assert found.parts == ["north", "south"]
    assert set(found.skipped) == {"fleet/sites.csv", "fleet/README.txt", "fleet/plan.pdf"}
    assert all(name in str(found) for name in found.skipped)


def test_files_name_their_units_in_a_folder_or_a_tar(frame, tmp_path):
    for unit, rows in frame.groupby("unit"):
        (tmp_path / "fleet" / unit).mkdir(parents=True)
        rows.drop(columns="unit").to_csv(tmp_path / "fleet" / unit / "log.csv", index=False)
    with tarfile.open(tmp_path / "fleet.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "fleet", "fleet")
    for name in ("fleet", "fleet.tar.gz"):
        assert load(tmp_path / name).train.digest() == load(frame).train.digest()


def test_sheets_are_stacked_or_chosen_by_path(frame, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["Fleet export", 2026]}).to_excel(
            book, sheet_name="Cover", index=False
        )
        frame[:500].to_excel(book, sheet_name="Spring", index=False)
        frame[500:].to_excel(book, sheet_name="Summer", index=False)
    assert load(tmp_path / "a.xlsx").train.digest() == load(frame).train.digest()
    assert rj.inspect(tmp_path / "a.xlsx" / "Spring").rows == 500


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        (lambda f: {}, "holds no files"),
        (lambda f: {"train_1.csv": csv(f[:500]), "test_1.csv": csv(f[500:])}, "--test"),
        (lambda f: {"a.csv": csv(f), "b.csv": csv(f.assign(load=1))}, "--unit file --unit unit"),
        (lambda f: {"a.csv": csv(f), "b.csv": csv(f.add_prefix("x"))}, "different columns"),
        (lambda f: {"a.csv": csv(f[:500]), "b.csv": csv(f[500:], header=False)}, "has no header"),
        (lambda f: {"a.csv": csv(f), "failures.csv": "unit,when\nP1,2024-03-01"}, "'failures.csv'"),
        (lambda f: {"failed.csv": csv(f[:500]), "running.csv": csv(f[500:])}, "--failed file="),
        (lambda f: {"a.csv": csv(f[:500].assign(failed=0)), "b.csv": csv(f[500:])}, "no column"),
        (
            lambda f: {
                f"{unit}/{k}.csv": csv(rows.iloc[:, 1:])
                for (unit, k), rows in f.groupby(["unit", f.time // 50])
            },
            "give --unit folder",
        ),
        (lambda f: {"a.csv": csv(f), "failures.csv": "unit,time\n001,90\n"}, "'failures.csv' may"),
        (
            lambda f: {f"{k}.csv": csv(f[k : k + 40 + k // 9].iloc[:, 1:]) for k in (0, 40, 84)},
            "may be one machine's",
        ),
    ],
)
def test_parts_that_must_not_be_stacked(frame, tmp_path, refused, members, complaint):
    assert complaint in refused("inspect", zipped(tmp_path / "t.zip", members(frame)))


@pytest.mark.parametrize("suffix", ["zip", "tar.gz", "csv.gz", "csv.xz", "xlsx", "parquet"])
def test_files_that_are_cut_off(frame, tmp_path, refused, suffix):
    path = tmp_path / f"t.{suffix}"
    {"xlsx": frame[:50].to_excel, "parquet": frame.to_parquet}.get(suffix, frame.to_csv)(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert path.name in refused("inspect", path)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet"])
def test_limits(frame, tmp_path, monkeypatch, limit, name):
    monkeypatch.setattr(limits, limit, 5)
    (frame.to_parquet if name == "t.parquet" else frame.to_csv)(tmp_path / name)
    with pytest.raises(rj.InputError, match="over the limit of"):
        load(tmp_path / name)


def test_files_that_expand_hugely(tmp_path, monkeypatch, refused):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 2**20)
    rows = b"unit,time,x\n" + b"1,1,1\n" * 2_000_000
    (tmp_path / "t.csv.bz2").write_bytes(bz2.compress(rows[: 2**21]))
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(rows))
    inner = zipped(io.BytesIO(), {"t.csv": rows}).getvalue()
    zipped(tmp_path / "t.zip", {"inner.zip": inner})
    for path in tmp_path.iterdir():
        assert "expands over 100 times" in refused("inspect", path)


@pytest.mark.parametrize("cell", ["XFD1048576", "BZ1000000"])
def test_a_stray_cell_far_out_in_a_workbook(tmp_path, refused, cell):
    book = openpyxl.Workbook()
    book.active["A1"], book.active[cell] = "unit", "x"
    book.save(tmp_path / "t.xlsx")
    assert "delete stray cells" in refused("inspect", tmp_path / "t.xlsx")
