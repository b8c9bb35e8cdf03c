"""A metric of the user's, unit by unit, although its function may return just one number."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from rul_jax.analysis.bootstrap import ByUnit
from rul_jax.results.splits import Split
from rul_jax.scoring import METRICS

_MOST_LEFT_OUT = 100  # groups, each of which takes a call with nearly all cases


def unit_means(split: Split, metric: str, row: int, *, clipped: bool = False) -> ByUnit | None:
    """`Split.by_unit` for any metric; ``None`` unless that is a mean over cases."""
    if metric in METRICS:
        return split.by_unit(metric, clipped=clipped)[row]
    cases, seeds = split.cases, split.predictions[row]
    drawn = cases.evenly(np.ones(len(cases.ids), bool))
    drawn = drawn[np.argsort(cases.unit[drawn], kind="stable")]
    counts = np.bincount(cases.unit[drawn], minlength=len(cases.ids))

    def of(predictions: Float[np.ndarray, "... cases"], some: np.ndarray) -> float:
        labels = cases.targets[some]
        return split.scoring.custom(metric, predictions[..., some], labels) if len(some) else 0.0

    each = np.split(drawn, counts.cumsum()[:-1])
    means = np.array([[of(seed, some) for some in each] for seed in seeds]) * counts / counts.mean()
    return means if np.isclose(means.mean(), of(seeds, drawn), rtol=1e-6, atol=0) else None


def mean_by_unit(
    split: Split, metric: str, rows: Sequence[int], *, clipped: bool = False
) -> Float[np.ndarray, "rows units"] | None:
    """Several rows' `unit_means`, averaged over the seeds."""
    found = []
    for row in rows:
        means = unit_means(split, metric, row, clipped=clipped)
        if means is None:
            return None
        found.append(means.mean(0))
    return np.array(found)


def pseudo_values(split: Split, metric: str, groups: np.ndarray) -> ByUnit:
    """Tukey's jackknife of the first row over ``groups`` of units, which stands in for means."""
    count, seeds = groups.max() + 1, split.predictions[0]

    def on(units: np.ndarray) -> np.ndarray:
        drawn = split.cases.evenly(units)
        labels = split.cases.targets[drawn]
        return np.array([split.scoring.custom(metric, seed[..., drawn], labels) for seed in seeds])

    left_out = np.stack([on(groups != group) for group in range(count)], axis=1)
    values = (count - 1) * (left_out.mean(1, keepdims=True) - left_out)
    return values + on(groups >= 0)[:, None]


def rests_on_few(values: ByUnit) -> bool:
    """Whether most groups leave the metric as it is. The jackknife fails for such an extreme."""
    return bool(np.mean(values == np.median(values, axis=1, keepdims=True)) > 0.5)


def jackknife_groups(groups: np.ndarray) -> np.ndarray:
    """Very many groups, merged at random (Kott, 2001)."""
    return (np.random.default_rng(0).permutation(groups.max() + 1) % _MOST_LEFT_OUT)[groups]
