"""Real fleets, beside tree ensembles: ``python -m experiments.fleets [PART...]``.

The fleets are Parquet files in a folder ``fleets`` beside that of ``RUL_JAX_DATA``.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

import rul_jax as rj
from experiments.common import Table, main, whole_process
from experiments.trees import rolling_features, tree_predictions

UNCENSORED = ("cells", "filters", "cracks", "milling", "lasers", "bearings")
CUTS = 8


def path_of(name: str) -> Path:
    return Path(os.environ["RUL_JAX_DATA"]).parent / "fleets" / f"{name}.parquet"


def cut_short(fleet: rj.data.Fleet, rows: np.ndarray) -> rj.data.Fleet:
    """For each row, its unit as it stood then."""
    unit = np.searchsorted(fleet.last, rows)
    kept = np.concatenate(
        [np.arange(fleet.first[u], row + 1) for u, row in zip(unit, rows, strict=True)]
    )
    return rj.data.Fleet(
        units=np.arange(len(rows)).astype(str),
        lengths=rows + 1 - fleet.first[unit],
        start=fleet.start[unit],
        age=fleet.age[kept],
        readings=fleet.readings[kept],
        columns=fleet.columns,
        left=np.zeros(len(rows)),
        censored=np.ones(len(rows), bool),
    )


def predicted(run: rj.Run, fleet: rj.data.Fleet, pick: str) -> np.ndarray:
    return rj.predict(run, fleet, pick=pick).set_index("unit").prediction[fleet.units].to_numpy()


def errors_of(name: str, seed: int = 0) -> dict[str, float]:
    """Each model's RMSE on a fleet, in three folds."""
    fleet = rj.data.load(path_of(name)).train
    cap, errors = np.median(fleet.life) / 2, {}
    shares = (np.arange(CUTS) + 0.5) / CUTS
    cuts = np.array(
        [
            first + np.abs(fleet.age[first : last + 1, None] - shares * fleet.age[last]).argmin(0)
            for first, last in zip(fleet.first, fleet.last, strict=True)
        ]
    )
    fold = np.random.default_rng(seed).permutation(len(fleet.units)) % 3
    for k in range(3):
        train, rows = fleet.take(fold != k), cuts[fold == k].ravel()
        run, today = rj.run_sweep(train, cap=cap), cut_short(fleet, rows)
        found = {
            "rul_jax": predicted(run, today, "rmse"),
            "age alone": predicted(run, today, "age"),
        }
        for model, predictions in (found | tree_predictions(train, fleet, rows, cap)).items():
            errors.setdefault(model, []).extend(predictions - np.minimum(fleet.rul[rows], cap))
    return {model: float(np.sqrt(np.mean(np.square(own)))) for model, own in errors.items()}


def accuracy() -> Table:
    """RMSE on units held out in three folds, each cut at eight points through its records.

    The cap is half the median life, and the ratio is against the better of the trees.
    """
    ratios = []
    for name in UNCENSORED:
        found = errors_of(name, seed=7)
        ratios.append(found["rul_jax"] / min(found["boosting"], found["extra trees"]))
        yield {"fleet": name, **found, "ratio": ratios[-1]}
    yield {"fleet": "geometric mean", "ratio": float(np.exp(np.log(ratios).mean()))}


def concordance(predictions: np.ndarray, left: np.ndarray, failed: np.ndarray) -> float:
    """Of the pairs in which one is known to fail first, the share that are ranked so."""
    outlives = left[failed, None] < left
    order = np.sign(predictions - predictions[failed, None])
    return float((order[outlives].mean() + 1) / 2)


def drives() -> Table:
    """Time-dependent concordance on a third of the drives, each met once at a random time.

    Only failures within the cap count as events. Boosting learns from the rows whose capped label
    is known.
    """
    fleet, rng = rj.data.load(path_of("drives")).train, np.random.default_rng(7)
    is_held_out = rng.random(len(fleet.units)) < 1 / 3
    train, test = fleet.take(~is_held_out), fleet.take(is_held_out & (fleet.lengths > 1))
    run = rj.run_sweep(train)
    met = test.per_row(rng.random(len(test.units)) * test.life)
    rows = test.first + np.add.reduceat(test.age <= met, test.first) - 1
    today = cut_short(test, rows)

    is_known = ~train.per_row(train.censored) | (train.rul >= run.scoring.cap)
    boosting = HistGradientBoostingRegressor(random_state=0)
    boosting.fit(
        rolling_features(train, run.scoring.cap)[is_known],
        train.rul[is_known].clip(max=run.scoring.cap),
    )
    found = {
        "rul_jax": rj.predict(run, today).set_index("unit").prediction[today.units].to_numpy(),
        "age alone": predicted(run, today, "age"),
        "oldest first": -test.true_age[rows],
        "boosting": boosting.predict(rolling_features(test, run.scoring.cap)[rows]),
    }
    left = test.rul[rows]
    failed = ~test.censored & (left < run.scoring.cap)
    for model, predictions in found.items():
        yield {"model": model, "concordance": concordance(predictions, left, failed)}


def seconds() -> Table:
    """The default sweep as a whole process, first and then with compilations cached."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in (*UNCENSORED, "drives"):
            sweep = sys.executable, "-m", "rul_jax", "sweep", path_of(name)
            cache = {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/{name}"}
            cold, warm = (
                whole_process(*sweep, "--out", f"{scratch}/{name}{i}", **cache)[0] for i in range(2)
            )
            yield {"data": name, "first": cold, "again": warm}


if __name__ == "__main__":
    main(accuracy=accuracy, drives=drives, seconds=seconds)
