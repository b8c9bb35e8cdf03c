"""Asymmetric losses for remaining useful life, swept by the hundred in JAX.

Names load on first use, so that ``rul_jax.losses`` needs JAX alone and ``--help`` not even that.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rul_jax._version import __version__

_MODULES = (
    *("analysis", "constants", "data", "features", "losses", "maintenance", "methods"),
    *("metrics", "models", "scoring", "survival", "sweep", "training"),
)
_EXPORTS = {
    "api.comparison": ("compare", "write_comparison"),
    "api.outside": ("score",),
    "api.predictions": ("from_predictions",),
    "api.questions": ("power", "sensitivity", "summarise", "write_report"),
    "api.sweeps": ("extend", "run_sweep"),
    "errors": ("InputError",),
    "maintenance.decisions": ("Costs",),
    "maintenance.forecast": ("predict",),
    "maintenance.policy": ("decide",),
    "results.results": ("Results",),
    "run.decoding": ("decode",),
    "run.design": ("design_sweep",),
    "run.folder": ("load_run", "save_run"),
    "run.plan": ("plan_sweep",),
    "run.run": ("Run",),
    "settings": ("Columns", "Protocol", "Settings"),
    "tables": ("inspect",),
}

if TYPE_CHECKING:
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


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_MODULES, *(name for names in _EXPORTS.values() for name in names)]
