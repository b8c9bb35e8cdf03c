"""The peers on real fleets: scikit-learn's tree ensembles on ordinary rolling features."""

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor

import rul_jax as rj

MEMORIES = (0.05, 0.2, 0.6)
"""Of the exponential means, as shares of the cap."""


def rolling_features(fleet: rj.data.Fleet, cap: float) -> np.ndarray:
    """Time, readings, three exponential means, their differences, and the change since new."""
    unit = fleet.per_row(np.arange(len(fleet.units)))
    readings = pd.DataFrame(fleet.readings.astype(float)).groupby(unit).ffill()
    seconds = pd.to_datetime(1e6 * fleet.age / cap, unit="s")
    means = [
        readings.groupby(unit)
        .ewm(halflife=pd.Timedelta(seconds=1e6 * share * np.log(2)), times=seconds)
        .mean()
        .to_numpy()
        for share in MEMORIES
    ]
    is_early = np.arange(fleet.size) - fleet.per_row(fleet.first) < 10
    early = readings.where(np.broadcast_to(is_early[:, None], readings.shape)).groupby(unit)
    as_new = (
        early.cumsum().groupby(unit).ffill()
        / readings.notna().mul(is_early, axis=0).groupby(unit).cumsum()
    )
    time = fleet.per_row(np.nan_to_num(fleet.start)) + fleet.age
    return np.column_stack([time, readings, *means, *np.diff(means, axis=0), readings - as_new])


def tree_predictions(
    train: rj.data.Fleet, fleet: rj.data.Fleet, rows: np.ndarray, cap: float
) -> dict[str, np.ndarray]:
    """Each ensemble's predictions at some rows, at its defaults. Units weigh the same."""
    known, asked = rolling_features(train, cap), rolling_features(fleet, cap)[rows]
    weights = train.per_row(train.lengths.mean() / train.lengths)
    trees = {
        "boosting": HistGradientBoostingRegressor(random_state=0),
        "extra trees": ExtraTreesRegressor(random_state=0, n_jobs=-1),
    }
    labels = np.minimum(train.rul, cap)
    return {
        name: model.fit(known, labels, sample_weight=weights).predict(asked).clip(0, cap)
        for name, model in trees.items()
    }
