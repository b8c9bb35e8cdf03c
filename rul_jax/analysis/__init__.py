"""Frontiers, intervals and sensitivity: arrays in, arrays out."""

from rul_jax.analysis.decoding import bayes_decode, loss_table, normal_bins
from rul_jax.analysis.frontier import attainment, hypervolume, knee, non_dominated
from rul_jax.analysis.gains import (
    Gain,
    Side,
    VarianceComponents,
    allowing_for_the_unseen,
    measure_gain,
    paired_gain,
    selected_gain,
)
from rul_jax.analysis.power import size_to_detect
from rul_jax.analysis.sensitivity import (
    elasticities,
    score_surface,
    sobol_indices,
    winners,
)
from rul_jax.analysis.tails import influential_units, short_life_exposure, steepness
from rul_jax.analysis.uncertainty import (
    Interval,
    mean_intervals,
    pool,
    share_interval,
)

__all__ = [
    "Gain",
    "Interval",
    "Side",
    "VarianceComponents",
    "allowing_for_the_unseen",
    "attainment",
    "bayes_decode",
    "elasticities",
    "hypervolume",
    "influential_units",
    "knee",
    "loss_table",
    "mean_intervals",
    "measure_gain",
    "non_dominated",
    "normal_bins",
    "paired_gain",
    "pool",
    "score_surface",
    "selected_gain",
    "share_interval",
    "short_life_exposure",
    "size_to_detect",
    "sobol_indices",
    "steepness",
    "winners",
]
