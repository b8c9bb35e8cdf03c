"""Frontiers, intervals and sensitivity: arrays in, arrays out."""

from rul_jax.analysis.bootstrap import VarianceComponents
from rul_jax.analysis.decoding import bayes_decode, loss_table, normal_bins
from rul_jax.analysis.frontier import attainment, hypervolume, knee, non_dominated
from rul_jax.analysis.gains import Gain, measure_gain
from rul_jax.analysis.power import size_to_detect
from rul_jax.analysis.sensitivity import elasticities, score_surface, sobol_indices, winners
from rul_jax.analysis.uncertainty import Interval, pool, share_interval

__all__ = [
    "Gain",
    "Interval",
    "VarianceComponents",
    "attainment",
    "bayes_decode",
    "elasticities",
    "hypervolume",
    "knee",
    "loss_table",
    "measure_gain",
    "non_dominated",
    "normal_bins",
    "pool",
    "score_surface",
    "share_interval",
    "size_to_detect",
    "sobol_indices",
    "winners",
]
