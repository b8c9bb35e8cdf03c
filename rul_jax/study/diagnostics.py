"""Where one row of a run goes wrong: by unit, by life stage and along trajectories."""

import itertools

import jax
import numpy as np
import pandas as pd

from rul_jax import metrics
from rul_jax.study.run import Run
from rul_jax.study.scoring import exact


def worst_units(run: Run, row: int, count: int = 10) -> pd.DataFrame:
    """The validation units with the largest share of the score, indexed by their position."""
    mean = {name: values[row].mean(0) for name, values in run.by_unit.items()}
    table = {
        "unit": run.info["val_units"],
        "share of score": mean["score"] / mean["score"].sum(),
        "rmse": np.sqrt(mean["mse"]),
        "bias": mean["bias"],
        "life": run.arrays["val_life"],
    }
    return pd.DataFrame(table).nlargest(count, "share of score")


def life_stages(run: Run, row: int) -> pd.DataFrame:
    """Validation error by true RUL, in fifths of the cap."""
    predictions = run.arrays["val_predictions"][row]
    targets = np.broadcast_to(run.val_targets, predictions.shape)
    with exact():
        terms = np.asarray(metrics.nasa_terms(predictions.astype(float), targets, **run.scales))
    d = (predictions - targets).ravel()
    edges = np.linspace(0, 1, 6) * np.float32(run.cap)
    names = [*(f"{a:.4g} to {b:.4g}" for a, b in itertools.pairwise(edges)), "at the cap"]
    stage = pd.Categorical.from_codes(np.digitize(targets.ravel(), edges[1:]), names)
    columns = {"rmse": d**2, "bias": d, "late": d > 0, "mean score": terms.ravel()}
    means = pd.DataFrame(columns).groupby(stage, observed=True).mean()
    return means.assign(rmse=np.sqrt(means.rmse)).reset_index(names="true RUL")


def trajectory_metrics(run: Run, rows: dict[str, int]) -> pd.DataFrame:
    """Saxena's metrics, averaged over validation units and seeds.

    The horizon's band is a tenth of the cap, alpha is 0.2, and lambda is half-way through the cuts.
    """

    def one(predictions: jax.Array, rul: jax.Array) -> dict[str, jax.Array]:
        # These metrics read time off the true RUL, so keep it uncapped and move the errors over.
        predictions += rul - jax.numpy.minimum(rul, run.cap)
        return {
            "prognostic horizon": metrics.prognostic_horizon(predictions, rul, band=run.cap / 10),
            "alpha-lambda": metrics.alpha_lambda(predictions, rul),
            "relative accuracy": metrics.relative_accuracy(predictions, rul),
            "convergence": metrics.convergence(predictions, rul),
        }

    each = jax.jit(jax.vmap(jax.vmap(one), (0, None)))
    found = (
        each(run.arrays["val_predictions"][row], run.arrays["val_rul"]) for row in rows.values()
    )
    means = pd.DataFrame({k: np.asarray(v).mean() for k, v in x.items()} for x in found)
    return means.set_axis([*rows]).reset_index(names="model")
