import functools
import hashlib
import http.server
import importlib.util
import io
import sys
import threading
import types
import zipfile

import numpy as np
import pytest

import rul_jax as rj
from rul_jax.data.cmapss import download, load_cmapss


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
        scaler = rj.data.Scaling().fit(fleet, ~fleet.censored)
        assert len(scaler.mean) == conditions
        assert not scaler.gain[:, fleet.columns.index("sensor_1")].any()


@pytest.mark.parametrize(
    ("subset", "rmse", "score"),
    [("FD001", 9.2, 135), ("FD002", 9.5, 360), ("FD003", 8.3, 132), ("FD004", 10.0, 490)],
)
def test_default_accuracy_and_lower_bounds(cmapss, optimised, subset, rmse, score):
    data = load_cmapss(subset)
    run = rj.run_sweep(data)
    assert run.table.test_rmse[run.picks["rmse"]] < rmse
    assert run.table.test_score[run.picks["score"]] < score
    fleet = rj.predict(run, data.test).set_index("unit").loc[data.test.units]
    assert np.mean(fleet.lower_bound <= data.test.left) > 0.82
    assert np.mean(fleet.prediction - fleet.lower_bound) < 20
    assert fleet.out_of_range.mean() < 0.05


def test_another_subset_as_the_test_set(cmapss):
    data, other = rj.data.load("FD001", test="FD003"), load_cmapss("FD003")
    assert data.train.digest() == load_cmapss("FD001").train.digest()
    assert data.test.digest() == other.test.digest()
    with pytest.raises(rj.InputError, match="columns differ"):
        rj.data.load(None, test="FD003")


def test_windows_are_those_of_the_literature(cmapss):
    X, y, units, X_test, y_test = rj.data.windows("FD001")
    assert (X.shape, X_test.shape) == ((17731, 30, 14), (100, 30, 14))
    raw = np.loadtxt(cmapss / "train_FD001.txt")
    sensors = raw[:, [4 + i for i in (2, 3, 4, 7, 8, 9, 11, 12, 13, 14, 15, 17, 20, 21)]]
    scaled = 2 * (sensors - sensors.min(0)) / np.ptp(sensors, axis=0) - 1
    np.testing.assert_allclose(X[units == "1"][-1], scaled[162:192], atol=2e-3)
    assert y[units == "1"].tolist() == np.minimum(np.arange(163)[::-1], 125).tolist()
    assert y_test.tolist() == np.loadtxt(cmapss / "RUL_FD001.txt").clip(max=125).tolist()


def test_the_runs_of_rul_datasets(cmapss, optimised, tmp_path, monkeypatch):
    monkeypatch.setenv("RUL_DATASETS_DATA_ROOT", str(tmp_path))  # read on import
    if not importlib.util.find_spec("h5py"):  # it has no wheel for 3.15, and only N-CMAPSS uses it
        monkeypatch.setitem(sys.modules, "h5py", types.SimpleNamespace(File=None))
    rul_datasets = pytest.importorskip("rul_datasets")
    (tmp_path / "CMAPSS").mkdir()
    for file in cmapss.glob("*FD001.txt"):
        (tmp_path / "CMAPSS" / file.name).write_bytes(file.read_bytes())
    reader = rul_datasets.CmapssReader(1)
    reader.prepare_data()
    (features, targets), test = reader.load_split("dev"), reader.load_split("test")

    data = rj.data.from_runs(features, targets, test=test)
    np.testing.assert_array_equal(data.train.inputs, np.concatenate(features).astype(np.float32))
    assert data.train.rul.tolist() == np.concatenate(targets).tolist()
    assert data.train.lengths.tolist() == [len(run) for run in targets]
    run = rj.run_sweep(data, loss="mse", seeds=1, folds=3)
    errors = run.model()(np.concatenate(test[0])) - np.concatenate(test[1])
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(run.table.test_rmse[0], rel=1e-4)
    assert run.table.test_rmse[0] < 16
