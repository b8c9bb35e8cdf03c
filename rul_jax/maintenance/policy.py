"""Choose when to replace units: by a prediction, by age, or not at all on too little data."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rul_jax.errors import require
from rul_jax.maintenance.decisions import Costs, Outlook, age_at_alarm, outlook, outlook_intervals
from rul_jax.results.splits import FEW_FAILURES
from rul_jax.run.folder import open_run
from rul_jax.run.run import Run
from rul_jax.survival import Lives, kaplan_meier, share_outliving

_THRESHOLDS, _AGES = 50, 100
_MOST_ROWS = 8  # of the frontier, since each one more adds selection bias
_MOST_OUTLIVING = 0.7
_NEAR_IN_CHOOSING = 0.45  # an early threshold costs little and a late one much, so choose warily


class Decision(NamedTuple):
    """Order a replacement once the prediction of ``row`` is at most ``threshold``, or at ``age``.

    Where the data supports no policy, both are ``None``.
    """

    row: int
    threshold: float | None
    """Minus infinity, if age alone decides."""
    comparison: pd.DataFrame
    """The best policy of each kind, and perfect foresight, on validation units."""
    age: float | None
    advice: str
    """All of this in sentences."""


class _Policy(NamedTuple):
    name: str
    row: int
    threshold: float
    planned: np.ndarray
    """Each validation unit's age at the replacement that its prediction orders."""
    limit: float
    outlook: Outlook


def decide(run: Run | str | Path, costs: Costs) -> Decision:
    """The policy with the lowest cost per unit of time."""
    run = open_run(run)
    run.require_validation()
    require(
        0 < costs.replacement <= costs.failure < math.inf,
        "costs must be positive, and a failure must cost at least as much as a replacement",
    )
    within_cap = 0 <= costs.lead_time < run.scoring.span
    require(within_cap, f"lead time must be from 0 to under the cap, {run.scoring.span:g}")
    if obstacle := _obstacle(run):
        advice = f"The data cannot support a replacement policy, so none is given: {obstacle}."
        return Decision(run.recommended, None, pd.DataFrame(), None, advice)

    by_age, by_model = _best_age(run, costs), _best_threshold(run, costs)
    policies = [by_age] if by_model is None else [by_model, by_age]
    best = min(policies, key=lambda policy: policy.outlook.cost_rate)
    comparison = _compared(run.units.lives, policies, costs)
    advice = _advice(run, best, comparison.set_index("policy").loc[best.name], by_model)
    return Decision(best.row, best.threshold, comparison, best.limit - costs.lead_time, advice)


def _obstacle(run: Run) -> str | None:
    """Why no policy's metrics could be trusted, if that is so."""
    lives = run.units.lives
    outliving = share_outliving(lives)
    if run.failures < FEW_FAILURES:
        return f"it has {run.failures} failures, and a policy takes {FEW_FAILURES}"
    if run.truth.weights is None and run.data.units > run.failures:
        return "the run left its running units out of validation; sweep again, as in service"
    if outliving > _MOST_OUTLIVING:
        return f"{outliving:.0%} of units outlive its records, which reach age {lives.oldest:.4g}"
    return None


def _best_age(run: Run, costs: Costs) -> _Policy:
    lives = run.units.lives
    never = np.full(len(lives.exit), np.inf)
    ages = np.linspace(lives.entry.min(), lives.oldest, _AGES + 1)[1:]
    found = {age: outlook(lives, never, age, costs) for age in ages}
    age = min(found, key=lambda age: found[age].cost_rate)
    return _Policy(f"replace at age {age:.4g}", run.recommended, -math.inf, never, age, found[age])


def _best_threshold(run: Run, costs: Costs) -> _Policy | None:
    """Units are also replaced at the age beyond which the records say nothing."""
    if run.recommended == run.rules.get("age"):
        return None
    lives, front = run.units.lives, run.frontier.index
    rows = front[np.linspace(0, len(front) - 1, _MOST_ROWS).round().astype(int)].unique()
    thresholds = np.linspace(0, run.scoring.span, _THRESHOLDS, endpoint=False)
    policies = []
    for row in dict.fromkeys([*rows, run.recommended]):
        alarms = age_at_alarm(run.members.validation[row].mean(0), run.units.ages, thresholds)
        for threshold, planned in zip(thresholds, alarms + costs.lead_time, strict=True):
            name = f"order when the prediction is at most {threshold:.4g}"
            found = outlook(lives, planned, lives.oldest, costs, near=_NEAR_IN_CHOOSING)
            policies.append(_Policy(name, int(row), float(threshold), planned, lives.oldest, found))
    best = min(policies, key=lambda policy: policy.outlook.cost_rate)
    return best._replace(outlook=outlook(lives, best.planned, best.limit, costs))


def _compared(lives: Lives, policies: list[_Policy], costs: Costs) -> pd.DataFrame:
    rows = []
    for policy in policies:
        cost, missed = outlook_intervals(lives, policy.planned, policy.limit, costs)
        rows.append([policy.name, *cost, *missed, policy.outlook.wasted])
    mean_life = float(kaplan_meier(lives).area(lives.exit.max()))
    rows.append(["perfect foresight", costs.replacement / mean_life, np.nan, np.nan, 0, 0, 0, 0])
    columns = ["policy", "cost per unit of time", "cost from", "cost to"]
    columns += ["share that fail", "share from", "share to", "mean wasted life"]
    return pd.DataFrame(rows, columns=columns)


def _advice(run: Run, best: _Policy, metrics: pd.Series, by_model: _Policy | None) -> str:
    if best is by_model:
        policy = f"{best.name}, and replace at age {best.limit:.4g} at the latest"
    elif by_model is None:
        policy = f"{best.name}, since the sensors do not clearly add to age"
    else:
        policy = f"{best.name}, which costs less than following any prediction"
    cost, cheapest, dearest, missed, fewest, most = metrics.iloc[:6]
    return (
        f"The policy is to {policy}. It costs {cost:.3g} per unit of time (95% interval "
        f"{cheapest:.3g} to {dearest:.3g}), and {missed:.1%} of units fail first ({fewest:.1%} to "
        f"{most:.1%}). That rests on {run.failures:,} failures among {run.data.units:,} units."
    )
