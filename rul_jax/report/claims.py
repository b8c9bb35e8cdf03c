"""Findings as sentences. In all of them, a positive gain is an improvement."""

from rul_jax.analysis import Interval
from rul_jax.errors import short
from rul_jax.report.tables import percent, title
from rul_jax.results.inference import TESTED_METRICS, GainTest
from rul_jax.results.results import Results
from rul_jax.results.table import Role, spelt, valid, varying
from rul_jax.study.power import size_for

NO_MSE = "No valid point is the MSE model (mse=), so there is no simpler way to hold this against."
ONE_SEED = " With one seed, that holds for these very networks, and other seeds may differ."
_SMALLEST_OF_INTEREST = 0.01  # the gain that the verdict plans for, where it found less


def stated(interval: Interval, *, signed: bool = True) -> str:
    """A share with its interval.

    >>> stated(Interval(0.031, -0.004, 0.125))
    '+3.1% (95% interval -0.4% to +12%)'
    """
    estimate, low, high = (percent(x) if signed else f"{x:.0%}" for x in interval)
    return f"{estimate} (95% interval {low} to {high})"


def finding(found: GainTest, metric: str) -> str:
    """The gain in a metric; or where that has no interval, the share of units won."""
    if found.gain.share:
        return f"its gain in {title(metric)} is {stated(found.gain.share)}"
    wins = stated(found.gain.wins, signed=False)
    return f"it has the lower {title(metric)} on {wins.replace(' (', ' of units (', 1)}"


def why_no_interval(found: GainTest, metric: str) -> str:
    """A sentence on why the mean has no interval; nothing if it has one."""
    if found.reason is None or found.has_too_few:
        return ""
    return f" The gain in {title(metric)} has no interval, because {found.reason}."


def _shared(results: Results, row: int) -> list[str]:
    """The constants that hold for every loss, which are those that the row's MSE model has."""
    table = results.table
    alike = table[table.variant == table.variant[row]] if "variant" in table else table
    return [name for name in results.constants if alike[name][alike.role == Role.MSE].notna().any()]


def loss_call(results: Results, row: int) -> str:
    """The row's loss as a call, with every one of its constants."""
    point = results.table.loc[row]
    constants = point[results.constants].drop(_shared(results, row)).dropna()
    arguments = [f"{name.removeprefix('loss.')}={value:.6g}" for name, value in constants.items()]
    is_shipped = point.loss in ("mse", *results.how_made(row)["loss"])
    name = f"rj.losses.{point.loss}" if is_shipped else point.loss
    return f"{name}({', '.join(['predictions', 'targets', *arguments])})"


def moved(results: Results, row: int) -> str:
    """What a shift does, as in ``subtract 1.5 cycles from``."""
    shift = results.table["shift"][row]
    amount = f"{short(abs(shift))} {results.data.time_unit}"
    return f"add {amount} to" if shift > 0 else f"subtract {amount} from"


def advice(results: Results) -> tuple[str, str]:
    """What to do, in words that lead up to a `loss_call` or to a point's name; and that."""
    row, opening = results.best_trained, f"For the lowest {title(results.scoring.primary)}"
    point = results.table.loc[row]
    is_moved = point.role == Role.SHIFT and point["shift"]
    then = f", and then {moved(results, row)} each prediction" if is_moved else ""
    if not results.how_made(row):
        name = "the MSE model" if point.role in (Role.MSE, Role.SHIFT) else results.describe(row)
        return f"{opening}, use this point{then}:", name
    shared = [f"{k}={point[k]:.6g}" for k in varying(results.table, _shared(results, row))]
    settings = [*spelt(point, results.static_parameters).split(), *shared]
    given = f" with {', '.join(settings)}" if settings else ""
    how = f"train{given} on this loss{then}"
    if point.method == "distribution":
        how = f"decode the distribution that is learned{given} for this loss"
    return f"{opening}, {how}:", loss_call(results, row)


def against_mse(results: Results) -> str:
    """What the advice gains and costs, beside a model that is trained on squared error."""
    row, mse = results.best_trained, results.baselines["MSE"]
    objective, primary = results.how_made(mse).get("objective", "single"), results.scoring.primary
    baseline = "plain MSE" if objective == "single" else f"{objective} with MSE"
    if row == mse or _is_unmoved_mse(results, row):
        return f"Nothing that was tried has a lower {title(primary)} than {baseline}."
    pick: str | int | None = row
    if primary == "score":
        pick = "shift" if results.table.role[row] == Role.SHIFT else None
    elif primary in TESTED_METRICS and row == results.row():
        pick = primary
    axes = sorted(results.scoring.axes, key=lambda axis: axis != primary)
    late, before = results.table.val_late[[row, mse]]
    return (
        f"Against {baseline}, {', and '.join(_on_axis(results, axis, pick) for axis in axes)}. "
        f"It is late {late:.0%} of the time, against {before:.0%}. A positive gain is an "
        "improvement, and allows for the selection bias of picking the best of many."
    )


def _is_unmoved_mse(results: Results, row: int) -> bool:
    return results.table.role[row] == Role.SHIFT and results.table["shift"][row] == 0


def _on_axis(results: Results, axis: str, pick: str | int | None) -> str:
    found = results.versus("MSE", axis, pick) if axis in TESTED_METRICS else None
    if found and not found.has_too_few:
        return finding(found, axis)
    ours, theirs = results.table[f"val_{axis}"][[results.best_trained, results.baselines["MSE"]]]
    return f"its {title(axis)} is {short(ours)} in place of {short(theirs)}"


def verdict(results: Results) -> str:
    """Whether training on the loss beats simply moving the MSE model's predictions."""
    found = results.versus()
    if found is None or valid(results.candidates, Role.MODEL).empty:
        return "No loss was trained that could be held against a shift of the MSE model."
    if found.has_too_few:
        return (
            f"With only {results.failures} failures, little can be concluded: the data cannot tell "
            "one loss from another."
        )
    shift = int(valid(results.table, Role.SHIFT).val_score.idxmin())
    simpler = f"the simpler way, which is to {moved(results, shift)} the MSE model's predictions"
    if _is_unmoved_mse(results, shift):
        simpler = "the MSE model, which no constant shift improves"
    is_advised = (
        results.scoring.primary == "score"
        and results.table.role[results.best_trained] != Role.SHIFT
    )
    ours = "this" if is_advised else "the best trained loss"
    opening = {
        "better": f"{ours.capitalize()} beats {simpler}",
        "worse": f"{ours.capitalize()} loses to {simpler}",
        "wins more": f"On most units, {ours} beats {simpler}",
        "loses more": f"On most units, {ours} loses to {simpler}",
        "unclear": f"The data cannot tell {ours} from {simpler}",
    }[found.verdict]
    seeds = ONE_SEED if results.seeds == 1 and found.verdict != "unclear" else ""
    caveats = why_no_interval(found, "score") + _needed(results, found) + seeds
    return f"{opening}: {finding(found, 'score')}.{caveats}"


def _needed(results: Results, found: GainTest) -> str:
    """What it would take to tell, where the data cannot."""
    if found.verdict != "unclear" or not any(found.gain.spread) or not found.gain.baseline > 0:
        return ""
    share = found.gain.share
    gain = round(min(max(abs(share.estimate), _SMALLEST_OF_INTEREST), 0.5), 2) if share else 0.03
    size = size_for(results, gain, 0.8, "shift", "score")
    if size.units <= results.data.units and size.seeds <= results.seeds:
        return f" A gain of {gain:.0%} would probably have shown." if share else ""
    units = int(float(f"{size.units:.2g}"))
    return (
        f" To detect a gain of {gain:.0%} four times in five would take "
        f"{'at least' if size.is_floor else 'about'} {units:,} units and {size.seeds} "
        f"{'seed' if size.seeds == 1 else 'seeds'}."
    )


def against_rules(results: Results) -> list[str]:
    """What the MSE model gains over the baselines that train nothing. A winning one comes first."""
    lines = []
    for rule, row in results.rules.items():
        found = results.versus(rule, "rmse", "MSE")
        assert found
        result = finding(found, "rmse")
        if found.has_too_few:
            ours, theirs = map(short, results.table.val_rmse[[results.baselines["MSE"], row]])
            result = f"its RMSE is {ours} in place of {theirs}"
        line = f"When the MSE model is held against {results.describe(row)}, {result}."
        line += why_no_interval(found, "rmse")
        if rule != results.best_rule:
            lines.append(line)
        elif rule == "age" and not found.has_too_few:
            lines.insert(
                0, f"The sensors do not clearly add to age, so predict uses age alone. {line}"
            )
        else:
            lines.insert(
                0, f"No model clearly beats {results.describe(row)}, which predict uses. {line}"
            )
    return lines
