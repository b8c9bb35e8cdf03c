"""Does asymmetric training beat a simple fix? ``python -m experiments.comparisons [PART...]``.

Every run has ten seeds. Gains are of single models, out of fold.
"""

import functools
import itertools

import pandas as pd

import rul_jax as rj
from experiments.common import SUBSETS, Table, main
from experiments.fleets import UNCENSORED, path_of

SEEDS = 10
CAPS = (100, 125, 150)
METHODS = ("branch", "train")
FLEETS = (*UNCENSORED, "drives")
LOSSES = [name for name in rj.losses.LOSSES if name not in ("mse", "nasa_clipped")]


@functools.cache
def data_of(name: str) -> rj.data.Dataset:
    return rj.data.load(name if name in SUBSETS else path_of(name))


@functools.cache
def planned(name: str, cap: int, method: str) -> rj.Run:
    """`nasa` at the scoring scales. A fleet's usual cap stands for 125, and its scales stay."""
    data = data_of(name)
    unit = data.default_cap() / 125
    scales = {"early_scale": 13 * unit, "late_scale": 10 * unit}
    grid = {scale: [value] for scale, value in scales.items()}
    return rj.run_sweep(data, grid=grid, cap=cap * unit, method=method, seeds=SEEDS, **scales)


def percents(shares) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * share for share in shares))


def marked(found) -> str:
    """The gain in percent. A star says that errors beyond the clip would reverse it."""
    gain = found.gain
    text = percents(gain.share) if gain.share else f"{100 * gain.estimate / gain.baseline:+.1f}"
    return text + " *" * found.is_reversed


def pooled(tests: list) -> str:
    return percents(rj.analysis.pool([found.gain.share for found in tests if found.gain.share]))


def against_baselines(names: tuple[str, ...], pools: dict[str, slice]) -> Table:
    for cap in CAPS:
        tests = {
            f"{method}, {baseline}": [planned(x, cap, method).versus(baseline) for x in names]
            for method, baseline in itertools.product(METHODS, ("shift", "affine"))
        }
        for place, name in enumerate(names):
            yield {"cap": cap, "data": name} | {k: marked(x[place]) for k, x in tests.items()}
        for name, some in pools.items():
            yield {"cap": cap, "data": name} | {k: pooled(x[some]) for k, x in tests.items()}


def cmapss() -> Table:
    """Percent of each baseline's clipped score that `nasa` at the scoring scales saves."""
    return against_baselines(SUBSETS, {"FD001 to FD003": slice(3), "all four": slice(4)})


def fleets() -> Table:
    """The same on the real fleets. One with under 20 failures has no interval."""
    return against_baselines(FLEETS, {"those with an interval": slice(None)})


def frontier() -> Table:
    """Against affine at equal RMSE and at an equal share late, at a cap of 125; and the tails."""
    for name, method in itertools.product(SUBSETS, METHODS):
        run = planned(name, 125, method)
        tails = run.versus("affine").tails
        rows = [run.planned, run.baselines["shift"], run.baselines["affine"]]
        yield {
            "data": name,
            "method": method,
            "score at equal RMSE": marked(run.versus("affine", equal="rmse")),
            "RMSE at equal share late": marked(run.versus("affine", "rmse", equal="late")),
            "beyond the clip": " / ".join(str(tail.errors) for tail in tails or ()),
            "val score": " / ".join(f"{x:.3f}" for x in run.table.val_score[rows]),
            "test score": " / ".join(f"{x:.0f}" for x in run.table.test_score[rows]),
        }


def cell(row) -> str:
    return percents((row.gain, row.low, row.high)) + " *" * (row.is_reversed is True)


def by_data(found, names: pd.Series) -> Table:
    rows = found.view("validation", "single").query("metric == 'score' and verdict.notna()")
    for name, own in rows.groupby(names, sort=False):
        yield {"": name} | {
            row.data.removesuffix(".parquet"): cell(row) for row in own.itertuples()
        }


def losses() -> Table:
    """Percent of the best shift's score that each loss saves. The intervals hold all together."""
    runs = [rj.run_sweep(data_of(name), loss=LOSSES, seeds=SEEDS) for name in SUBSETS[:3]]
    found = rj.compare(runs, against="shift")
    yield from by_data(found, found.table.loss)


def objectives() -> Table:
    """The same for each objective, from scratch with MSE, against the single task's best shift."""
    grid = {"objective": ["single", "amnl", "grace"]}
    options = {"loss": "mse", "method": "train", "seeds": SEEDS}
    runs = [rj.run_sweep(data_of(name), grid=grid, **options) for name in SUBSETS[:3]]
    found = rj.compare(runs, against="single (mse, shifted)")
    yield from by_data(found, found.table.model + ", " + found.table.loss)


if __name__ == "__main__":
    main(cmapss=cmapss, frontier=frontier, fleets=fleets, losses=losses, objectives=objectives)
