"""Matplotlib figures of a run. None of them touches pyplot or its global state."""

import io
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from rul_jax import analysis
from rul_jax.errors import require
from rul_jax.report.summary import labels
from rul_jax.report.tables import number, title
from rul_jax.run.run import Run
from rul_jax.scoring import METRICS
from rul_jax.study.sensitivity import Ranking, Sensitivity, is_full_grid

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442")
_GREY = "#777777"

_STYLE = {
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "rul_jax",
    "text.parse_math": False,  # a "$" in a user's name is not mathematics
}
_styled = mpl.rc_context(_STYLE)  # type: ignore[arg-type]


@_styled
def render(figure: Figure, suffix: str) -> bytes:
    """The figure as ``svg``, ``pdf`` or ``png``."""
    layout = figure.get_layout_engine()
    if layout is not None:  # left to itself, savefig draws everything twice to lay it out
        layout.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=150)
    return buffer.getvalue()


def _figure(rows: int = 1, columns: int = 1, height: float = 3.2) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(8.5, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _frontier_axes(run: Run) -> tuple[Figure, Axes]:
    figure, ((axes,),) = _figure(height=4.8)
    for axis, metric in zip((axes.xaxis, axes.yaxis), run.scoring.axes, strict=True):
        unit = f"{run.data.time_unit}, " if metric in ("rmse", "mae", "bias") else ""
        axis.set_label_text(f"Validation {title(metric)} ({unit}{labels(run)})")
    return figure, axes


def _front(axes: Axes, points: np.ndarray, color: str, label: str) -> None:
    front = points[analysis.non_dominated(points)]
    axes.plot(*front[np.argsort(front[:, 0])].T, color=color, label=label, drawstyle="steps-post")


def _band(axes: Axes, by_seed: np.ndarray, color: str) -> None:
    """From the best frontier that one seed attains to the worst."""
    x = np.linspace(*axes.get_xlim(), 300)
    bottom, top = axes.get_ylim()
    reached = np.minimum(analysis.attainment(by_seed, x), 2 * top - bottom)
    axes.fill_between(x, reached.min(0), reached.max(0), color=color, alpha=0.12, linewidth=0)


def _by_seed(run: Run) -> np.ndarray | None:
    """Both axes as ``[seed, row, axis]``, if there are several seeds and the axes are built in."""
    if run.settings.seeds == 1 or not set(run.scoring.axes) <= set(METRICS):
        return None
    figures = run.unit_figures.pooled(2)
    return np.stack([figures[metric].T for metric in run.scoring.axes], axis=-1)


def _zoom(axes: Axes, run: Run, named: pd.Series) -> None:
    """Show the named rows and what lies near them; a bad corner of the grid would flatten those."""
    low = run.compared[run.scoring.columns].min().to_numpy()
    high = run.table.loc[named, run.scoring.columns].max().to_numpy()
    span = np.fmax(high - low, 0.03 * np.abs(low) + 1e-9)
    x, y = np.transpose([low - 0.25 * span, low + 2 * span])
    axes.set(xlim=x, ylim=y)


def _series(run: Run) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each method's and loss's label, colour and rows. MSE is the symmetric end of every loss."""
    colors = itertools.cycle(PALETTE)
    for method, rows in run.compared.groupby("method", sort=False):
        if method == "shift":
            yield "MSE, shifted", _GREY, rows
            continue
        for loss in [name for name in rows.loss.unique() if name != "mse"] or ["mse"]:
            yield f"{method} {loss}", next(colors), rows[rows.loss.isin([loss, "mse"])]


def _name_points(axes: Axes, run: Run, named: pd.Series) -> None:
    for row, names in named.groupby(named):
        point = run.table.loc[row, run.scoring.columns].to_numpy(float)
        axes.plot(*point, "o", markersize=10, color="black", fillstyle="none")
        offset, align = ((-7, -12), "right") if row in run.picks.values() else ((7, 6), "left")
        axes.annotate(", ".join(names.index), point, offset, textcoords="offset points", ha=align)


@_styled
def frontier(run: Run) -> Figure:
    """Each method's and loss's points and frontier, with the range that single seeds attain."""
    run.require_validation()
    figure, axes = _frontier_axes(run)
    named, by_seed = pd.Series(run.picks | run.baselines), _by_seed(run)
    _zoom(axes, run, named)
    bands = "" if by_seed is None else "; bands span the seeds"
    axes.set_title(f"{run.data.name}: the frontier and the points near it{bands}")
    for label, color, rows in _series(run):
        points = rows[run.scoring.columns].to_numpy()
        _front(axes, points, color, label)
        dots = axes.scatter(points[:, 0], points[:, 1], s=28, c=color, alpha=0.55, lw=0)
        dots.set_zorder(
            3 if color == _GREY else 4
        )  # MSE lies on its shift by 0, and takes the click
        dots.set_urls([f"#row-{row}" for row in rows.index])
        if by_seed is not None:
            _band(axes, by_seed[:, rows.index], color)
    _name_points(axes, run, named)
    figure.legend(loc="outside lower center", ncols=4)
    return figure


@_styled
def frontiers(runs: Mapping[str, Run]) -> Figure:
    """Several runs' frontiers in one picture."""
    first = next(iter(runs.values()))
    for name, run in runs.items():
        require(run.is_validated, f"{name} has no validation units, and so no frontier")
        require(run.scoring.axes == first.scoring.axes, f"{name} has other axes than the first run")
    figure, axes = _frontier_axes(first)
    if len({run.cap for run in runs.values()}) > 1:
        x, y = (f"Validation {title(metric)} (each run's own cap)" for metric in first.scoring.axes)
        axes.set(xlabel=x, ylabel=y)
    for (name, run), color in zip(runs.items(), itertools.cycle(PALETTE)):
        points = run.frontier[run.scoring.columns].to_numpy()
        _front(axes, points, color, name)
        axes.plot(*points.T, "o", color=color, markersize=4)
        axes.plot(*run.table.loc[run.mse_row, run.scoring.columns], "x", color=color)
    axes.set_title("Frontiers; a cross marks each run's MSE model")
    axes.legend()
    return figure


def _heatmap(axes: Axes, values: pd.DataFrame, heading: str, **style: Any) -> Any:
    image = axes.imshow(values, origin="lower", aspect="auto", interpolation="none", **style)
    for axis, levels in ((axes.xaxis, values.columns), (axes.yaxis, values.index)):
        at = np.arange(0, len(levels), math.ceil(len(levels) / 9))
        axis.set_ticks(at, [f"{level:.3g}" for level in levels[at]])
        axis.set_label_text(levels.name)
    axes.set_title(heading)
    return image


@_styled
def grid(run: Run) -> Figure:
    """Both axes over each grid's first two constants, at the best value of any others."""
    run.require_validation()
    groups = run.results.groupby(["method", "loss"], sort=False)
    grids = {" ".join(key): rows for key, rows in groups if run.varying(rows)}
    grids = grids or {"shift mse": run.table[run.table.method == "shift"]}
    figure, panels = _figure(len(grids), 2)
    for (name, rows), pair in zip(grids.items(), panels, strict=True):
        constants = run.varying(rows)[:2] or ["shift"]
        for axes, metric in zip(pair, run.scoring.axes, strict=True):
            values = rows[f"val_{metric}"].where(rows.status == "ok")
            best = values.groupby([rows[constant] for constant in constants]).min()
            heading = f"{name}: validation {title(metric)}\n{labels(run)}"
            _over_constants(axes, best, heading, is_full_grid(rows, constants))
    return figure


def _over_constants(axes: Axes, values: pd.Series, heading: str, is_full: bool) -> None:
    """A line over one constant; over two, a heat map, or dots for a random design."""
    names = values.index.names
    if len(names) == 1:
        axes.plot(values, "o-", markersize=4)
        axes.set(xlabel=names[0], title=heading)
        return
    # The colours stop at the upper quartile, or one bad corner would flatten them.
    style = {"cmap": "cividis_r", "vmax": values.quantile(0.75)}
    if is_full:
        image = _heatmap(axes, values.unstack(), heading, **style)
    else:
        y, x = (values.index.get_level_values(name) for name in names)
        image = axes.scatter(x, y, c=values, **style)
        axes.set(xlabel=names[1], ylabel=names[0], title=heading)
    axes.figure.colorbar(image, extend="max")


@_styled
def training(run: Run) -> Figure:
    """The training curves of the pick and of the MSE model, averaged over their members."""
    panels = {"loss": "Loss", "norm": "Gradient norm on the backbone"}
    if run.settings.objective != "single":
        panels["weight"] = "Task weight"
    last = run.candidates.index[-1]
    shown = {run.lead: run.row()} if run.is_validated else {f"row {last}": last}
    figure, (all_axes,) = _figure(1, len(panels), height=2.8)
    for axes, (curve, heading) in zip(all_axes, panels.items(), strict=True):
        for (name, row), color in zip(
            (shown | {"MSE": run.mse_row}).items(), PALETTE, strict=False
        ):
            stage = run.stage(row)
            by_task = getattr(stage.trace, curve)[run.table.member[row]].T
            for values, task, line in zip(by_task, ("RUL", "health"), ("-", "--"), strict=False):
                axes.plot(stage.steps, values, line, color=color, label=f"{name}: {task}")
        axes.set(title=heading, xlabel="Step")
        if curve != "weight":
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _over_scales(ranking: Ranking, values: np.ndarray) -> pd.DataFrame:
    early = pd.Index(ranking.early_scales, name="Early scale of the score")
    return pd.DataFrame(
        values, early, pd.Index(ranking.late_scales, name="Late scale of the score")
    )


def _winners(figure: Figure, axes: Axes, ranking: Ranking) -> None:
    """The winner at the centre and those that win most get a colour; the rest, shades of grey."""
    centre = tuple(np.array(ranking.winners.shape) // 2)
    names = [*dict.fromkeys([ranking.winners[centre], *ranking.shares.winner])]
    codes = pd.Index(names).get_indexer(ranking.winners.ravel()).reshape(ranking.winners.shape)
    colors = [*PALETTE, *["#F0F0F0", "#DDDDDD", "#C8C8C8", "#B4B4B4"] * len(names)][: len(names)]
    style = {"cmap": ListedColormap(colors), "vmin": -0.5, "vmax": len(names) - 0.5}
    _heatmap(axes, _over_scales(ranking, codes), "Lowest score at each pair of scales", **style)
    axes.plot(*centre, "k+", markersize=10)
    listed = [*names[: len(PALETTE)], "others"][: len(names)]
    handles = [Patch(color=color) for color in colors[: len(listed)]]
    figure.legend(handles, listed, loc="outside lower center", ncols=2)


@_styled
def ranking(found: Ranking) -> Figure:
    """Which model wins where. The cross marks the scales in use."""
    figure, ((axes,),) = _figure(height=5)
    _winners(figure, axes, found)
    return figure


@_styled
def sensitivity(found: Sensitivity) -> Figure:
    """The ``score`` pick's score over the scoring scales, and which model wins where."""
    figure, ((left, right),) = _figure(1, 2, height=4.2)
    values = _over_scales(found.ranking, np.log10(found.surface))
    image = _heatmap(left, values, "The best point's mean score", cmap="cividis_r")
    figure.colorbar(image, format=mpl.ticker.FuncFormatter(lambda x, _: number(10**x)))
    _winners(figure, right, found.ranking)
    return figure


@_styled
def sobol(found: Sensitivity) -> Figure:
    """Where the spread of each metric over the grid comes from."""
    shares = found.sobol.set_index(["grid", "metric"]).dropna(axis=1, how="all").fillna(0)
    figure, ((axes,),) = _figure(height=1.2 + 0.3 * len(shares))
    bars = [": ".join(key) for key in shares.index]
    for name, start in (shares.cumsum(axis=1) - shares).items():
        axes.barh(bars, shares[name], left=start, label=name)
    axes.set(xlim=(0, 1), xlabel="Share of variance (Sobol index)")
    figure.legend(loc="outside right center")
    return figure


def sensitivity_figures(found: Sensitivity) -> dict[str, Figure]:
    """The figures of a sensitivity study, by name."""
    return {"sensitivity": sensitivity(found)} | (
        {"sobol": sobol(found)} if len(found.sobol) else {}
    )
