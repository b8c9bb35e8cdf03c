"""Matplotlib figures of results, and of a comparison."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from rul_jax import analysis
from rul_jax.errors import require, short
from rul_jax.report.drawing import GREY, PALETTE, panels, styled
from rul_jax.report.summary import labels
from rul_jax.report.tables import data_name, number, title
from rul_jax.results.results import Results
from rul_jax.results.table import Role, compared, spelt, valid, varying
from rul_jax.scoring import METRICS
from rul_jax.study.contenders import Entry
from rul_jax.study.ranking import Ranking
from rul_jax.study.sensitivity import Sensitivity, is_full_grid

_RING = 0.04  # about a ring's width, as a share of the axes
_MOST_PANELS = 4  # of a ranking


def _frontier_axes(results: Results, series: int) -> tuple[Figure, Axes]:
    figure, (axes,) = panels(height=3.7 + 0.2 * math.ceil(series / 2))
    for axis, metric in zip((axes.xaxis, axes.yaxis), results.scoring.axes, strict=True):
        unit = f", in {results.data.time_unit}" if metric in ("rmse", "mae", "bias") else ""
        axis.set_label_text(f"Validation {title(metric)}{unit}")
        axis.set_major_locator(MaxNLocator(5))
    return figure, axes


def _legend(figure: Figure, axes: Axes) -> None:
    """Under the figure, in two columns if its names are short enough."""
    handles, names = axes.get_legend_handles_labels()
    columns = 2 if max(map(len, names)) <= 20 else 1
    names = [textwrap.fill(name, 44) for name in names]
    figure.legend(handles, names, loc="outside lower center", ncols=columns, handlelength=1.5)


def _front(axes: Axes, points: np.ndarray, color: str, label: str) -> None:
    front = points[analysis.non_dominated(points)]
    axes.plot(*front[np.argsort(front[:, 0])].T, color=color, label=label, drawstyle="steps-post")


def _band(axes: Axes, by_seed: np.ndarray, color: str) -> None:
    """From the best frontier that one seed attains to the worst."""
    x = np.linspace(*axes.get_xlim(), 300)
    bottom, top = axes.get_ylim()
    reached = np.minimum(analysis.attainment(by_seed, x), 2 * top - bottom)
    axes.fill_between(x, reached.min(0), reached.max(0), color=color, alpha=0.12, linewidth=0)


def _by_seed(results: Results) -> np.ndarray | None:
    """Both axes as ``[seed, row, axis]``, if there are several seeds and the axes are built in."""
    if results.seeds == 1 or not set(results.scoring.axes) <= set(METRICS):
        return None
    by_seed = results.validation.metrics.pooled(2)
    return np.stack([by_seed[metric].T for metric in results.scoring.axes], axis=-1)


def _zoom(axes: Axes, results: Results, named: pd.Series) -> None:
    """Show the named rows and what lies near them; a bad corner of the grid would flatten those."""
    low = compared(results.table)[results.scoring.columns].min().to_numpy()
    each_best = [rows[f"val_{results.scoring.primary}"].idxmin() for *_, rows in _series(results)]
    high = results.table.loc[[*named, *each_best], results.scoring.columns].max().to_numpy()
    span = np.fmax(high - low, 0.03 * np.abs(low) + 1e-9)
    x, y = np.transpose([low - 0.45 * span, low + 1.8 * span])
    axes.set(xlim=x, ylim=y)


def _series(results: Results) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each method's and loss's label, colour and rows. MSE is the symmetric end of every loss."""
    colors = itertools.cycle(PALETTE)
    has_several_methods = results.candidates.method.nunique() > 1
    keys = ["variant", "method"] if "variant" in results.table else ["method"]
    for (*variant, method), rows in compared(results.table).groupby(keys, sort=False):
        if (rows.role == Role.SHIFT).all():
            yield "MSE, shifted", GREY, rows
            continue
        shape = spelt(rows.iloc[0], results.static_parameters) if variant else ""
        for loss in [name for name in rows.loss.unique() if name != "mse"] or ["mse"]:
            label = " ".join(filter(None, [shape, method if has_several_methods else "", loss]))
            yield label or "your points", next(colors), rows[rows.loss.isin([loss, "mse"])]


def _name_points(axes: Axes, results: Results, named: pd.Series) -> None:
    """Points whose rings touch share one label."""
    points = results.table.loc[named, results.scoring.columns].to_numpy(float)
    axes.plot(*points.T, "o", markersize=10, color="black", fillstyle="none")
    places = axes.transLimits.transform(points)
    firsts = (np.abs(places - places[:, None]).max(2) < _RING).argmax(1)
    for first, names in named.groupby(firsts):
        is_pick = not names.index.isin(results.baselines).all()
        offset, align, over = ((-5, -5), "right", "top") if is_pick else ((5, 5), "left", "bottom")
        text = ",\n".join(names.index)
        axes.annotate(text, points[first], offset, textcoords="offset points", ha=align, va=over)


@styled
def frontier(results: Results) -> Figure:
    """Each method's and loss's points and frontier, with the range that single seeds attain."""
    results.require_validation()
    series = list(_series(results))
    figure, axes = _frontier_axes(results, len(series))
    named, by_seed = pd.Series(results.named_rows), _by_seed(results)
    _zoom(axes, results, named)
    axes.set_title(textwrap.fill(f"{data_name(results)}, {labels(results)}", 44))
    shown = set()
    for label, color, rows in series:
        points = rows[results.scoring.columns].to_numpy()
        _front(axes, points, color, "_again" if label in shown else label)
        shown.add(label)
        axes.scatter(points[:, 0], points[:, 1], s=20, c=color, alpha=0.55, lw=0)
        if by_seed is not None:
            _band(axes, by_seed[:, rows.index], color)
    _name_points(axes, results, named)
    _legend(figure, axes)
    return figure


@styled
def frontiers(named: Mapping[str, Results | Entry]) -> Figure:
    """The frontiers of several results on the same data, in one picture."""
    entries = [
        x if isinstance(x, Entry) else Entry(name, name, x, x.table) for name, x in named.items()
    ]
    scoring = entries[0].results.scoring
    figure, axes = _frontier_axes(entries[0].results, len(entries))
    for entry, color in zip(entries, itertools.cycle(PALETTE)):
        name, results, rows = entry.model, entry.results, valid(entry.rows)
        require(results.is_validated, f"{name} has no validation units, and so no frontier")
        require(results.scoring.axes == scoring.axes, f"{name} has other axes than the first")
        points = rows.loc[rows.candidate, scoring.columns].to_numpy()
        _front(axes, points, color, name)
        axes.plot(*points[analysis.non_dominated(points)].T, "o", color=color, markersize=4)
        axes.plot(*valid(rows, Role.MSE)[scoring.columns].to_numpy().T, "x", color=color)
    axes.set_title("Frontiers; a cross marks each MSE model")
    _legend(figure, axes)
    return figure


@styled
def gains(rows: pd.DataFrame, baseline: str) -> Figure:
    """Some rows of a comparison's table, all of one metric and view: a panel for each data set."""
    names = (rows.model + (": " + rows.loss).where(rows.loss != "", "")).to_numpy()
    order = pd.Index(names).unique()
    by_data = rows.assign(place=order.get_indexer(names)).groupby("data", sort=False)
    wrapped = [textwrap.fill(name, 24) for name in order]
    height = 1.2 + 0.17 * len(order) * (1.5 + max(name.count("\n") for name in wrapped))
    width = 4.4 if len(by_data) == 1 else 3.2
    figure, each = panels(len(by_data), 3, height=height, width=width, sharey=True)
    for axes, (data, own) in zip(each, by_data, strict=True):
        _forest(axes, own)
        axes.set_title(textwrap.fill(str(data), 26))
    each[0].set_yticks(range(len(order)), wrapped)
    each[0].set_ylim(len(order) - 0.5, -0.5)
    first = rows.iloc[0]
    whose = "single models" if first.predictor == "single" else "ensembles"
    text = f"Gain in {first.split} {title(first.metric)} of {whose} over {baseline}"
    figure.supxlabel(textwrap.fill(text, int(11 * figure.get_figwidth())), fontsize=10)
    return figure


def _forest(axes: Axes, rows: pd.DataFrame) -> None:
    """A filled dot is a clear result."""
    axes.axvline(0, color=GREY, linewidth=0.8)
    colors = {"better": PALETTE[0], "worse": PALETTE[1]}
    for row in rows.itertuples():
        color = colors.get(row.verdict, GREY)
        if pd.notna(row.gain):
            face = "white" if row.verdict == "unclear" else color
            axes.plot([row.low, row.high], [row.place] * 2, color=color)
            axes.plot(row.gain, row.place, "o", color=color, markerfacecolor=face, markersize=5)
            continue
        text = "too few failures" if pd.notna(row.reason) else row.verdict
        across: Any = {"transform": axes.get_yaxis_transform(), "ha": "center", "va": "center"}
        axes.text(0.5, row.place, text, color=color, backgroundcolor="white", size=9, **across)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{round(100 * share, 6):g}%"))
    if rows.gain.isna().all():
        axes.set_xticks([])
        axes.lines[0].remove()


def _heatmap(axes: Axes, values: pd.DataFrame, heading: str, ticks: int = 5, **style: Any) -> Any:
    image = axes.imshow(values, origin="lower", aspect="auto", interpolation="none", **style)
    for axis, levels in ((axes.xaxis, values.columns), (axes.yaxis, values.index)):
        at = np.arange(0, len(levels), math.ceil((len(levels) - 1) / (ticks - 1)) or 1)
        axis.set_ticks(at, [short(float(f"{level:.3g}")) for level in levels[at]])
        axis.set_label_text(levels.name)
    axes.set_title(heading)
    return image


@styled
def grid(results: Results, metrics: Sequence[str] | None = None) -> Figure:
    """Each axis over each grid's first two constants, at the best value of any others."""
    results.require_validation()
    metrics = metrics or results.scoring.axes
    grids = grids_of(results)
    require(grids, "no constant varies between the points, so there is no grid to draw")
    best_shape = ", at the best shape" if results.static_parameters else ""
    figure, each = panels(len(grids) * len(metrics), len(metrics))
    for axes, (name, metric) in zip(each, itertools.product(grids, metrics), strict=True):
        rows = grids[name]
        constants = varying(rows, [*results.constants, "shift"])[:2] or ["shift"]
        values = rows[f"val_{metric}"].where(rows.status == "ok")
        best = values.groupby([rows[constant] for constant in constants]).min()
        heading = f"Validation {title(metric)} of {name or 'your points'}{best_shape}"
        _over_constants(axes, best, textwrap.fill(heading, 40), is_full_grid(rows, constants))
    return figure


def grids_of(results: Results) -> dict[str, pd.DataFrame]:
    """By name, each method's and loss's rows in which a constant varies; or else the shifts."""
    table, constants = results.table, [*results.constants, "shift"]
    groups = table[table.candidate].groupby(["method", "loss"], sort=False)
    grids = {" ".join(key).strip(): rows for key, rows in groups if varying(rows, constants)}
    shifts = table[table.role == Role.SHIFT]
    return grids or ({"shift mse": shifts} if len(shifts) else {})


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


@styled
def training(run: Any, curves: Sequence[str] | None = None) -> Figure:
    """The training curves of a `rul_jax.Run`'s pick and MSE model, averaged over their members."""
    headings = {"loss": "Training loss", "norm": "Gradient norm", "weight": "Task weight"}
    last = run.candidates.index[-1]
    shown = {run.scoring.primary: run.row()} if run.is_validated else {f"row {last}": last}
    shown |= {name: row for name, row in run.baselines.items() if name == "MSE"}
    if all(run.stage(row).is_solved for row in shown.values()):  # so their curves are the trunk's
        shown = {"trunk": next(iter(shown.values()))}
    curves = curves or curves_of(run)
    figure, each = panels(len(curves), len(curves), height=3)
    for axes, curve in zip(each, curves, strict=True):
        for (name, row), color in zip(shown.items(), PALETTE, strict=False):
            stage = run.stage(row)
            by_task = getattr(stage.trace, curve)[run.table.member[row]].T
            for values, task, line in zip(by_task, ("RUL", "health"), ("-", "--"), strict=False):
                axes.plot(stage.steps, values, line, color=color, label=f"{name}: {task}")
        axes.set(title=headings[curve], xlabel="Step")
        if curve != "weight":
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
    _legend(figure, each[0])
    return figure


def curves_of(results: Results) -> list[str]:
    """The training curves that are worth drawing."""
    return ["loss", "norm", "weight"] if "val_health_f1" in results.table else ["loss", "norm"]


def _over_scales(found: Ranking, values: np.ndarray) -> pd.DataFrame:
    early = pd.Index(found.early_scales, name="Early scale")
    return pd.DataFrame(values, early, pd.Index(found.late_scales, name="Late scale"))


@styled
def ranking(found: Ranking) -> Figure:
    """The likeliest models' probabilities of the lowest score. A cross marks the scales in use."""
    likeliest = np.argsort(-found.probabilities.mean((1, 2)), kind="stable")[:_MOST_PANELS]
    height = 2.2 if len(likeliest) > 2 else 3
    figure, each = panels(len(likeliest), 2, height=height, width=2.2, sharex=True, sharey=True)
    figure.set_figwidth(4.4)
    for axes, model in zip(each, likeliest, strict=True):
        values = _over_scales(found, found.probabilities[model])
        heading = textwrap.fill(found.names[model], 21)
        image = _heatmap(axes, values, heading, 3, cmap="Blues", vmin=0, vmax=1)
        axes.plot(*found.centre, "+", color=PALETTE[1], markersize=10, markeredgewidth=2)
        axes.label_outer()
    bar: Any = {
        "label": "Probability of the lowest score",
        "format": PercentFormatter(1),
        "aspect": 30,
    }
    figure.colorbar(image, ax=each, location="bottom", **bar)
    return figure


@styled
def sensitivity(found: Sensitivity) -> Figure:
    """The ``score`` pick's mean score over the scoring scales."""
    figure, (axes,) = panels(height=3.6)
    values = _over_scales(found.ranking, np.log10(found.surface))
    image = _heatmap(axes, values, "Mean score of the score pick", cmap="cividis_r")
    axes.plot(*found.ranking.centre, "+", color=PALETTE[1], markersize=10, markeredgewidth=2)
    figure.colorbar(image, format=FuncFormatter(lambda x, _: number(10**x)))
    return figure


@styled
def sobol(found: Sensitivity) -> Figure:
    """Where the spread of each metric over the grid comes from."""
    shares = found.sobol.set_index(["grid", "metric"]).dropna(axis=1, how="all").fillna(0)
    figure, (axes,) = panels(height=1.1 + 0.4 * len(shares) + 0.1 * len(shares.columns))
    bars = [textwrap.fill(f"{grid}: {title(metric)}", 18) for grid, metric in shares.index]
    for name, start in (shares.cumsum(axis=1) - shares).items():
        axes.barh(bars, shares[name], left=start, label=name)
    axes.set(xlim=(0, 1), xlabel="Share of variance")
    _legend(figure, axes)
    return figure


def sensitivity_figures(found: Sensitivity) -> dict[str, Figure]:
    """The figures of a sensitivity study, by name."""
    drawn = {"ranking": ranking(found.picks or found.ranking), "sensitivity": sensitivity(found)}
    return drawn | ({"sobol": sobol(found)} if len(found.sobol) else {})
