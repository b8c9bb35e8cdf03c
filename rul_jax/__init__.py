"""Asymmetric losses for remaining useful life, swept by the hundred in JAX.

Names load on first use, by PEP 810. So ``rul_jax.losses`` needs JAX alone, and ``--help`` not even
that.
"""

__lazy_modules__ = [
    *("rul_jax", "rul_jax.api.comparison", "rul_jax.api.outside", "rul_jax.api.predictions"),
    *("rul_jax.api.questions", "rul_jax.api.sweeps", "rul_jax.maintenance.decisions"),
    *("rul_jax.maintenance.forecast", "rul_jax.maintenance.policy", "rul_jax.results.results"),
    *("rul_jax.run.decoding", "rul_jax.run.design", "rul_jax.run.folder", "rul_jax.run.plan"),
    *("rul_jax.run.run", "rul_jax.settings", "rul_jax.tables"),
]

from rul_jax import (
    analysis,
    constants,
    data,
    features,
    losses,
    maintenance,
    methods,
    metrics,
    models,
    scoring,
    survival,
    sweep,
    training,
)
from rul_jax._version import __version__
from rul_jax.api.comparison import compare, write_comparison
from rul_jax.api.outside import score
from rul_jax.api.predictions import from_predictions
from rul_jax.api.questions import power, sensitivity, summarise, write_report
from rul_jax.api.sweeps import extend, run_sweep
from rul_jax.errors import InputError
from rul_jax.maintenance.decisions import Costs
from rul_jax.maintenance.forecast import predict
from rul_jax.maintenance.policy import decide
from rul_jax.results.results import Results
from rul_jax.run.decoding import decode
from rul_jax.run.design import design_sweep
from rul_jax.run.folder import load_run, save_run
from rul_jax.run.plan import plan_sweep
from rul_jax.run.run import Run
from rul_jax.settings import Columns, Protocol, Settings
from rul_jax.tables import inspect
