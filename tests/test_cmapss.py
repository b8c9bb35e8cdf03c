import functools
import hashlib
import http.server
import io
import threading
import zipfile

import numpy as np
import pytest

import rul_jax as rj
from rul_jax.data.cmapss import download, load_cmapss
from rul_jax.data.features import fit_scaler


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Simulated engines in NASA's layout."""
    data = rj.data.simulate(4, 3, sensors=23)
    for part, fleet in (("train", data.train), ("test", data.test)):
        rows = np.column_stack(
            [fleet.per_row(fleet.units.astype(int)), fleet.age + 1, fleet.readings]
        )
        np.savetxt(tmp_path / f"{part}_FD001.txt", rows, "%.8g", newline="  \n")
    np.savetxt(tmp_path / "RUL_FD001.txt", data.test.left, "%d")
    monkeypatch.setenv("RUL_JAX_DATA", str(tmp_path))
    return tmp_path


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_folder_zip_and_nested_zip_agree(files):
    flat = zipped({file.name.upper(): file.read_bytes() for file in files.glob("*.txt")})
    (files / "flat.zip").write_bytes(flat)
    (files / "nested.zip").write_bytes(zipped({"6. Turbofan/CMAPSSData.zip": flat}))
    found = [load_cmapss("fd001", files / name) for name in ("", "flat.zip", "nested.zip")]
    assert len({(data.train.digest(), data.test.digest()) for data in found}) == 1
    assert len(found[0].origin["differs_from_nasa"]) == 3


@pytest.mark.parametrize(
    ("name", "edit", "complaint"),
    [
        ("train_FD001.txt", lambda text: text[:1000], "train_FD001.txt, line 5: expected 26"),
        ("test_FD001.txt", lambda text: "\n" + text.replace("1", "x", 1), "test_FD001.txt, line 2"),
        ("train_FD001.txt", lambda text: "", "train_FD001.txt is empty"),
        ("train_FD001.txt", lambda text: text + text, "engine 1 has cycle 1 twice"),
        ("RUL_FD001.txt", lambda text: text + "5\n", "has 4 values but test_FD001.txt has 3"),
    ],
)
def test_bad_files(files, refused, name, edit, complaint):
    (files / name).write_text(edit((files / name).read_text()))
    assert complaint in refused("sweep", "FD001", "--out", files / "run")


def test_missing_file(files, refused):
    assert "train_FD002.txt is not in" in refused("sweep", "FD002", "--out", files / "run")


def test_download_checks_hashes_and_caches(tmp_path):
    (tmp_path / "data.zip").write_bytes(b"archive")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, digest = (
            f"http://127.0.0.1:{server.server_port}/data.zip",
            hashlib.sha256(b"archive").hexdigest(),
        )
        with pytest.raises(rj.InputError, match=r"wrong hash.*RUL_JAX_DATA"):
            download({url: "0" * 64}, tmp_path / "cache")
        archive = download({url + ".gone": digest, url: digest}, tmp_path / "cache")
        server.shutdown()
    assert archive.read_bytes() == b"archive"
    assert download({url: digest}, tmp_path / "cache") == archive


@pytest.mark.parametrize(
    ("subset", "rows", "engines", "conditions", "perfect"),
    [
        ("FD001", 20631, 100, 1, 3.74),
        ("FD002", 53759, 259, 6, 18.32),
        ("FD003", 24720, 100, 1, 4.71),
        ("FD004", 61249, 248, 6, 19.53),
    ],
)
def test_nasa_files(cmapss, subset, rows, engines, conditions, perfect):
    data = load_cmapss(subset)
    assert (len(data.train.age), len(data.test.units)) == (rows, engines)
    assert data.origin["differs_from_nasa"] == []
    assert (data.train.rul[data.train.last] == 0).all()
    left = data.test.left
    assert rj.metrics.rmse(np.minimum(left, 125), left) == pytest.approx(perfect, abs=0.005)

    as_table = rj.data.load(data.train.to_frame())  # with no word on which columns are settings
    assert as_table.default_cap() == 125
    for fleet in (data.train, as_table.train):
        scaler = fit_scaler(fleet, ~fleet.censored, "window")
        assert len(scaler.mean) == conditions
        assert not scaler.gain[:, fleet.columns.index("sensor_1")].any()


@pytest.mark.parametrize("subset", rj.data.cmapss.SUBSETS)
def test_accuracy_and_lower_bounds(cmapss, subset):
    data = load_cmapss(subset)
    run = rj.run_sweep(data, grid={"late_scale": [10]})
    assert run.table.test_rmse[run.picks["rmse"]] < 12
    fleet = rj.predict(run, data.test).set_index("unit").loc[data.test.units]
    assert np.mean(fleet.lower_bound <= data.test.left) > 0.82
    assert np.mean(fleet.prediction - fleet.lower_bound) < 20
    assert fleet.out_of_range.mean() < 0.05
