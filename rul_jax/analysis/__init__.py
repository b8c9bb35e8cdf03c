"""Frontiers, uncertainty, sensitivity and decisions: arrays in, arrays out."""

from rul_jax.analysis.bounds import lower_bound, safety_margins
from rul_jax.analysis.decisions import Outlook, age_at_alarm, outlook, outlook_intervals
from rul_jax.analysis.decoding import decode, loss_table, normal_bins
from rul_jax.analysis.frontier import attainment, hypervolume, knee, non_dominated
from rul_jax.analysis.sensitivity import elasticities, score_surface, sobol_indices, winners
from rul_jax.analysis.uncertainty import Interval, mean_intervals, paired_gain, selected_gain

__all__ = [
    "Interval",
    "Outlook",
    "age_at_alarm",
    "attainment",
    "decode",
    "elasticities",
    "hypervolume",
    "knee",
    "loss_table",
    "lower_bound",
    "mean_intervals",
    "non_dominated",
    "normal_bins",
    "outlook",
    "outlook_intervals",
    "paired_gain",
    "safety_margins",
    "score_surface",
    "selected_gain",
    "sobol_indices",
    "winners",
]
