"""What the page's script needs in order to show any point of the frontier."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rul_jax.report.tables import number, title
from rul_jax.results.results import Results
from rul_jax.results.table import Role, compared, valid
from rul_jax.study.diagnostics import worst_units

_UNITS_SHOWN = 4
_BINS = 41


def points(results: Results, frontier: Figure) -> dict[str, Any]:
    """For each row, its place in the drawn ``frontier``, its errors and a few trajectories."""
    table, split, span = results.table, results.validation, results.scoring.span
    units = worst_units(results, results.best_trained, _UNITS_SHOWN).index
    every = max(len(valid(table)) // 1500, 1)  # a very large grid's trajectories are thinned
    shown = split.cases.trajectories()[units, ::every]
    reach, shape = 0.4 * span, results.truth.validation.shape
    drawn = results.truth.evenly(np.arange(len(split.cases.rul)).reshape(shape))
    rows = table.loc[compared(table).index.union([*{*results.named_rows.values()}])]
    rows = rows.sort_values("role", key=lambda role: role == Role.SHIFT, kind="stable")
    places = _places(frontier, rows[results.scoring.columns].to_numpy(float))

    def describe(row: int, metrics: dict[str, float], place: list[float] | None) -> dict[str, Any]:
        errors = split.errors(row)[..., drawn]
        bins = ((errors / reach + 1) / 2 * _BINS).clip(0, _BINS - 1).astype(int)
        paths = split.predictions[row][:, 0, shown].mean(0) / span
        axes = [f"{title(axis)} {number(metrics[f'val_{axis}'])}" for axis in results.scoring.axes]
        return {
            "row": row,
            "name": results.describe(row),
            "metrics": f"{', '.join(axes)}, {metrics['val_late']:.0%} late",
            "place": place,
            "counts": np.bincount(bins.ravel(), minlength=_BINS).tolist(),
            "permille": np.rint(1000 * paths).astype(int).tolist(),
        }

    records = zip(rows.to_dict("index").items(), places, strict=True)
    return {
        "rows": [describe(row, metrics, place) for (row, metrics), place in records],
        "first": results.best_trained,
        "cap": span,
        "reach": reach,
        "time": results.data.time_unit,
        "units": [results.units.validation[unit] for unit in units],
        "rul": split.cases.rul[shown].astype(float).round(4).tolist(),
    }


def _places(figure: Figure, values: np.ndarray) -> list[list[float] | None]:
    """Shares of the picture's width and height, from its top left; ``None`` outside the axes."""
    axes = figure.axes[0]
    pixels = axes.transData.transform(values)
    shares = figure.transFigure.inverted().transform(pixels)
    return [
        [round(x, 4), round(1 - y, 4)] if axes.bbox.contains(*at) else None
        for (x, y), at in zip(shares.tolist(), pixels, strict=True)
    ]
