"""The verdict against simulated truth: ``python -m experiments.calibration [PART...]``.

Each simulated fleet is swept, and its pick and baselines then predict 2,000 fresh units.
"""

import dataclasses
import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from scipy import stats

import rul_jax as rj
from experiments.common import Table, main
from rul_jax.analysis import Side, allowing_for_the_unseen, measure_gain
from rul_jax.compilations import keep_compilations

FRESH, CUTS = 2000, 16
SIZES = (10, 15, 20, 30, 50, 100)
SMALL, LARGE = 1.5, 3.0  # gains, in standard errors, that a run would probably miss and find


class Kind(NamedTuple):
    fleets: int
    shape: float | None
    """Of the lives' Weibull distribution, whose scale is 200; or else they are 170 to 230."""
    leniency: float = 1.0
    """The factor on the score's usual scales."""
    noise: float = 1.0
    """The factor on the sensors' offsets and noise."""


KINDS = {
    "light: lives of 170 to 230": Kind(60, None),
    "light: Weibull(4) lives, scales tripled": Kind(48, 4, leniency=3),
    "between: Weibull(14) lives": Kind(36, 14),
    "between: Weibull(8) lives": Kind(36, 8),
    "between: Weibull(8) lives, poor sensors": Kind(24, 8, noise=3),
    "heavy: Weibull(4) lives": Kind(60, 4),
}


class Trial(NamedTuple):
    """What one run claimed, and what is true. Both are by baseline."""

    claims: dict
    fresh: dict[str, np.ndarray]
    """Scores by seed and fresh unit, of the baselines and of the ``pick``."""
    units: int
    asked: int | None
    """The units that `power` asks for, to detect a gain of `SMALL` standard errors."""


def lives_of(kind: Kind, count: int, rng: np.random.Generator) -> np.ndarray:
    if kind.shape is None:
        return rng.integers(170, 231, count)
    return np.rint(200 * rng.weibull(kind.shape, count)).clip(min=5).astype(int)


def fleet_of(lives: np.ndarray, rng: np.random.Generator, noise: float = 1.0) -> rj.data.Fleet:
    """Four sensors follow exponential wear, each with an offset for the unit and with noise."""
    count, unit = len(lives), np.repeat(np.arange(len(lives)), lives + 1)
    age = np.concatenate([np.arange(life + 1.0) for life in lives])
    wear = np.exp(4 * (age / lives[unit] - 1)) * rng.normal(1, 0.1, count)[unit]
    readings = wear[:, None] + rng.normal(0, 0.05 * noise, (count, 4))[unit]
    readings += rng.normal(0, 0.15 * noise, readings.shape)
    return rj.data.Fleet(
        units=np.arange(count).astype(str),
        lengths=lives + 1,
        start=np.zeros(count),
        age=age,
        readings=readings.astype(np.float32),
        columns=tuple("abcd"),
        left=np.zeros(count),
        censored=np.zeros(count, bool),
    )


def swept(train: rj.data.Fleet, leniency: float, rng: np.random.Generator) -> tuple[rj.Run, object]:
    """A table's default sweep, with a coarser grid; and its features."""
    # A spare test unit pads the rows, so that fleets of one size share their compilations.
    spare = fleet_of(np.array([max(260 * len(train.units), 8300) - train.size]), rng)
    data = rj.data.Dataset("simulated", train, spare, in_service=True)
    unit = leniency * data.default_cap() / 125
    grid = {"early_scale": [8, 13, 18, 30], "late_scale": [6, 8.5, 12, 19]}
    grid = {name: unit * np.array(values) for name, values in grid.items()}
    plan = rj.plan_sweep(rj.Settings(grid=grid, early_scale=13 * unit, late_scale=10 * unit), data)
    (design,) = plan.designs
    head = dataclasses.replace(design.recipe.head, longest=1000.0)
    design = dataclasses.replace(
        design, recipe=dataclasses.replace(design.recipe, steps=1000, head=head)
    )
    return plan._replace(designs=[design]).train(data), design.features


def scores_on(run: rj.Run, features, fresh: rj.data.Fleet, rng: np.random.Generator) -> dict:
    """As in validation, each unit is scored all through its life by one fold's models."""
    rows = {"pick": run.row(), **run.baselines}
    found = {name: [] for name in rows}
    for fold, scaler in enumerate(run.variants[0].scalers):
        own = fresh.take(np.arange(FRESH) % len(run.variants[0].scalers) == fold)
        shares = (np.arange(CUTS) + rng.random((len(own.units), 1))) / CUTS
        cuts = own.first[:, None] + np.rint(own.life[:, None] * shares).astype(int)
        inputs = features.apply(scaler, own)[cuts.ravel()]
        for name, row in rows.items():
            models = [run.model(row, fold=fold, seed=seed) for seed in range(run.settings.seeds)]
            predictions = np.reshape([model(inputs) for model in models], (1, -1, *cuts.shape))
            found[name].append(run.scoring.by_unit(predictions, own.rul[cuts]).score[0])
    return {name: np.hstack(parts) for name, parts in found.items()}


def standard_error(claim, units: int) -> float:
    """Of a gain's share, in a study of so many units and three seeds."""
    spread = claim.gain.spread
    variance = (spread.units + spread.both / 3) / units + spread.seeds / 3
    return np.sqrt(variance) / claim.gain.baseline


def trial(name: str, number: int) -> Trial:
    kind, rng = KINDS[name], np.random.default_rng([1, list(KINDS).index(name), number])
    train = fleet_of(lives_of(kind, SIZES[number % len(SIZES)], rng), rng, kind.noise)
    run, features = swept(train, kind.leniency, rng)
    fresh = scores_on(run, features, fleet_of(lives_of(kind, FRESH, rng), rng, kind.noise), rng)
    claims = {baseline: run.versus(baseline) for baseline in run.baselines}
    can_plan = claims["shift"].gain.share and any(claims["shift"].gain.spread)
    units = len(train.units)
    gain = SMALL * standard_error(claims["shift"], units)
    asked = rj.power(run, gain).units if can_plan else None
    if number % 10 == 0:
        jax.clear_caches()
    return Trial(claims, fresh, units, asked)


def take_a_core(cores: multiprocessing.Queue) -> None:
    os.sched_setaffinity(0, {cores.get()})
    keep_compilations()


@functools.cache
def trials(name: str) -> list[Trial]:
    spawn, cores = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    free = spawn.Queue()
    for core in cores:
        free.put(core)
    with ProcessPoolExecutor(len(cores), spawn, take_a_core, (free,)) as pool:
        return list(pool.map(functools.partial(trial, name), range(KINDS[name].fleets)))


def counted(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)}"


def coverage() -> Table:
    """How often an interval is stated, and how often it and the share of units won hold."""
    for name in KINDS:
        for baseline in ("shift", "MSE"):
            stated, holds, wins_hold = [], [], []
            for claims, fresh, *_ in trials(name):
                gain, truth = claims[baseline].gain, (fresh[baseline] - fresh["pick"]).mean(0)
                stated.append(gain.interval is not None)
                if gain.interval:
                    holds.append(gain.interval.low <= truth.mean() <= gain.interval.high)
                won = np.mean(truth[truth != 0] > 0) if truth.any() else 0.5
                wins_hold.append(gain.wins.low <= won <= gain.wins.high)
            figures = {"stated": stated, "holds": holds, "share won holds": wins_hold}
            yield {"tails": name, "against": baseline} | {k: counted(v) for k, v in figures.items()}


def detections(found: Trial, errors: float, units: int, rng: np.random.Generator):
    """Whether we and the paired t-test find a true gain of so many of the run's standard errors.

    Each study is a sample of the fresh units, with the pick moved so as to have that gain.
    """
    claim = found.claims["shift"]
    share = errors * standard_error(claim, found.units)
    ours, theirs = found.fresh["pick"], found.fresh["shift"]
    ours = ours - ours.mean() + (1 - share) * theirs.mean()
    for drawn in rng.integers(FRESH, size=(20, units)):
        gain = measure_gain(Side(ours[None, :, drawn]), Side(theirs[None, :, drawn]))
        gain = allowing_for_the_unseen(gain, claim.steepness, units)
        student = stats.ttest_rel(theirs[:, drawn].mean(0), ours[:, drawn].mean(0))
        yield gain.verdict == "better", student.pvalue < 0.05 and student.statistic > 0


def power() -> Table:
    """Detection with one candidate: at the size that `power` asks for, and at the run's own."""
    rng = np.random.default_rng(0)
    for name in [name for name in KINDS if name.startswith("light")]:
        for least, most in ((10, 20), (30, 100)):
            pilots = [x for x in trials(name) if x.asked and least <= x.units <= most]
            as_asked = [found for x in pilots for found in detections(x, SMALL, x.asked, rng)]
            as_it_is = [found for x in pilots for found in detections(x, LARGE, x.units, rng)]
            shares = [*np.mean(as_asked, 0), *np.mean(as_it_is, 0)]
            names = "at the size asked", "t-test there", "at the run's size", "t-test here"
            pilot = {"tails": name, "the run's units": f"{least} to {most}"}
            yield pilot | {key: f"{x:.0%}" for key, x in zip(names, shares, strict=True)}


if __name__ == "__main__":
    main(coverage=coverage, power=power)
