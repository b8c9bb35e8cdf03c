"""Matplotlib figures of a run. None of them touches pyplot or its global state."""

import io
import itertools
from collections.abc import Mapping

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from rul_jax import analysis
from rul_jax.report.tables import number
from rul_jax.study.run import OBJECTIVE_COLUMNS, Run
from rul_jax.study.sensitivity import Ranking, Sensitivity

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
    figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=150)
    return buffer.getvalue()


def _figure(rows: int = 1, columns: int = 1, height: float = 3.2) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(8.5, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _frontier_axes(run: Run) -> tuple[Figure, Axes]:
    figure, ((axes,),) = _figure(height=4.8)
    axes.set_xlabel(
        f"Validation RMSE ({run.info['data']['time_unit']}, labels capped at {run.cap:.4g})"
    )
    axes.set_ylabel("Validation NASA score (mean)")
    return figure, axes


def _front(axes: Axes, rows: pd.DataFrame, color: str, label: str) -> None:
    points = rows[OBJECTIVE_COLUMNS].to_numpy()
    front = points[analysis.non_dominated(points)]
    axes.plot(*front[np.argsort(front[:, 0])].T, color=color, label=label, drawstyle="steps-post")


def _band(axes: Axes, run: Run, rows: pd.DataFrame, color: str) -> None:
    """From the best frontier that one seed attains to the worst."""
    mse, score = (run.by_unit[name][rows.index].mean(-1).T for name in ("mse", "score"))
    x = np.linspace(*axes.get_xlim(), 300)
    reached = analysis.attainment(np.stack([np.sqrt(mse), score], -1), x)
    reached = np.minimum(reached, 2 * axes.get_ylim()[1])
    axes.fill_between(x, reached.min(0), reached.max(0), color=color, alpha=0.12, linewidth=0)


@_styled
def frontier(run: Run) -> Figure:
    """Each method's and loss's points and frontier, with the range that single seeds attain."""
    figure, axes = _frontier_axes(run)
    named = pd.Series(run.picks | run.baselines)
    near = run.table.loc[named, OBJECTIVE_COLUMNS]
    low = run.compared[OBJECTIVE_COLUMNS].min().to_numpy()
    span = np.fmax(near.max().to_numpy() - low, 0.03 * low)
    x, y = np.transpose([low - 0.25 * span, low + 2 * span])
    bands = run.settings.seeds > 1
    title = f"{run.info['data']['name']}: the frontier and the points near it"
    axes.set(xlim=x, ylim=y, title=title + "; bands span the seeds" * bands)

    colors = itertools.cycle(PALETTE)
    for method, of_method in run.compared.groupby("method", sort=False):
        # MSE is the symmetric end of every loss's frontier.
        for loss in [name for name in of_method.loss.unique() if name != "mse"] or ["mse"]:
            rows, shift = of_method[of_method.loss.isin([loss, "mse"])], method == "shift"
            color = _GREY if shift else next(colors)
            _front(axes, rows, color, "MSE, shifted" if shift else f"{method} {loss}")
            dots = axes.scatter(rows.val_rmse, rows.val_score, s=28, c=color, alpha=0.55, lw=0)
            dots.set_zorder(4 - shift)  # MSE lies on its own shift by 0, and takes the click
            dots.set_urls([f"#row-{row}" for row in rows.index])
            if bands:
                _band(axes, run, rows, color)

    for row, names in named.groupby(named):
        point = run.table.loc[row, OBJECTIVE_COLUMNS].to_numpy(float)
        axes.plot(*point, "o", markersize=10, color="black", fillstyle="none")
        offset = (-7, -12) if row in run.picks.values() else (7, 6)
        align = "right" if offset[0] < 0 else "left"
        axes.annotate(", ".join(names.index), point, offset, textcoords="offset points", ha=align)
    figure.legend(loc="outside lower center", ncols=4)
    return figure


@_styled
def frontiers(runs: Mapping[str, Run]) -> Figure:
    """Several runs' frontiers in one picture."""
    figure, axes = _frontier_axes(next(iter(runs.values())))
    if len({run.cap for run in runs.values()}) > 1:
        axes.set_xlabel("Validation RMSE (each run's own capped labels)")
    for (name, run), color in zip(runs.items(), itertools.cycle(PALETTE)):
        _front(axes, run.frontier, color, name)
        axes.plot(*run.frontier[OBJECTIVE_COLUMNS].to_numpy().T, "o", color=color, markersize=4)
        axes.plot(*run.table.loc[run.baselines["MSE"], OBJECTIVE_COLUMNS], "x", color=color)
    axes.set_title("Frontiers; a cross marks each run's MSE model")
    axes.legend()
    return figure


def _heatmap(axes: Axes, values: pd.DataFrame, title: str, **style: object) -> object:
    image = axes.imshow(values, origin="lower", aspect="auto", interpolation="none", **style)  # type: ignore[arg-type]
    for axis, labels in ((axes.xaxis, values.columns), (axes.yaxis, values.index)):
        at = np.arange(0, len(labels), -(-len(labels) // 9))
        axis.set_ticks(at, [f"{label:.3g}" for label in labels[at]])
        axis.set_label_text(labels.name)
    axes.set_title(title)
    return image


@_styled
def grid(run: Run) -> Figure:
    """Both metrics over each grid's first two constants, at the best value of any others."""
    grids = [
        (key, rows, run.axes(rows))
        for key, rows in run.results.groupby(["method", "loss"], sort=False)
    ]
    grids = [found for found in grids if found[2]] or [
        (("shift", "mse"), run.table.query("method == 'shift'"), ["shift"])
    ]
    figure, panels = _figure(len(grids), 2)
    for (key, rows, names), pair in zip(grids, panels, strict=True):
        for axes, column, metric in zip(
            pair, OBJECTIVE_COLUMNS, ("RMSE", "mean score"), strict=True
        ):
            best = (
                rows[column].where(rows.status == "ok").groupby([rows[n] for n in names[:2]]).min()
            )
            title = f"{' '.join(key)}: validation {metric}, capped"
            if len(names) == 1:
                axes.plot(best, "o-", markersize=4)
                axes.set(xlabel=names[0], title=title)
            else:  # the colours stop at the upper quartile, or one bad corner would flatten them
                top = best.quantile(0.75)
                image = _heatmap(axes, best.unstack(), title, cmap="cividis_r", vmax=top)
                figure.colorbar(image, extend="max")  # type: ignore[arg-type]
    return figure


@_styled
def training(run: Run) -> Figure:
    """The ``score`` pick's and the MSE model's training curves, averaged over members."""
    panels = {"loss": "Loss", "norm": "Gradient norm on the backbone"}
    panels |= {"weight": "Task weight"} if run.settings.objective != "single" else {}
    figure, (row,) = _figure(1, len(panels), height=2.8)
    for axes, (key, title) in zip(row, panels.items(), strict=True):
        for name, color in (("score", PALETTE[0]), ("MSE", PALETTE[1])):
            point = run.table.loc[run.row(name)]
            stage = "distribution" if point.method == "distribution" else "train"
            curves = run.arrays[f"{stage}/{key}"][point.member].T
            steps = np.linspace(0, run.info["steps"], curves.shape[1], endpoint=False)
            for curve, task, line in zip(curves, ("RUL", "health"), ("-", "--"), strict=False):
                axes.plot(steps, curve, line, color=color, label=f"{name}: {task}")
        axes.set(title=title, xlabel="Step")
        if key != "weight":
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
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
    labels = [*names[: len(PALETTE)], "others"][: len(names)]
    handles = [Patch(color=color) for color in colors[: len(labels)]]
    figure.legend(handles, labels, loc="outside lower center", ncols=2)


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
    image = _heatmap(left, values, "The score pick's mean score, capped", cmap="cividis_r")
    figure.colorbar(image, format=mpl.ticker.FuncFormatter(lambda x, _: number(10**x)))  # type: ignore[arg-type]
    _winners(figure, right, found.ranking)
    return figure


@_styled
def sobol(found: Sensitivity) -> Figure:
    """Where the spread of each metric over the grid comes from."""
    shares = found.sobol.set_index(["grid", "metric"]).dropna(axis=1, how="all").fillna(0)
    figure, ((axes,),) = _figure(height=1.2 + 0.3 * len(shares))
    labels = [": ".join(key) for key in shares.index]
    for name, start in (shares.cumsum(axis=1) - shares).items():
        axes.barh(labels, shares[name], left=start, label=name)
    axes.set(xlim=(0, 1), xlabel="Share of variance (Sobol index)")
    figure.legend(loc="outside right center")
    return figure


def sensitivity_figures(found: Sensitivity) -> dict[str, Figure]:
    """The figures of a sensitivity study, by name."""
    return {"sensitivity": sensitivity(found)} | (
        {"sobol": sobol(found)} if len(found.sobol) else {}
    )
