"""The answer in plain words, as the terminal shows it."""

import math
import textwrap
from typing import NamedTuple

from rul_jax.errors import short
from rul_jax.report import claims, tables
from rul_jax.report.advice import advice
from rul_jax.results.limits import LimitUnmet
from rul_jax.results.record import NO_VALIDATION
from rul_jax.results.results import Results

_ROWS_SHOWN = 20
_MEANINGS = {
    "knee": "The knee is the best compromise between the two.",
    "limit": "The limit pick has the lowest RMSE within --max-late.",
    "planned": "The planned point is trained on the score at its own scales.",
    "shift": "The shift adds one constant to every prediction of the MSE model.",
    "affine": "Affine gives that model a slope too, and is fitted for the clipped score.",
}


class Line(NamedTuple):
    """A sentence or a few, and the code that they lead up to."""

    text: str
    code: str = ""
    is_detail: bool = False
    """Whether the page may leave it until after the first screen."""


def labels(results: Results) -> str:
    """Whether the labels are capped, in a few words."""
    return (
        f"labels capped at {short(results.scoring.cap)}"
        if math.isfinite(results.scoring.cap)
        else "labels as given"
    )


def caveats(results: Results) -> list[str]:
    """Flagged points and unmet limits."""
    flagged = results.table.query("candidate and status != 'ok'").status.value_counts()
    lines = [f"Points left off the frontier as {why}: {count}." for why, count in flagged.items()]
    if results.is_validated and (edges := _at_an_edge(results)):
        lines.append(
            f"The pick is at the edge of the grid in {' and '.join(edges)}; try a wider one."
        )
    if results.is_validated and results.scoring.max_late is not None:
        try:
            results.row("limit")
        except LimitUnmet as unmet:
            lines.append(f"There is no limit pick, because {unmet}.")
    return lines


def _at_an_edge(results: Results) -> list[str]:
    pick = results.table.loc[results.row()]
    alike = results.candidates[results.candidates.loss == pick.loss]
    axes = [name for name in results.constants if alike[name].nunique() > 2]
    return [name for name in axes if pick[name] in (alike[name].min(), alike[name].max())]


def conclusions(results: Results) -> list[Line]:
    """What to use, what that gains and costs, and whether something simpler does as well."""
    if not results.is_validated:
        return [*map(Line, [NO_VALIDATION, *caveats(results)])]
    of_losses, of_rules = [Line(*advice(results)), Line(claims.NO_MSE)], []
    if "MSE" in results.baselines:
        of_losses[1:] = map(Line, (claims.against_mse(results), claims.verdict(results)))
        of_losses.append(Line(claims.along_the_frontier(results), is_detail=True))
        of_rules = [Line(x, is_detail=not results.best_rule) for x in claims.against_rules(results)]
    ordered = of_rules + of_losses if results.best_rule else of_losses + of_rules
    lines = [Line(claims.fails_on_test(results)), *ordered, *map(Line, caveats(results))]
    return [line for line in lines if line.text]


def legend(results: Results) -> str:
    """How to read the `tables.headline`."""
    early, late = map(short, results.scoring.scales.values())
    scales = f"The score's scales are {early} early and {late} late, with {labels(results)}."
    if not results.is_validated:
        seeds = results.seeds
        spread = f"means and standard deviations over {seeds} seeds" if seeds > 1 else "metrics"
        return f"These are single models' {spread} on the test units; the score is a sum. {scales}"
    first, second = results.scoring.axes
    named = results.named_rows
    when = "" if results.truth.weights is None else ", all through their lives"
    are_single = ("test", "single") in results.splits and not results.scoring.ensemble
    tested = "single models" if are_single else "the ensemble"
    sentences = [
        f"The picks {first} and {second} are the lowest in those metrics on validation.",
        *(meaning for name, meaning in _MEANINGS.items() if name in named),
        f"Val metrics are of single models on held-out units{when}, and their score is a mean.",
        f"Test metrics are of {tested}, and their score is a sum."
        if results.truth.test.size
        else "",
        scales,
        "Late counts only labels below the cap." if math.isfinite(results.scoring.cap) else "",
    ]
    return " ".join(filter(None, sentences))


def summarise(results: Results) -> str:
    """How the data was read, the picks beside the baselines, and the answer."""
    return "\n\n".join(filter(None, ["\n".join(results.data.notes), answer(results)]))


def answer(results: Results) -> str:
    """`summarise`, less how the data was read."""
    headline = tables.headline(results)
    paragraphs = []
    if len(headline):
        paragraphs.append(tables.to_text(headline.head(_ROWS_SHOWN)))
        if len(headline) > _ROWS_SHOWN:
            paragraphs.append(f"These are the first {_ROWS_SHOWN} of {len(headline)} points.")
        further = tables.uncapped(results), tables.health(results)
        paragraphs += [*(tables.to_text(table) for table in further if len(table)), legend(results)]
    for text, code, _ in conclusions(results):
        paragraphs.append(f"{text}\n{textwrap.indent(code, '    ')}" if code else text)
    return "\n\n".join(paragraphs)
