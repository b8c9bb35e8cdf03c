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

from rul_jax.report import figures, summary, tables
from rul_jax.study import diagnostics, setup
from rul_jax.study.run import Run
from rul_jax.study.sensitivity import Sensitivity, study_scoring

_UNITS_SHOWN = 4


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


def write_report(run: Run, folder: str | Path, suffix: str = "svg") -> Path:
    """Write ``report.html``, with its figures as ``svg``, ``pdf`` or ``png``, and its tables."""
    folder, row, found = Path(folder), run.picks["score"], study_scoring(run)
    drawn = {
        draw.__name__: draw(run) for draw in (figures.frontier, figures.grid, figures.training)
    }
    drawn |= figures.sensitivity_figures(found)
    tabled = {
        "picks": tables.picks(run),
        "health": tables.health(run),
        "worst-units": (worst := diagnostics.worst_units(run, row)),
        "life-stages": diagnostics.life_stages(run, row),
        "trajectories": diagnostics.trajectory_metrics(run, run.picks | run.baselines),
        **sensitivity_tables(found),
    }
    tabled = {name: table for name, table in tabled.items() if len(table)}
    images = export(folder, drawn, tabled, suffix)
    if suffix != "svg":
        images = export(folder, drawn, {}, "svg")
    record = {"settings": setup.to_json(run.settings)}
    record |= {key: run.info[key] for key in ("data", "versions", "device", "members", "steps")}
    return _write(
        folder / "report.html",
        "run.html",
        images,
        tabled,
        title=f"{run.info['data']['name']}: RMSE against the NASA score",
        run=run,
        summary=summary,
        record=json.dumps(record, indent=1, ensure_ascii=False),
        points=_points(run, worst.index[:_UNITS_SHOWN].to_numpy()),
    )


def write_comparison(runs: Mapping[str, Run], path: str | Path) -> Path:
    """Write a page that sets several runs side by side."""
    images = {"frontiers": figures.render(figures.frontiers(runs), "svg")}
    tabled = {name: tables.picks(run) for name, run in runs.items()}
    context = {"title": "Runs compared", "runs": runs, "summary": summary}
    return _write(Path(path), "comparison.html", images, tabled, **context)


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
        **context,
    )
    path.write_text(page, encoding="utf-8")
    return path


def _points(run: Run, units: np.ndarray) -> dict[str, Any]:
    """What the page shows on a click: per row, an error histogram and a few trajectories."""
    # Thin the trajectories of a very large grid, to keep the page small.
    every = max(len(run.sound) // 1500, 1)
    edges = np.linspace(-0.4, 0.4, 42) * run.cap

    def describe(row: int) -> dict[str, Any]:
        predictions, point = run.arrays["val_predictions"][row], run.table.loc[row]
        errors = np.clip(predictions - run.val_targets.astype(float), edges[0], edges[-1])
        paths = predictions[:, units, ::every].mean(0) / run.cap
        return {
            "label": f"{run.describe(row)}: RMSE {tables.number(point.val_rmse)}, mean score "
            f"{tables.number(point.val_score)}, {point.val_late:.0%} late",
            "counts": np.histogram(errors, edges)[0].tolist(),
            "permille": np.rint(1000 * paths).astype(int).tolist(),
        }

    return {
        "rows": {row: describe(row) for row in run.sound.index},
        "first": run.picks["score"],
        "cap": run.cap,
        "reach": edges[-1],
        "units": [run.info["val_units"][unit] for unit in units],
        "rul": run.arrays["val_rul"][units, ::every].tolist(),
    }
