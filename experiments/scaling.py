"""How our own costs grow and compare: ``python -m experiments.scaling [PART...]``."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.csv

import rul_jax as rj
from experiments.common import Table, main, seconds, whole_process

RUL_JAX = sys.executable, "-m", "rul_jax"


def simulated_table(path: Path, rows: int, spelling: str | None = None) -> None:
    """A simulated fleet of about so many rows, in 30 columns."""
    frame = rj.data.simulate(rows // 209, 0, sensors=27).train.to_frame().iloc[:, :30]
    table = pyarrow.Table.from_pandas(frame)
    if spelling:
        seconds = (1.6e9 + 3600 * frame.time + 9973 * frame.unit.astype(int)).astype(int)
        stamps = pyarrow.array(seconds, pyarrow.timestamp("s"))
        table = table.set_column(1, "time", pyarrow.compute.strftime(stamps, spelling))
    pyarrow.csv.write_csv(table, path)


def rows() -> Table:
    """Sweeps (2 points, 1 epoch) of a simulated CSV with 30 columns. FD004 has 61,249 rows."""
    for count in (61_249, 612_490, 5_000_000):
        with tempfile.TemporaryDirectory() as scratch:
            simulated_table(table := Path(scratch) / "fleet.csv", count)
            flags = "--out", f"{scratch}/run", "--grid", "late_scale=10", "--epochs", 1
            took, peak = whole_process(*RUL_JAX, "sweep", table, *flags)
            ranked = whole_process(
                *RUL_JAX, "predict", flags[1], table, "--out", f"{scratch}/o.csv"
            )
        yield {
            "rows": count,
            "sweep s": took,
            "peak GB": peak,
            "predict s": ranked[0],
            "its peak GB": ranked[1],
        }


def reading() -> Table:
    """``inspect`` as a whole process, on simulated CSVs of 30 columns with a time in every row."""
    spellings = {"cycles": None, "ISO timestamps": "%F %T", "day-first timestamps": "%d.%m.%Y %T"}
    for count in (5_000, 500_000, 5_000_000):
        row: dict[str, Any] = {"rows": count}
        for name, spelling in spellings.items():
            with tempfile.TemporaryDirectory() as scratch:
                simulated_table(table := Path(scratch) / "fleet.csv", count, spelling)
                took, peak = whole_process(*RUL_JAX, "inspect", table)
            row[name] = f"{took:.1f} s, {peak:.2f} GB"
        yield row


def commands() -> Table:
    """Seconds for each command as a whole process, first and then with compilations cached."""
    for size, subset, side, rows in (("small", "FD001", 8, 100), ("large", "FD004", 24, 1_000_000)):
        with tempfile.TemporaryDirectory() as scratch:
            rj.data.load(subset).test.to_frame().to_csv(f"{scratch}/fleet.csv")
            rng = np.random.default_rng(0)
            true = rng.uniform(0, 125, rows)
            columns = {"unit": np.arange(rows) // 10, "target": true, "model": rng.normal(true, 10)}
            pyarrow.csv.write_csv(pyarrow.table(columns), f"{scratch}/theirs.csv")
            grid = f"--grid early_scale=8:30:{side} --grid late_scale=6:25:{side}"
            calls = {
                "--help": "--help",
                "sweep": f"sweep {subset} --out run{{}} {grid}",
                "predict": "predict run0 fleet.csv --out urgent.csv",
                "report": "report run0",
                "sensitivity": "sensitivity run0",
                "compare": "compare run0 run1",
                "sweep --extend": "sweep --out run{} --extend --seeds 4",
                "score": "score theirs.csv",
                "inspect": "inspect fleet.csv",
            }
            cache = {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache"}
            for name, call in calls.items():
                first, again = (
                    whole_process(*RUL_JAX, *call.format(i).split(), cwd=scratch, **cache)[0]
                    for i in range(2)
                )
                yield {"input": size, "command": name, "first": first, "again": again}


def surface() -> Table:
    """Milliseconds for a 64 x 64 score surface over 100,000 errors."""
    d, scales = np.random.default_rng(0).normal(0, 12, 100_000), np.linspace(5, 30, 64)

    def loop() -> list:
        return [[np.expm1(d / np.where(d < 0, -a, b)).sum() for b in scales] for a in scales]

    def ours() -> Any:
        return rj.analysis.score_surface(d, 0 * d, scales, scales).block_until_ready()

    np.testing.assert_allclose(ours(), loop(), rtol=1e-4)
    fast, slow = seconds(ours, loop, repeats=3)
    yield {"rul_jax": 1e3 * fast, "NumPy loop": 1e3 * slow, "ratio": slow / fast}


def objectives() -> Table:
    """Microseconds per member-step on FD001, for 80 members of the default MLP."""
    for objective in ("single", "fixed", "gaba"):
        options = {"grid": {"late_scale": "5:20:15"}, "method": "train", "seeds": 1}
        effort = rj.run_sweep("FD001", objective=objective, **options).effort
        yield {"objective": objective, "step": effort.train_seconds / effort.member_steps * 1e6}


if __name__ == "__main__":
    parts = rows, reading, commands, surface, objectives
    main(**{part.__name__: part for part in parts})
