"""Findings as sentences. In all of them, a positive gain is an improvement."""

from collections.abc import Iterator

from rul_jax.analysis import Interval
from rul_jax.errors import short
from rul_jax.report.tables import number, percent, title
from rul_jax.results.inference import GainTest
from rul_jax.results.results import Results
from rul_jax.results.table import Role, valid
from rul_jax.study.power import size_for

NO_MSE = "No valid point is the MSE model (mse=), so there is no simpler way to hold this against."
ONE_SEED = "With one seed, that holds for these very networks, and other seeds may differ."
_SMALLEST_OF_INTEREST = 0.01  # the gain that the verdict plans for, where it found less
_SIMPLER = {"shift": "the best shift of the MSE model", "affine": "the best slope and offset"}
_OUTCOMES = {"better": "beats", "worse": "loses to", "unclear": "cannot be told from"}


def stated(interval: Interval) -> str:
    """A share with its interval.

    >>> stated(Interval(0.031, -0.004, 0.125))
    '+3.1% (95% interval -0.4% to +12%)'
    """
    return "{} (95% interval {} to {})".format(*map(percent, interval))


def finding(found: GainTest, metric: str) -> str:
    """The gain in a metric; or where that has no interval as a share, the two values."""
    name = "clipped score" if found.tails else title(metric)
    if found.gain.share:
        return f"its gain in {name} is {stated(found.gain.share)}"
    ours, theirs = found.gain.baseline - found.gain.estimate, found.gain.baseline
    return f"its {name} is {number(ours)} in place of {number(theirs)}"


def _reversal(results: Results, tests: dict[str, GainTest]) -> Iterator[str]:
    """One sentence for those of a row's comparisons that errors beyond the clip would reverse."""
    tails = {name: x.tails for name, x in tests.items() if x.tails and x.is_reversed}
    if tails:
        ours = number(next(iter(tails.values()))[0].score)
        theirs = " and ".join(number(tail.score) for _, tail in tails.values())
        yield (
            f"Errors beyond {short(results.scoring.clip_error)} {results.data.time_unit} would "
            f"reverse the following result against {' and '.join(tails)}: counted in full, the "
            f"mean score is {ours} against {theirs}."
        )


def against_mse(results: Results) -> str:
    """What the advice gains and costs, beside a model that is trained on squared error."""
    row, mse, primary = results.best_trained, results.baselines["MSE"], results.scoring.primary
    objective = results.how_made(mse).get("objective", "single")
    baseline = "plain MSE" if objective == "single" else f"{objective} with MSE"
    table = results.table
    if row == mse or (table.role[row] == Role.SHIFT and table["shift"][row] == 0):
        clearly = "clearly " if primary == "score" else ""
        return f"Nothing that was tried has a {clearly}lower {title(primary)} than {baseline}."

    def change(metric: str) -> str:
        ours, theirs = map(number, table[f"val_{metric}"][[row, mse]])
        return f"its {title(metric)} is {ours} in place of {theirs}"

    axes = sorted(results.scoring.axes, key=lambda axis: axis != primary)
    late, before = table.val_late[[row, mse]]
    return (
        f"Against {baseline}, {', and '.join(map(change, axes))}. It is late {late:.0%} of the "
        f"time, against {before:.0%}."
    )


def verdict(results: Results) -> str:
    """Whether training on the loss beats simply correcting the MSE model's predictions."""
    tests = {name: found for name in _SIMPLER if (found := results.versus(name))}
    if not tests or valid(results.candidates, Role.MODEL).empty:
        return "No loss was trained that could be held against a shift of the MSE model."
    first = next(iter(tests.values()))
    if first.reason:
        return f"Little can be concluded about the losses, since {first.reason}."
    subject = "The trained loss with the lowest score, chosen on the other folds,"
    if results.planned is not None:
        subject = f"The point named in advance, {results.describe(results.planned)},"

    sentences = [*_reversal(results, tests)]
    for name, found in tests.items():
        outcome = f"{_OUTCOMES[found.verdict]} {_SIMPLER[name]}"
        if name == "shift" and found.correction:
            outcome += f", which is {short(found.correction.offset)}"
        sentences.append(f"{subject} {outcome}: {finding(found, 'score')}.")
        subject = "It"
    sentences += _beyond_clip(results, tests)
    if results.seeds == 1 and any(found.verdict != "unclear" for found in tests.values()):
        sentences.append(ONE_SEED)
    unclear = [name for name, found in tests.items() if found.verdict == "unclear"]
    return " ".join([*sentences, *(_needed(results, unclear[0]) if unclear else ())])


def _beyond_clip(results: Results, tests: dict[str, GainTest]) -> Iterator[str]:
    tails = {name: found.tails for name, found in tests.items() if found.tails}
    if tails:
        ours = next(iter(tails.values()))[0].errors
        counts = (f"{tails[x][1].errors if x in tails else 0:,} for {x}" for x in tests)
        yield (
            f"The clipped score counts an error up to {short(results.scoring.clip_error)} "
            f"{results.data.time_unit}, and both baselines are chosen for it here. Errors beyond "
            f"that number {ours:,} for this point, against "
            f"{' and '.join(counts)}."
        )


def _needed(results: Results, baseline: str) -> Iterator[str]:
    """What it would take to tell, where the data cannot."""
    found = results.versus(baseline)
    if not (found and found.gain.share and found.gain.spread and any(found.gain.spread)):
        return
    gain = round(min(max(abs(found.gain.share.estimate), _SMALLEST_OF_INTEREST), 0.5), 2)
    size = size_for(results, gain, 0.8, baseline, "score")
    if size.units > results.data.units or size.seeds > results.seeds:
        units = int(float(f"{size.units:.2g}"))
        yield (
            f"To detect a gain of {gain:.0%} over {baseline} four times in five would take about "
            f"{units:,} units and {size.seeds} {'seed' if size.seeds == 1 else 'seeds'}."
        )


def along_the_frontier(results: Results) -> str:
    """The verdict's point against the affine baseline that matches it in a second metric."""
    first = results.versus("affine")
    if first is None or first.reason or valid(results.candidates, Role.MODEL).empty:
        return ""
    score, rmse = (
        results.versus("affine", metric, equal=equal)
        for metric, equal in (("score", "rmse"), ("rmse", "late"))
    )
    assert score and rmse
    ours = "the best trained loss" if results.planned is None else "the planned point"
    found = f"{_at_equal(score, ours, 'score', 'rmse')} {_at_equal(rmse, 'it', 'rmse', 'late')}"
    return " ".join([*_reversal(results, {"affine": score} if score.is_matched else {}), found])


def _at_equal(found: GainTest, ours: str, metric: str, equal: str) -> str:
    if not found.is_matched:
        return f"No slope and offset can match {ours} in {title(equal)}."
    return (
        f"When {ours} is held against the best slope and offset with no higher {title(equal)}, "
        f"{finding(found, metric)}."
    )


def against_rules(results: Results) -> list[str]:
    """What the MSE model gains over the baselines that train nothing. A winning one comes first."""
    lines = []
    for rule, row in results.rules.items():
        found = results.versus(rule, "rmse", "MSE")
        assert found
        name = results.describe(row)
        line = f"When the MSE model is held against {name}, {finding(found, 'rmse')}."
        if rule != results.best_rule:
            lines.append(line)
        elif rule == "age" and not found.reason:
            lines.insert(
                0, f"The sensors do not clearly add to age, so predict uses age alone. {line}"
            )
        else:
            lines.insert(0, f"No model clearly beats {name}, which predict uses. {line}")
    return lines


def fails_on_test(results: Results) -> str:
    """A warning, where a rule that lost on validation beats the advice on the test units."""
    rmse, row = results.table.test_rmse, results.recommended
    rule = min(results.rules.values(), key=rmse.get, default=row)
    if results.best_rule or not rmse[rule] < rmse[row]:
        return ""
    return (
        f"On the test units the advised model does worse than {results.describe(rule)}, with an "
        f"RMSE of {number(rmse[row])} against {number(rmse[rule])}, although it had "
        f"{number(results.table.val_rmse[row])} on validation. Do not rely on what follows for "
        "units like those."
    )
