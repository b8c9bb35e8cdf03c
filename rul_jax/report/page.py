"""The offline HTML pages, and the figures and tables that are saved beside them."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from rul_jax.errors import require
from rul_jax.files import write_atomically, write_csv
from rul_jax.report import explorer, figures, sections, summary, tables
from rul_jax.report.comparison import Comparison
from rul_jax.report.drawing import render
from rul_jax.results.results import Results
from rul_jax.results.table import valid
from rul_jax.study import diagnostics
from rul_jax.study.contenders import pairs
from rul_jax.study.sensitivity import Sensitivity, study_scoring

GENERATOR = '<!doctype html>\n<html lang="en" data-generator="rul-jax">'


class Picture(NamedTuple):
    """A figure as a page shows it, and the file that it links to."""

    source: str
    link: str


class TableLink(NamedTuple):
    """A table as a page shows it, and its files less their suffix."""

    html: Markup
    link: str


def _picture(figure: Figure, link: str = "") -> tuple[Picture, bytes]:
    svg = render(figure, "svg")
    return Picture(f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}", link), svg


def save_figures(
    folder: Path, drawn: Mapping[str, Figure], suffix: str = "svg"
) -> dict[str, Picture]:
    """Write each figure to ``figures/`` as SVG, and also as ``suffix`` if that is another."""
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    pictures = {}
    for name, figure in drawn.items():
        pictures[name], svg = _picture(figure, f"figures/{name}.{suffix}")
        (folder / f"figures/{name}.svg").write_bytes(svg)
        if suffix != "svg":
            (folder / pictures[name].link).write_bytes(render(figure, suffix))
    return pictures


def save_tables(folder: Path, tabled: Mapping[str, pd.DataFrame]) -> dict[str, TableLink]:
    """Write each table that has rows to ``tables/``, as Markdown and as LaTeX."""
    (folder / "tables").mkdir(parents=True, exist_ok=True)
    sheets = {}
    for name, table in tabled.items():
        if len(table):
            (folder / f"tables/{name}.md").write_text(tables.to_markdown(table) + "\n", "utf-8")
            (folder / f"tables/{name}.tex").write_text(tables.to_latex(table) + "\n", "utf-8")
            sheets[name] = TableLink(Markup(tables.to_html(table)), f"tables/{name}")
    return sheets


def sensitivity_tables(found: Sensitivity) -> dict[str, pd.DataFrame]:
    """The tables of a sensitivity study that have any rows, by name."""
    named = {
        "elasticities": found.elasticities,
        "winners": found.ranking.shares.head(10),
        "sobol": found.sobol,
        "derivatives": found.derivatives,
    }
    return {name: table for name, table in named.items() if table is not None and len(table)}


class Training(NamedTuple):
    """What the page says of how a run was trained, and of how to repeat it."""

    summary: str
    figures: dict[str, Figure]
    repeat: Any
    platform: Any


def write_page(
    results: Results, folder: Path, suffix: str, training: Training | None = None
) -> Path:
    """Write ``report.html``, with its figures and tables beside it."""
    drawn = dict(training.figures) if training else {}
    tabled = {"picks" if results.is_validated else "seeds": tables.headline(results)}
    found = None
    if results.is_validated:
        found = study_scoring(results, every_candidate=False)
        drawn |= {"frontier": figures.frontier(results), **figures.sensitivity_figures(found)}
        if figures.grids_of(results):
            drawn |= {f"grid-{x}": figures.grid(results, [x]) for x in results.scoring.axes}
        tabled |= _diagnostic_tables(results) | sensitivity_tables(found)
    pictures, sheets = save_figures(folder, drawn, suffix), save_tables(folder, tabled)
    if training is None:  # a run's folder has its results.csv
        write_csv(results.table.reset_index(names="row"), folder / "tables" / "points.csv")

    x, y = map(tables.title, results.scoring.axes)
    subject = f"{x} against {y}" if results.is_validated else "models on the test units"
    page = _template("results.html").render(
        title=f"{tables.data_name(results)}: {subject}",
        results=results,
        pictures=pictures,
        sheets=sheets,
        training=training,
        found=found,
        points=explorer.points(results, drawn["frontier"]) if results.is_validated else None,
    )
    write_atomically(folder / "report.html", page.encode())
    return folder / "report.html"


def _diagnostic_tables(results: Results) -> dict[str, pd.DataFrame]:
    return {
        "gains": tables.gains(results),
        "uncapped": tables.uncapped(results),
        "health": tables.health(results),
        "worst-units": diagnostics.worst_units(results, results.best_trained),
        "life-stages": diagnostics.life_stages(results, results.best_trained),
        "trajectories": diagnostics.trajectory_metrics(results, results.picks | results.baselines),
    }


def card(results: Results) -> str:
    """Results as a notebook shows them: the answer, the frontier and the picks."""
    picture = _picture(figures.frontier(results))[0] if results.is_validated else None
    table = Markup(tables.to_html(tables.headline(results).head(20)))
    name = tables.data_name(results)
    return _template("card.html").render(title=name, results=results, picture=picture, table=table)


def write_comparison_page(found: Comparison, path: Path, suffix: str) -> Path:
    """Write the page, with its figures and tables in a folder whose name ends in ``-files``."""
    require(not path.is_dir(), f"{path} is a folder; name the page, such as comparison.html")
    folder = path.with_name(f"{path.stem}-files")
    pictures = save_figures(folder, _comparison_figures(found), suffix)
    tabled = {"settings": found.settings}
    for view in found.views:
        tabled |= {
            "-".join(view): found.values(*view),
            "-".join(["gains", *view]): found.details(*view),
        }
    sheets = save_tables(folder, tabled)
    write_csv(found.table, folder / "comparison.csv")
    context = {"found": found, "pictures": pictures, "sheets": sheets, "base": f"{folder.name}/"}
    write_atomically(
        path, _template("comparison.html").render(title="Runs compared", **context).encode()
    )
    return path


def _comparison_figures(found: Comparison) -> dict[str, Figure]:
    """The whole figure of gains for a paper; and for the page, each data set's figures apart."""
    scores = found.view().query("metric == 'score' and verdict.notna()")
    drawn = {"gains": found.figure()} if len(scores) else {}
    for number, (_, rows) in enumerate(scores.groupby("data", sort=False), start=1):
        drawn[f"gains-{number}"] = figures.gains(rows, found.baseline)
    for number, panel in enumerate(found.panels, start=1):
        if panel.title in found.rankings:
            drawn[f"ranking-{number}"] = figures.ranking(found.rankings[panel.title])
        entries = [x for x in panel.entries if x.results.is_validated and len(valid(x.rows))]
        if entries and all(_share_a_frontier(entries[0].results, x.results) for x in entries):
            drawn[f"frontiers-{number}"] = figures.frontiers({x.model: x for x in entries})
    return drawn


def _share_a_frontier(ours: Results, theirs: Results) -> bool:
    return ours.scoring.axes == theirs.scoring.axes and bool(pairs(ours, theirs, "validation"))


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rul_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(name, globals={"summary": summary, "sections": sections})
