"""Questions about one set of results, which may be given as the path of a run's folder."""

from pathlib import Path

from rul_jax.api.origin import training_data
from rul_jax.data.sources import Data
from rul_jax.errors import require
from rul_jax.report import summary
from rul_jax.results.results import Results
from rul_jax.run.derivatives import training_derivatives
from rul_jax.run.folder import holds_run, open_results, open_run
from rul_jax.run.implicit import has_derivatives, implicit_derivatives, is_solved
from rul_jax.run.report import write_run_page
from rul_jax.run.run import Run
from rul_jax.study.power import Power, size_for
from rul_jax.study.sensitivity import Sensitivity, study_scoring


def summarise(run: Results | str | Path) -> str:
    """How the data was read, the picks beside the baselines, and the answer."""
    return summary.summarise(open_results(run))


def write_report(run: Results | str | Path, folder: str | Path, suffix: str = "svg") -> Path:
    """Write ``report.html``, with its figures as ``svg``, ``pdf`` or ``png``, and its tables."""
    from rul_jax.report.page import write_page  # Matplotlib is slow to import

    results, folder = open_results(run), Path(folder)
    if isinstance(results, Run):
        return write_run_page(results, folder, suffix)
    require(not holds_run(folder), f"{folder} holds a run and its report; choose another folder")
    return write_page(results, folder, suffix)


def sensitivity(
    run: Results | str | Path,
    *,
    derivatives: bool = False,
    data: Data = None,
    pick: str | int | None = None,
) -> Sensitivity:
    """How metrics and rankings move with the constants.

    A ``pick`` that ``branch`` has solved gets derivatives at once. With ``derivatives``, any other
    is trained again to differentiate through its training. That reads the run's data from where it
    was, unless ``data`` is given.
    """
    run = open_run(run) if derivatives else open_results(run)
    found = study_scoring(run)
    if not isinstance(run, Run):
        return found
    row = run.row(pick)
    if has_derivatives(run, row) or (derivatives and is_solved(run, row)):
        return found._replace(derivatives=implicit_derivatives(run, row))
    if derivatives:
        return found._replace(
            derivatives=training_derivatives(run, training_data(run.data, data), row)
        )
    return found


def power(
    run: Results | str | Path,
    gain: float = 0.03,
    *,
    chance: float = 0.8,
    against: str = "shift",
    metric: str = "score",
) -> Power:
    """The units and seeds that would detect a true ``gain`` in `versus` with that ``chance``.

    The gain is a share of the baseline's metric, so 0.03 is 3%. To detect it is to get a 95%
    interval that lies above 0. The validation units stand for those to come.
    """
    return size_for(open_results(run), gain, chance, against, metric)
