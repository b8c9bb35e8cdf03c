"""The self-contained HTML page, and the figures and tables that are saved beside it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from rul_jax.errors import require
from rul_jax.report import figures, summary, tables
from rul_jax.run.folder import open_run
from rul_jax.run.own import to_json
from rul_jax.run.run import Run
from rul_jax.study import diagnostics
from rul_jax.study.sensitivity import Sensitivity, study_scoring
from rul_jax.sweep.checkpoint import write_atomically

_UNITS_SHOWN = 4
_BINS = 41


def export(
    folder: Path, drawn: Mapping[str, Figure], tabled: Mapping[str, pd.DataFrame], suffix: str
) -> dict[str, bytes]:
    """Save figures as ``suffix``, and tables as Markdown and LaTeX. Returns the figures' bytes."""
    images = {name: figures.render(figure, suffix) for name, figure in drawn.items()}
    files = {f"figures/{name}.{suffix}": image for name, image in images.items()}
    for name, table in tabled.items():
        files[f"tables/{name}.md"] = tables.to_markdown(table).encode() + b"\n"
        files[f"tables/{name}.tex"] = tables.to_latex(table).encode() + b"\n"
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return images


def sensitivity_tables(found: Sensitivity) -> dict[str, pd.DataFrame]:
    """The tables of a sensitivity study that have any rows, by name."""
    named = {
        "elasticities": found.elasticities,
        "winners": found.ranking.shares.head(10),
        "sobol": found.sobol,
        "derivatives": found.derivatives,
    }
    return {name: table for name, table in named.items() if table is not None and len(table)}


def write_report(run: Run | str | Path, folder: str | Path, suffix: str = "svg") -> Path:
    """Write ``report.html``, with its figures as ``svg``, ``pdf`` or ``png``, and its tables."""
    run, folder = open_run(run), Path(folder)
    drawn = {"training": figures.training(run)}
    tabled = {"picks" if run.is_validated else "seeds": tables.headline(run)}
    if run.is_validated:
        found = study_scoring(run)
        drawn |= {"frontier": figures.frontier(run), "grid": figures.grid(run)}
        drawn |= figures.sensitivity_figures(found)
        tabled |= _diagnostic_tables(run) | sensitivity_tables(found)
    tabled = {name: table for name, table in tabled.items() if len(table)}
    images = export(folder, drawn, tabled, suffix)
    if suffix != "svg":
        images = export(folder, drawn, {}, "svg")

    facts = {key: run.info[key] for key in ("data", "versions", "device", "members", "steps")}
    x, y = map(tables.title, run.scoring.axes)
    subject = f"{x} against {y}" if run.is_validated else "models trained on all units"
    context = {
        "title": f"{run.data.name}: {subject}",
        "run": run,
        "record": json.dumps(
            {"settings": to_json(run.settings), **facts}, indent=1, ensure_ascii=False
        ),
        "points": _points(run, tabled["worst-units"].index[:_UNITS_SHOWN])
        if run.is_validated
        else None,
    }
    return _write(folder / "report.html", "run.html", images, tabled, **context)


def _diagnostic_tables(run: Run) -> dict[str, pd.DataFrame]:
    return {
        "health": tables.health(run),
        "worst-units": diagnostics.worst_units(run, run.row()),
        "life-stages": diagnostics.life_stages(run, run.row()),
        "trajectories": diagnostics.trajectory_metrics(run, run.picks | run.baselines),
    }


def write_comparison(runs: Mapping[str, Run | str | Path], path: str | Path) -> Path:
    """Write a page that sets several runs side by side."""
    require(isinstance(runs, Mapping), "runs must map a name to each run or folder")
    opened = {name: open_run(run) for name, run in runs.items()}
    images = {"frontiers": figures.render(figures.frontiers(opened), "svg")}
    tabled = {name: tables.picks(run) for name, run in opened.items()}
    return _write(Path(path), "comparison.html", images, tabled, title="Runs compared", runs=opened)


def _write(
    path: Path, template: str, images: Mapping[str, bytes], tabled: Mapping, **context: Any
) -> Path:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rul_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template(template).render(
        figures={k: Markup(svg[svg.index(b"<svg") :].decode()) for k, svg in images.items()},
        tables={name: Markup(tables.to_html(table)) for name, table in tabled.items()},
        summary=summary,
        **context,
    )
    write_atomically(path, page.encode())
    return path


def _points(run: Run, units: pd.Index) -> dict[str, Any]:
    """What the page shows on a click: per row, an error histogram and a few trajectories."""
    every = max(len(run.sound) // 1500, 1)  # a very large grid's trajectories are thinned
    reach, targets = 0.4 * run.span, run.val_targets

    def describe(row: int, figures: dict[str, float]) -> dict[str, Any]:
        predictions = run.members.validation[row]
        bins = (run.truth.evenly(predictions - targets) / reach + 1) / 2 * _BINS
        counts = np.bincount(bins.clip(0, _BINS - 1).astype(int).ravel(), minlength=_BINS)
        paths = predictions[:, units, ::every].mean(0) / run.span
        axes = [f"{tables.title(a)} {tables.number(figures[f'val_{a}'])}" for a in run.scoring.axes]
        return {
            "label": f"{run.describe(row)}: {', '.join(axes)}, {figures['val_late']:.0%} late",
            "counts": counts.tolist(),
            "permille": np.rint(1000 * paths).astype(int).tolist(),
        }

    return {
        "rows": {
            row: describe(row, figures) for row, figures in run.sound.to_dict("index").items()
        },
        "first": run.row(),
        "cap": run.span,
        "reach": reach,
        "units": [run.units.validation[unit] for unit in units],
        "rul": run.truth.validation[units, ::every].tolist(),
    }
