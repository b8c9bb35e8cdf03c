"""A finished run in service: predictions, lower bounds and replacement policies."""

from rul_jax.maintenance.bounds import lower_bound, safety_margins
from rul_jax.maintenance.decisions import age_at_alarm, outlook, outlook_intervals

__all__ = ["age_at_alarm", "lower_bound", "outlook", "outlook_intervals", "safety_margins"]
