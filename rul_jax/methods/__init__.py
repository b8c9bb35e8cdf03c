"""Ways to a frontier. A method is a value: ``method(sweep, points) -> Outcome``."""

from rul_jax.methods.base import Effort, Method, Outcome, Stage, Trainer, combine, outcome_of
from rul_jax.methods.baselines import with_baselines
from rul_jax.methods.branch import Branch
from rul_jax.methods.distribution import Distribution
from rul_jax.methods.shift import Shift
from rul_jax.methods.train import Train

METHODS: dict[str, Method] = {m.name: m for m in (Branch(), Train(), Shift(), Distribution())}
"""The methods that a sweep knows by name."""

__all__ = [
    "METHODS",
    "Branch",
    "Distribution",
    "Effort",
    "Method",
    "Outcome",
    "Shift",
    "Stage",
    "Train",
    "Trainer",
    "combine",
    "outcome_of",
    "with_baselines",
]
