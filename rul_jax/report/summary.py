"""A run's answer in plain words."""

import math
from pathlib import Path

import numpy as np

from rul_jax import analysis
from rul_jax.data import Dataset
from rul_jax.errors import name_of
from rul_jax.report import tables
from rul_jax.report.tables import number
from rul_jax.run.design import Design
from rul_jax.run.folder import open_run
from rul_jax.run.run import FEW_FAILURES, NO_VALIDATION, Run

_ROWS_SHOWN = 20


def reading(data: Dataset, design: Design) -> str:
    """What was read, and what was chosen from it."""
    scoring = design.scoring
    test = f", and {len(data.test.units):,} test units" if data.test else ""
    cap = f"RUL cap {scoring.cap:.4g} {data.time_unit}" if math.isfinite(scoring.cap) else "No cap"
    inputs = (
        f"features: {name_of(design.settings.features)}" if design.features else "arrays as given"
    )
    if design.recipe.window:
        inputs += f", {design.recipe.window} rows at a time"
    lines = [
        f"{data.name}: {len(data.train.units):,} units in {data.train.size:,} rows{test}.",
        *data.notes,
        f"{cap}; score scales {scoring.early_scale:.4g} early and {scoring.late_scale:.4g} late; "
        f"{inputs}.",
    ]
    return "\n".join(lines)


def labels(run: Run) -> str:
    """Whether the labels are capped, in a few words."""
    return f"labels capped at {run.cap:.4g}" if math.isfinite(run.cap) else "labels as given"


def recommendation(run: Run) -> str:
    """Which constants to use, and what they gain and cost against MSE."""
    row, objective = run.row(), run.settings.objective
    baseline = "plain MSE" if objective == "single" else f"{objective} with MSE"
    if row == run.mse_row:
        return f"No grid point has a lower validation {run.lead} than {baseline}."
    ours, theirs = run.table.loc[row], run.table.loc[run.mse_row]

    def change(axis: str) -> str:
        new, old = ours[f"val_{axis}"], theirs[f"val_{axis}"]
        return f"{(new - old) / abs(old):+.1%}" if old else f"{new:+.3g}"

    (other,) = set(run.scoring.axes) - {run.lead}
    return (
        f"For the lowest {run.lead}, use {run.describe(row)}. Against {baseline} on validation, "
        f"{tables.title(run.lead)} changes by {change(run.lead)} and {tables.title(other)} by "
        f"{change(other)}, and {ours.val_late:.0%} of predictions are late instead of "
        f"{theirs.val_late:.0%}."
    )


def verdict(run: Run) -> str:
    """Whether the best point's score beats that of the MSE model less a constant."""
    failures = run.failures
    if failures < FEW_FAILURES:
        return (
            f"With only {failures} failures in {run.settings.folds} folds, little can be "
            "concluded: the data cannot tell the picks from the baselines."
        )
    if run.gain is None:
        return "There is no trained candidate and shift baseline to compare."
    shift = run.table.loc[run.shifts.val_score.idxmin()]
    gain, low, high = np.array(run.gain) / shift.val_score
    ours = "the pick" if run.lead == "score" else "the point with the lowest NASA score"
    baseline = f"the MSE model shifted by {shift['shift']:+.3g}"
    if low > 0:
        claim = f"T{ours[1:]} beats {baseline}"
    elif high < 0:
        claim = f"T{ours[1:]} loses to {baseline}"
    else:
        claim = f"The data cannot tell {ours} from {baseline}"
    seeds = "units, with one seed" if run.settings.seeds == 1 else "units and seeds"
    return (
        f"{claim}. Allowing for the choice among many points, its gain in score is {gain:+.1%} "
        f"(95% interval {low:+.1%} to {high:+.1%}, over {seeds})."
    )


def against_rules(run: Run) -> list[str]:
    """What the model gains over the baselines that train nothing."""
    lines = []
    for rule, row in run.rules.items():
        gain = run.gain_over(rule)
        found = (
            f"Against {run.describe(row)}, the MSE model's RMSE changes by {-gain.estimate:+.0%}"
        )
        if run.failures >= FEW_FAILURES:
            found += f" (95% interval {-gain.high:+.0%} to {-gain.low:+.0%})"
        if row != run.recommended:
            lines.append(f"{found}.")
        elif rule == "age" and run.failures >= FEW_FAILURES:
            lines.insert(0, f"The sensors add nothing to age, so predict uses age alone. {found}.")
        else:
            lines.insert(
                0, f"No model clearly beats {run.describe(row)}, which predict uses. {found}."
            )
    return lines


def caveats(run: Run) -> list[str]:
    """Flagged points and unmet limits."""
    flagged = run.results.status[run.results.status != "ok"].value_counts()
    lines = [f"{count} points are off the frontier as {why}." for why, count in flagged.items()]
    if run.is_validated and run.settings.max_late is not None and "limit" not in run.picks:
        lines.append(f"No point has at most {run.settings.max_late:.0%} late; widen the grid.")
    return lines


def conclusions(run: Run) -> list[str]:
    """The run's answer, a sentence or two at a time."""
    if not run.is_validated:
        return [NO_VALIDATION, *caveats(run)]
    of_losses, of_rules = [recommendation(run), verdict(run)], against_rules(run)
    has_rule_won = run.recommended in run.rules.values()
    return (of_rules + of_losses if has_rule_won else of_losses + of_rules) + caveats(run)


def legend(run: Run) -> str:
    """How to read the `tables.headline`."""
    scales = "The score's scales are {early_scale:.4g} early and {late_scale:.4g} late."
    scales = scales.format(**run.scales)
    if not run.is_validated:
        seeds = run.settings.seeds
        spread = f"means and standard deviations over {seeds} seeds" if seeds > 1 else "figures"
        return (
            f"Cells are single models' {spread} on the test units, with {labels(run)} and a "
            f"summed score. {scales}"
        )
    tested = "the ensemble's summed score" if run.scoring.ensemble else "single models' mean sum"
    test = f"test is {tested}" if run.units.test else "there is no test data"
    capped = f"{labels(run)} or not" if math.isfinite(run.cap) else labels(run)
    capped = labels(run) if run.truth.is_censored else capped
    when = "" if run.truth.weights is None else ", all through the units' lives"
    return (
        f"Cells are RMSE / score, with {capped}. Val is single models' out-of-fold mean "
        f"score{when}; {test}. {scales}"
    )


def volumes(run: Run) -> str:
    """Each method's hypervolume."""
    each = ", ".join(f"{method} {number(area)}" for method, area in run.hypervolumes.items())
    return f"Validation hypervolume up to ({', '.join(map(number, run.reference))}): {each}."


def summarise(run: Run | str | Path) -> str:
    """How the data was read, the picks beside the baselines, and the answer."""
    run = open_run(run)
    return "\n\n".join(filter(None, ["\n".join(run.data.notes), answer(run)]))


def answer(run: Run) -> str:
    """`summarise`, less how the data was read."""
    headline, health = tables.headline(run), tables.health(run)
    paragraphs = []
    if len(headline):
        paragraphs.append(tables.to_text(headline.head(_ROWS_SHOWN)))
        if len(headline) > _ROWS_SHOWN:
            paragraphs.append(f"These are the first {_ROWS_SHOWN} of {len(headline)} points.")
        if len(health):
            paragraphs.append(tables.to_text(health))
        paragraphs.append(legend(run))
    return "\n\n".join([*paragraphs, "\n".join(conclusions(run))])


def comparison(runs: dict[str, Run]) -> list[str]:
    """Each run's best score against the first run's, where they share validation labels."""
    (first, base), *others = runs.items()
    return [_against(name, run, first, base) for name, run in others]


def _against(name: str, run: Run, first: str, base: Run) -> str:
    if not (run.is_validated and base.is_validated):
        return f"{name} and {first} cannot be compared: one has no validation units."
    if run.scales != base.scales or not np.array_equal(run.val_targets, base.val_targets):
        return f"{name} and {first} cannot be compared: different units, cap or scales."
    if base.failures < FEW_FAILURES:
        return f"{name} and {first} cannot be compared: too few failures."
    seeds = min(run.settings.seeds, base.settings.seeds)
    ours, theirs = (r.unit_figures.score[r.candidates.index, :seeds] for r in (run, base))
    gain = analysis.selected_gain(ours, theirs)
    claim = "cannot be told from"
    if gain.low > 0 or gain.high < 0:
        claim = "beats" if gain.low > 0 else "loses to"
    return (
        f"{name} {claim} {first}: its gain in mean validation score is {number(gain.estimate)} "
        f"(95% interval {number(gain.low)} to {number(gain.high)})."
    )
