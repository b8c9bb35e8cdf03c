"""The verdict against known truth: ``python -m experiments.calibration [PART...]``.

The method's parts were chosen on other kinds of fleet than these.
"""

import dataclasses
import functools
import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import stats

import rul_jax as rj
from experiments.common import Table, main
from experiments.populations import (
    SEEDS,
    Population,
    equal_comparisons_hold,
    outcomes,
    resampled,
    unit_scores,
)
from rul_jax.compilations import keep_compilations

FRESH, CUTS = 2000, 16
SIZES = (20, 30, 50, 100)
SWEEPS, STUDIES = 28, 200  # of each kind


class Kind(NamedTuple):
    """Of simulated fleet."""

    shape: float | None = None
    """Of the lives' Weibull distribution, whose scale is 200; or else they are 170 to 230."""
    early: float = 0.0
    """The mean of an exponential time by which each unit fails before its sensors say."""
    noise: float = 1.0
    """The factor on the sensors' offsets and noise."""
    leniency: float = 1.0
    """The factor on the score's usual scales."""


LIGHT = {"lives of 170 to 230": Kind(), "Weibull(4) lives, scales tripled": Kind(4, leniency=3)}
KINDS = LIGHT | {
    "Weibull(4) lives": Kind(4),
    "Weibull(8) lives, poor sensors": Kind(8, noise=3),
    "early failures, mean 7": Kind(early=7),
    "early failures, mean 12": Kind(early=12),
    "Weibull(2.5) lives": Kind(2.5),
    "Weibull(6) lives, early failures, mean 20": Kind(6, early=20),
}
REAL = ("FD001", "FD003", "FD004")


def fleet_of(kind: Kind, count: int, rng: np.random.Generator) -> rj.data.Fleet:
    worn_out = 200 * rng.weibull(kind.shape, count) if kind.shape else rng.uniform(170, 230, count)
    lives = np.rint(worn_out - rng.exponential(kind.early, count)).clip(min=5).astype(int)
    return records_of(lives, worn_out.clip(min=5), rng, kind.noise)


def records_of(
    lives: np.ndarray, worn_out: np.ndarray, rng: np.random.Generator, noise: float = 1.0
) -> rj.data.Fleet:
    """Four sensors follow exponential wear, each with an offset for the unit and with noise."""
    count, unit = len(lives), np.repeat(np.arange(len(lives)), lives + 1)
    age = np.concatenate([np.arange(life + 1.0) for life in lives])
    wear = np.exp(4 * (age / worn_out[unit] - 1)) * rng.normal(1, 0.1, count)[unit]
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


def grid_of(unit: float) -> dict[str, np.ndarray]:
    return {"early_scale": unit * np.array([8, 13, 22]), "late_scale": unit * np.array([7, 10, 15])}


def swept(kind: Kind, units: int, seeds: int, rng: np.random.Generator) -> tuple[rj.Run, object]:
    """A table's default sweep, with a coarser grid and 1,000 steps; and its features."""
    train = fleet_of(kind, units, rng)
    # A spare test unit pads the rows, so that fleets of one size share their compilations.
    spare = np.array([max(260 * units, 8300) - train.size])
    data = rj.data.Dataset("simulated", train, records_of(spare, spare, rng), in_service=True)
    unit = kind.leniency * data.default_cap() / 125
    scales = {"early_scale": 13 * unit, "late_scale": 10 * unit}
    plan = rj.plan_sweep(rj.Settings(grid=grid_of(unit), seeds=seeds, **scales), data)
    (design,) = plan.designs
    head = dataclasses.replace(design.recipe.head, longest=1000.0)
    recipe = dataclasses.replace(design.recipe, steps=1000, head=head)
    design = dataclasses.replace(design, recipe=recipe)
    return plan._replace(designs=[design]).train(data), design.features


def sweep_trial(name: str, number: int) -> dict[str, bool]:
    """As in validation, each fresh unit is predicted all through its life by one fold's models."""
    rng = np.random.default_rng([2, list(KINDS).index(name), number])
    run, features = swept(KINDS[name], SIZES[number % len(SIZES)], SEEDS, rng)
    inputs, targets = [], []
    for scaler in run.variants[0].scalers:
        fresh = fleet_of(KINDS[name], FRESH // run.settings.folds, rng)
        shares = (np.arange(CUTS) + rng.random((len(fresh.units), 1))) / CUTS
        cuts = fresh.first[:, None] + np.rint(fresh.life[:, None] * shares).astype(int)
        inputs.append(features.apply(scaler, fresh)[cuts.ravel()])
        targets.append(np.minimum(fresh.rul[cuts], run.scoring.cap))

    @functools.cache
    def predict(row: int) -> np.ndarray:
        each = [
            [run.model(row, fold=fold, seed=seed)(x) for fold, x in enumerate(inputs)]
            for seed in range(SEEDS)
        ]
        return np.reshape(each, (SEEDS, -1, CUTS))

    if number % 10 == 0:
        jax.clear_caches()
    return outcomes(run, predict, np.concatenate(targets))


@functools.cache
def population(name: str) -> Population:
    if name in REAL:
        return Population.of(rj.run_sweep(name, grid=grid_of(1), seeds=10))
    rng = np.random.default_rng([3, list(KINDS).index(name)])
    whole = Population.of(swept(KINDS[name], FRESH, 10, rng)[0])
    every = whole.targets.shape[1] // CUTS
    cuts = slice(every // 2, None, every)
    return whole._replace(predictions=whole.predictions[..., cuts], targets=whole.targets[:, cuts])


def resample_trials(name: str) -> list[dict[str, bool]]:
    rng, everyone = np.random.default_rng(5), population(name)
    studies = (everyone.study(SIZES[n % len(SIZES)], rng) for n in range(STUDIES))
    return [resampled(x, everyone) | dict(equal_comparisons_hold(x, everyone)) for x in studies]


def sweep_trials(name: str) -> list[dict[str, bool]]:
    return [sweep_trial(name, number) for number in range(SWEEPS)]


def take_a_core(cores: multiprocessing.Queue) -> None:
    os.sched_setaffinity(0, {cores.get()})
    keep_compilations()


def tallied(trials_of: Callable, names: Sequence[str]) -> Table:
    """How often each claim holds, among the studies that make it."""
    spawn, cores = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    free = spawn.Queue()
    for core in cores:
        free.put(core)
    with ProcessPoolExecutor(len(cores), spawn, take_a_core, (free,)) as pool:
        each = [pd.DataFrame(trials).astype(float) for trials in pool.map(trials_of, names)]
    trials = pd.concat(each, keys=names)
    is_small = trials.index.get_level_values(1) % len(SIZES) == 0
    groups = {name: trials[~is_small].loc[name] for name in names}
    groups |= {f"All, with {SIZES[0]} failures": trials[is_small], "All": trials}
    for name, rows in groups.items():
        held = {claim: f"{rows[claim].mean():.1%} of {rows[claim].count()}" for claim in rows}
        yield {"fleet": name, "studies": len(rows), **held}


def sweeps() -> Table:
    """Each fleet is swept, and predicts fresh units. A kind's own row has 30 failures or more."""
    return tallied(sweep_trials, list(KINDS))


def resamples() -> Table:
    """Units and seeds are drawn from one large sweep. A kind's own row has 30 failures or more."""
    return tallied(resample_trials, [*KINDS, *REAL])


def detections(ours: np.ndarray, theirs: np.ndarray, units: int, seeds: int, rng) -> list[bool]:
    """Whether we and the paired t-test find the gain, in one study."""
    drawn = np.ix_(rng.integers(len(ours), size=seeds), rng.integers(ours.shape[1], size=units))
    student = stats.ttest_rel(theirs[drawn].mean(0), ours[drawn].mean(0), alternative="greater")
    verdict = rj.analysis.measure_gain(ours[drawn], theirs[drawn]).verdict
    return [verdict == "better", student.pvalue < 0.025]


def power() -> Table:
    """The planned point is given a gain of three standard errors over the MSE model."""
    rng = np.random.default_rng(0)
    for name in [*LIGHT, REAL[0]]:
        everyone = population(name)
        planned = everyone.study(20, rng).planned
        both = everyone.predictions[[planned, 0]]
        ours, theirs = unit_scores(both, everyone.targets, everyone.scoring)
        ours *= theirs.mean() / ours.mean()
        for units in SIZES:
            gain = 3 * (theirs - ours)[:SEEDS].mean(0).std() / np.sqrt(units) / theirs.mean()
            better = (1 - gain) * ours
            found = [detections(better, theirs, units, SEEDS, rng) for _ in range(1000)]
            pilots = (everyone.study(units, rng) for _ in range(100))
            sizes = [rj.power(pilot, float(gain), against="MSE") for pilot in pilots]
            as_asked = [detections(better, theirs, x.units, x.seeds, rng)[0] for x in 5 * sizes]
            shares = [*np.mean(found, 0), np.mean(as_asked)]
            names = "we detect", "the t-test detects", "at the size that power asks for"
            row = {key: f"{share:.0%}" for key, share in zip(names, shares, strict=True)}
            yield {"fleet": name, "failures": units, **row}


if __name__ == "__main__":
    main(resamples=resamples, sweeps=sweeps, power=power)
