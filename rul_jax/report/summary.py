"""A run's answer in plain words."""

import numpy as np

from rul_jax import analysis
from rul_jax.data import Dataset
from rul_jax.data.features import MEMORIES
from rul_jax.report import tables
from rul_jax.report.tables import number
from rul_jax.settings import Settings
from rul_jax.study.run import FEW_FAILURES, Run


def reading(data: Dataset, settings: Settings) -> str:
    """What was read, and what was chosen from it."""
    test = f", and {len(data.test.units):,} test units" if data.test else ""
    return "\n".join(
        [
            f"{data.name}: {len(data.train.units):,} units in {len(data.train.age):,} rows{test}.",
            *data.notes,
            f"RUL cap {settings.cap:.4g} {data.time_unit}; score scales {settings.early_scale:.4g} "
            f"early and {settings.late_scale:.4g} late; {_features(settings)}.",
        ]
    )


def _features(settings: Settings) -> str:
    if settings.features == "window":
        return f"windows of {settings.window} rows"
    scales = [f"{share * (settings.cap or 0):.3g}" for share in MEMORIES[:-1]]
    return f"history over {', '.join(scales)}"


def recommendation(run: Run) -> str:
    """Which constants to use, and what they gain and cost against MSE."""
    row, mse = run.picks["score"], run.baselines["MSE"]
    objective = run.settings.objective
    baseline = "plain MSE" if objective == "single" else f"{objective} with MSE"
    if row == mse:
        return f"No grid point has a lower validation score than {baseline}."
    ours, theirs = run.table.loc[row], run.table.loc[mse]
    return (
        f"For the lowest score, use {run.describe(row)}. Against {baseline} on validation, the "
        f"mean score changes by {ours.val_score / theirs.val_score - 1:+.1%} and RMSE by "
        f"{ours.val_rmse / theirs.val_rmse - 1:+.1%}, and {ours.val_late:.0%} of predictions are "
        f"late instead of {theirs.val_late:.0%}."
    )


def verdict(run: Run) -> str:
    """Whether the pick beats subtracting a constant from the MSE model."""
    failures = len(run.val_targets)
    if failures < FEW_FAILURES:
        return (
            f"With only {failures} failures in {run.settings.folds} folds, little can be "
            "concluded: the data cannot tell the picks from the baselines."
        )
    if run.gain is None:
        return "There is no trained candidate and shift baseline to compare."
    shift = run.table.loc[run.baselines["shift"]]
    gain, low, high = np.array(run.gain) / shift.val_score
    baseline = f"the MSE model shifted by {shift['shift']:+.3g}"
    claim = f"The data cannot tell the pick from {baseline}"
    if low > 0 or high < 0:
        claim = f"The pick {'beats' if low > 0 else 'loses to'} {baseline}"
    seeds = "units, with one seed" if run.settings.seeds == 1 else "units and seeds"
    return (
        f"{claim}. Allowing for the choice among many points, its gain in score is {gain:+.1%} "
        f"(95% interval {low:+.1%} to {high:+.1%}, over {seeds})."
    )


def caveats(run: Run) -> list[str]:
    """Flagged points and unmet limits."""
    flagged = run.results.status[run.results.status != "ok"].value_counts()
    lines = [f"{count} points are off the frontier as {why}." for why, count in flagged.items()]
    if run.settings.max_late is not None and "limit" not in run.picks:
        lines.append(f"No point has at most {run.settings.max_late:.0%} late; widen the grid.")
    return lines


def legend(run: Run) -> str:
    """How to read the table of picks."""
    test = "test is the ensemble's summed score." if run.info["test_units"] else "no test data."
    return (
        f"Cells are RMSE / score, with labels capped at {run.cap:.4g} or not. Val is the "
        f"out-of-fold mean score; {test}"
    )


def volumes(run: Run) -> str:
    """Each method's hypervolume."""
    each = ", ".join(f"{method} {number(area)}" for method, area in run.hypervolumes.items())
    return f"Validation hypervolume up to ({', '.join(map(number, run.reference))}): {each}."


def summarise(run: Run) -> str:
    """The picks beside the baselines, and the answer."""
    shown = [tables.to_text(t) + "\n" for t in (tables.picks(run), tables.health(run)) if len(t)]
    return "\n".join([*shown, legend(run), "", recommendation(run), verdict(run), *caveats(run)])


def comparison(runs: dict[str, Run]) -> list[str]:
    """Each run's ``score`` pick against the first run's, where they share validation labels."""
    (first, base), *others = runs.items()
    lines = []
    for name, run in others:
        paired = run.scales == base.scales and np.array_equal(run.val_targets, base.val_targets)
        if not paired or len(base.val_targets) < FEW_FAILURES:
            why = "too few failures" if paired else "different units, cap or scales"
            lines.append(f"{name} and {first} cannot be compared: {why}.")
            continue
        seeds = min(run.settings.seeds, base.settings.seeds)
        scores = (r.by_unit["score"][r.sound.query("candidate").index, :seeds] for r in (run, base))
        gain = analysis.selected_gain(*scores)
        claim = "beats" if gain.low > 0 else "loses to" if gain.high < 0 else "cannot be told from"
        lines.append(
            f"{name} {claim} {first}: its gain in mean validation score is {number(gain.estimate)} "
            f"(95% interval {number(gain.low)} to {number(gain.high)})."
        )
    return lines
