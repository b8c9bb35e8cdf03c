"""Score many sets of predictions at once, in float64."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from rul_jax import metrics

_METRICS = {"mae": metrics.mae, "bias": metrics.bias, "late": metrics.late_share}


@contextlib.contextmanager
def exact() -> Iterator[None]:
    """Float64 on the CPU, for this thread and block only. In float32 the score can overflow."""
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield


@jax.jit
def _by_unit(predictions: Array, targets: Array, scales: dict[str, float]) -> dict[str, Array]:
    def one(p: Array, t: Array) -> dict[str, Array]:
        main = {"mse": metrics.rmse(p, t) ** 2, "score": metrics.mean_nasa_score(p, t, **scales)}
        return main | {name: metric(p, t) for name, metric in _METRICS.items()}

    over_seeds_and_units = jax.vmap(jax.vmap(one), (0, None))
    return jax.lax.map(lambda p: over_seeds_and_units(p.astype(float), targets), predictions)


def unit_figures(
    predictions: Float[np.ndarray, "rows seeds units cuts"],
    targets: Float[np.ndarray, "units cuts"],
    **scales: float,
) -> dict[str, Float[np.ndarray, "rows seeds units"]]:
    """``mse``, ``score``, ``mae``, ``bias`` and ``late``, each a mean over a unit's cuts."""
    with exact():
        return jax.device_get(_by_unit(predictions, targets.astype(float), scales))


def figures(
    prefix: str, predictions: np.ndarray, rul: np.ndarray, cap: float, **scales: float
) -> pd.DataFrame:
    """The results columns for validation (``val``, mean score) or ``test`` (summed score)."""
    columns = {}
    for suffix, targets in (("", np.minimum(rul, np.float32(cap))), ("_uncapped", rul)):
        mean = {k: v.mean((1, 2)) for k, v in unit_figures(predictions, targets, **scales).items()}
        columns[f"{prefix}_rmse{suffix}"] = np.sqrt(mean["mse"])
        columns[f"{prefix}_score{suffix}"] = mean["score"] * (rul.size if prefix == "test" else 1)
        columns |= {} if suffix else {f"{prefix}_{name}": mean[name] for name in _METRICS}
    return pd.DataFrame(columns)
