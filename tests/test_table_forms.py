"""One simulated fleet, saved in random combinations of forms, is that fleet or is refused."""

import os
import random
import tarfile
import zipfile

import numpy as np
import pandas as pd
from fleets import SENSORS, days, records
from numpy.testing import assert_allclose, assert_array_equal

import rul_jax as rj

TRIES = int(os.environ.get("RUL_JAX_FORMS", 80))


def truth(rng):
    """Twelve lives of four machines. Some may have been stopped early."""
    table = records(rng.randrange(1000), count=12).rename(columns={"unit": "life"})
    stopped = np.array([0, 0, rng.choice([0, 15])])[table.life % 3]
    table = table[table.left >= stopped].reset_index(drop=True)
    table.loc[table.index % 301 == 17, "s1"] = np.nan
    return table.assign(failed=table.groupby("life").left.transform("min") == 0)


def with_units(rng, fleet):
    """The ids, the clock's value, and whether machines have several lives."""
    form = rng.choice(["unit", "padded", "site", "machine", "restarting"])
    name = rng.choice(["unit", "Machine ID", "asset_no", "SERIAL"])
    if form == "site":
        return {"site": fleet.life // 5, name: fleet.life % 5}, fleet.cycle, False
    if form in ("unit", "padded"):
        return (
            {name: fleet.life.map("Ü{:03}".format if form == "padded" else int)},
            fleet.cycle,
            False,
        )
    machine = fleet.life // 3
    clock = fleet.groupby(machine).cumcount() if form == "machine" else fleet.cycle
    return {name: machine}, clock, True


def with_clock(rng, clock):
    date = days(clock).dt
    return rng.choice(
        [
            {"cycle": clock},
            {"Age (days)": clock + 0.5},
            {"date": date.strftime(rng.choice(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"]))},
            {"timestamp": date.strftime(rng.choice(["%Y%m%d", "%Y%m%d%H", "%d/%m/%Y %H:%M"]))},
            {"Date": date.strftime("%Y-%m-%d"), "Time": "07:30:00"},
            {"date": days(clock), "operating_hours": np.sin(clock**2.0) + 9},
            {"year": date.year, "month": date.month, "day": date.day},
        ]
    )


def with_endings(rng, fleet, several):
    fails = fleet.left == 0
    forms = [
        {rng.choice(["failed", "Fails", "is_broken", "event"]): fails * 1},
        {rng.choice(["failure", "x1", "stop code"]): np.where(fails, "yes", None)},
        {rng.choice(["state", "Zustand"]): np.where(fails, "Failed", "running")},
        {rng.choice(["RUL", "days_left", "rest"]): fleet.left.where(fleet.failed)},
    ]
    if not several:
        forms += [{"censored": ~fleet.failed}, {"status": fleet.failed * 1}]
        forms += [{}] if fleet.failed.all() else []
    return rng.choice(forms)


def with_extras(rng, fleet):
    own = fleet.groupby("life").s0.transform
    extras = {
        "comment": "checked",
        "z": (fleet.s0 - own("mean")) / own("std"),
        "mean": own("mean"),
        "empty": None,
    }
    chosen = {name: extras[name] for name in rng.sample(sorted(extras), rng.randrange(3))}
    return chosen | {"s1": fleet.s1.fillna(rng.choice([np.nan, -9999, np.inf]))}


def as_text(rng, table):
    separator = rng.choice(",;\t|")
    decimal = "." if separator == "," else rng.choice(".,")
    chunks = [table[:200], table[200:]] if rng.random() < 0.2 and len(table) > 200 else [table]
    text = "".join(rows.to_csv(sep=separator, decimal=decimal, index=False) for rows in chunks)
    text = rng.choice(["", "", "Fleet export, 2026\n\n"]) + text + rng.choice(["", "\n\n"])
    text = text.replace("\n", rng.choice(["\n", "\r\n"]))
    return text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


def save(rng, table, folder):
    cut = rng.randrange(50, len(table) - 50)
    parts = rng.choice([{"all": table}, {"north": table[:cut], "south": table[cut:]}])
    container = rng.choice(["folder", "zip", "tar.gz", "parquet", "folder", "zip", "xlsx"])
    path = folder / f"fleet.{container}"
    if container == "parquet":
        table.to_parquet(path)
    elif container == "xlsx":
        with pd.ExcelWriter(path) as book:
            for name, rows in parts.items():
                rows.to_excel(book, sheet_name=name, index=False, startrow=rng.randrange(3))
    else:
        files = folder / "fleet.folder"
        files.mkdir()
        for name, rows in parts.items():
            (files / f"{name}.csv").write_bytes(as_text(rng, rows))
        if container == "zip":
            with zipfile.ZipFile(path, "w") as archive:
                for file in files.iterdir():
                    archive.write(file, file.name)
        elif container == "tar.gz":
            with tarfile.open(path, "w:gz") as archive:
                archive.add(files, "fleet")
    return path


def saved_at_random(rng, fleet, folder):
    ids, clock, several = with_units(rng, fleet)
    columns = ids | with_clock(rng, clock) | dict(fleet[SENSORS]) | with_extras(rng, fleet)
    table = pd.DataFrame(columns | with_endings(rng, fleet, several))
    order = rng.choice([table.index, table.index, table.index[::-1], clock.argsort(kind="stable")])
    return save(rng, table.loc[order], folder)


def test_a_fleet_in_any_form_is_the_same_fleet_or_is_refused(tmp_path, subtests):
    refused, clocks, containers = 0, set(), set()
    for seed in range(TRIES):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        folder.mkdir()
        fleet = truth(rng)
        try:
            read = rj.inspect(path := saved_at_random(rng, fleet, folder))
        except rj.InputError:
            refused += 1
            continue
        found = read.fleet
        clocks.add(read.roles.time[0])
        containers.add(path.suffix)
        with subtests.test(seed=seed):
            assert set(found.columns) - {"operating_hours"} == set(SENSORS)
            assert_array_equal(found.age, fleet.cycle - 1)
            assert_array_equal(found.censored, ~fleet.groupby("life").failed.first())
            assert_array_equal(found.left, 0)
            assert_allclose(found.readings[:, -3:], fleet[SENSORS])
    assert (len(clocks), len(containers)) == (6, 5)  # so no form is always refused
    assert refused < 0.4 * TRIES
