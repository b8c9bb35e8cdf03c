"""The sentence with which each section of the page opens."""

from rul_jax.errors import short
from rul_jax.report.summary import labels
from rul_jax.report.tables import number, title
from rul_jax.results.results import Results
from rul_jax.study.diagnostics import worst_units
from rul_jax.study.sensitivity import Sensitivity


def frontier(results: Results) -> str:
    """The trade between the two ends of the frontier."""
    (x, y), ends = results.scoring.axes, results.frontier.iloc[[0, -1]]
    (low, high), (worst, best) = (map(number, ends[column]) for column in results.scoring.columns)
    if len(results.frontier) == 1:
        return f"One point is best in both {title(x)} ({low}) and {title(y)} ({best})."
    return (
        f"Along the frontier, {title(y)} falls from {worst} to {best} as {title(x)} rises from "
        f"{low} to {high}."
    )


def picks(results: Results) -> str:
    """How the advised row did on the test units, or else on validation."""
    if not results.is_validated:
        return f"Points with no validation units: {results.table.candidate.sum()}."
    part, where = ("test", "test") if results.truth.test.size else ("val", "validation")
    metrics = results.table[[f"{part}_rmse", f"{part}_score"]]
    rmse, score = map(number, metrics.loc[results.best_trained])
    beside = ""
    if "MSE" in results.baselines:
        theirs = map(number, metrics.loc[results.baselines["MSE"]])
        beside = ", where the MSE model has {} and {}".format(*theirs)
    return (
        f"On the {where} units, the advised model has an RMSE of {rmse} and a "
        f"score of {score}{beside}."
    )


def grid(results: Results, found: Sensitivity) -> str:
    """What moves the score most."""
    scores = results.candidates.val_score
    reach = (
        f"Over the grid, the mean score runs from {number(scores.min())} to {number(scores.max())}."
    )
    if found.sobol.empty:
        return reach
    first = found.sobol.query("metric == 'score'").iloc[0]
    shares = first.drop(["grid", "metric"]).dropna().astype(float)
    source = {
        "interaction": "the constants together",
        "seed": "the seed",
        "variant": "the network's shape",
    }
    most = source.get(str(shares.idxmax()), shares.idxmax())
    return f"{reach} For {first.grid}, {shares.max():.0%} of its variance comes from {most}."


def errors(results: Results) -> str:
    """How much of the score the worst units make."""
    worst = worst_units(results, results.best_trained, 3)
    return (
        f"The {len(worst)} worst of {len(results.units.validation):,} validation units make "
        f"{worst['share of score'].sum():.0%} of the advised model's score, with {labels(results)}."
    )


def data(results: Results) -> str:
    """What was read."""
    tested = len(set(results.units.test))
    test = f", and {tested:,} test units" if tested else ""
    cap = (
        ""
        if results.scoring.cap == float("inf")
        else f" Labels were capped at {short(results.scoring.cap)}."
    )
    size = f"{results.data.units:,} units in {results.data.rows:,} rows"
    return f"There are {size}{test}.{cap}"
