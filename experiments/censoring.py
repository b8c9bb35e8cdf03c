"""Policies and bounds on simulated fleets: ``python -m experiments.censoring``."""

import functools

import jax
import numpy as np
import pandas as pd

import rul_jax as rj
from experiments.common import Table, main
from experiments.fleets import cut_short

COSTS = rj.Costs(failure=10, replacement=1, lead_time=5)
SHARES = (0, 0.5, 0.8, 0.95)
FLEETS, FAILURES, FRESH = 10, 30, 600


def lives(rng: np.random.Generator, count: int, shape: float = 2.5) -> np.ndarray:
    return np.rint(200 * rng.weibull(shape, count)).clip(min=5).astype(int)


def records(
    rng: np.random.Generator, life: np.ndarray, until: np.ndarray | float = np.inf, wear: float = 1
) -> pd.DataFrame:
    """Four noisy sensors that each drift exponentially towards failure, up to an age."""
    rows = np.minimum(life, until).astype(int) + 1
    unit = np.repeat(np.arange(len(life)), rows)
    age = np.concatenate([np.arange(count) for count in rows])
    drift = wear * np.exp(4 * (age / life[unit] - 1)) * rng.normal(1, 0.1, len(life))[unit]
    offsets = rng.normal(10, 0.05, (len(life), 4))[unit]
    readings = rng.normal(offsets + drift[:, None] * [1, -1, 1, -1], 0.15)
    table = pd.DataFrame(readings, columns=["a", "b", "c", "d"])
    return table.assign(unit=unit, cycle=age + 1, failed=age == life[unit])


def young_fleet(rng: np.random.Generator, share: float) -> pd.DataFrame:
    """Units that were installed over time, on the day when a ``share`` of them still runs."""
    life = lives(rng, round(FAILURES / (1 - share)))
    seniority = rng.uniform(0.3, 1, len(life))
    day = np.sort(life / seniority)[FAILURES - 1] + 1e-6
    return records(rng, life, day * seniority)


@functools.cache
def trained(share: float, seed: int) -> rj.Run:
    grid = {"early_scale": [6, 10, 18], "late_scale": [4, 8]}
    return rj.run_sweep(young_fleet(np.random.default_rng([seed, 14]), share), grid=grid)


@functools.cache
def fresh(shape: float = 2.5, wear: float = 1) -> rj.data.Fleet:
    """Whole lives that no run has seen."""
    rng = np.random.default_rng(99)
    table = records(rng, lives(rng, FRESH, shape), wear=wear)
    roles = rj.data.Roles(unit="unit", time="cycle", sensors=["a", "b", "c", "d"])
    return rj.data.from_frame(table, roles)


def truth(run: rj.Run, decision: tuple, fleet: rj.data.Fleet) -> tuple[float, float]:
    """The cost rate and the share that fail, if the policy is followed at every cycle."""
    is_due = fleet.true_age >= decision.age
    if decision.threshold > -np.inf:
        features = rj.features.Auto(time_scale=run.scoring.cap)
        inputs = np.stack(
            [features.apply(scaler, fleet) for scaler in run.variants[0].scalers], axis=1
        )
        is_due |= np.asarray(jax.jit(run.model(decision.row))(inputs)) <= decision.threshold
    replaced = (
        np.minimum.reduceat(np.where(is_due, fleet.true_age, np.inf), fleet.first) + COSTS.lead_time
    )
    failed = replaced >= fleet.lives.exit
    cost = np.where(failed, COSTS.failure, COSTS.replacement)
    return cost.sum() / np.minimum(replaced, fleet.lives.exit).sum(), failed.mean()


def coverage(run: rj.Run, fleet: rj.data.Fleet) -> pd.Series:
    """How often the 90% bound holds by third of the ages, with each unit met at a random time."""
    rows = fleet.first + (np.random.default_rng(1).random(len(fleet.units)) * fleet.lengths).astype(
        int
    )
    today = cut_short(fleet, rows)
    bounds = rj.predict(run, today).set_index("unit").lower_bound[today.units].to_numpy()
    group = pd.qcut(fleet.age[rows], 3, ["young", "middle-aged", "old"])
    return pd.Series(bounds <= fleet.rul[rows]).groupby(group, observed=True).mean()


def policies() -> Table:
    """Ten fleets of 30 failures for each share that still runs, at costs of 10 to 1."""
    for share in SHARES:
        runs = [trained(share, seed) for seed in range(FLEETS)]
        decisions = [(run, rj.decide(run, COSTS)) for run in runs]
        given = [(run, decision) for run, decision in decisions if decision.age is not None]
        row: dict = {"censored": f"{share:.0%}", "policies given": len(given)}
        if given:
            cost, failed = np.transpose([truth(run, decision, fresh()) for run, decision in given])
            stated = np.array([d.comparison["cost per unit of time"][:-1].min() for _, d in given])
            row["true cost within 25%"] = np.sum(np.abs(cost / stated - 1) <= 0.25)
            row["true / stated"] = f"{min(cost / stated):.2f} to {max(cost / stated):.2f}"
            row["most that fail"] = f"{failed.max():.1%}"
        held = pd.DataFrame([coverage(run, fresh()) for run in runs])
        yield row | {f"{age}": f"{held[age].mean():.0%} ({held[age].min():.0%})" for age in held}


if __name__ == "__main__":
    main(policies=policies)
