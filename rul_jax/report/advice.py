"""What to train with, as words and as code that gives the advised row's own metrics."""

import math

from rul_jax.errors import short
from rul_jax.report.tables import title
from rul_jax.results.affine import Correction, bounds_of
from rul_jax.results.results import Results
from rul_jax.results.table import CORRECTED, Role, spelt, variant_of, varying


def advice(results: Results) -> tuple[str, str]:
    """What to do, in words that lead up to a `loss_call` or to a point's name; and that."""
    row, opening = results.best_trained, _aim(results)
    point = results.table.loc[row]
    then, code = _correction(results, row)
    if not results.how_made(row):
        name = "the MSE model" if point.role in (Role.MSE, *CORRECTED) else results.describe(row)
        return f"{opening}, use this point{then}:", name + code
    shared = [f"{k}={point[k]:.6g}" for k in varying(results.table, _shared(results, row))]
    settings = [*spelt(point, results.static_parameters).split(), *shared]
    given = f" with {', '.join(settings)}" if settings else ""
    how = f"train{given} on this loss{then}"
    if point.method == "distribution":
        how = f"decode the distribution that is learned{given} for this loss"
    return f"{opening}, {how}:", loss_call(results, row) + code


def _aim(results: Results) -> str:
    primary, table = results.scoring.primary, results.table
    is_lowest = table.val_score[results.best_trained] <= table.val_score[results.row()]
    if primary != "score" or is_lowest:
        return f"For the lowest {title(primary)}"
    other = next(axis for axis in results.scoring.axes if axis != primary)
    return f"For the lowest {title(other)} at a score that is not clearly worse than the best"


def _correction(results: Results, row: int) -> tuple[str, str]:
    """The order matters: a prediction that is clipped first would be moved off the cap."""
    point = results.table.loc[row]
    slope, offset = correction = Correction.of(point)
    if correction == Correction():
        return "", ""
    amount = f"{short(abs(offset))} {results.data.time_unit}"
    words = f"add {amount} to" if offset > 0 else f"subtract {amount} from"
    code = f"predictions {'+' if offset > 0 else '-'} {abs(offset):.7g}"
    if slope != 1:
        words, code = "correct", f"{slope:.7g} * {code}"
    low, high = bounds_of(point, results.scoring)
    if low == -math.inf:
        return f", and then {words} each prediction", f"\n{code}"
    clipped = f"jnp.clip({code}, 0, {f'{high:.7g}' if math.isfinite(high) else None})"
    return f", and then {words} each raw prediction before it is clipped", f"\n{clipped}"


def _shared(results: Results, row: int) -> list[str]:
    """The constants that hold for every loss, which are those that the row's MSE model has."""
    alike = variant_of(results.table, row)
    return [name for name in results.constants if alike[name][alike.role == Role.MSE].notna().any()]


def loss_call(results: Results, row: int) -> str:
    """The row's loss as a call, with every one of its constants."""
    point = results.table.loc[row]
    constants = point[results.constants].drop(_shared(results, row)).dropna()
    arguments = [f"{name.removeprefix('loss.')}={value:.6g}" for name, value in constants.items()]
    is_shipped = point.loss in ("mse", *results.how_made(row)["loss"])
    name = f"rj.losses.{point.loss}" if is_shipped else point.loss
    return f"{name}({', '.join(['predictions', 'targets', *arguments])})"
