"""Each command: one library call, and its result as text."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from rul_jax import config
from rul_jax.api import comparison, outside, questions, sweeps
from rul_jax.errors import InputError, require, short
from rul_jax.files import write_csv
from rul_jax.maintenance import forecast, policy
from rul_jax.maintenance.decisions import Costs
from rul_jax.report.summary import answer
from rul_jax.report.tables import number, to_text
from rul_jax.run.custom import CUSTOM_OPTIONS
from rul_jax.run.folder import load_run
from rul_jax.run.run import Run
from rul_jax.settings import Columns
from rul_jax.study.scores import Scores
from rul_jax.sweep import hosts, join_cluster
from rul_jax.tables.sheet import listed

_HEADINGS = {
    "elasticities": "Percent change in the validation score per percent added to a scale",
    "winners": "The best point, over scales from a third to three times the run's",
    "sobol": "Shares of variance over the grid (Sobol indices)",
    "derivatives": "Derivatives of the pick's validation metrics by its constants",
}


_NO_DERIVATIVES = (
    "No derivatives through training are given, since they would be wrong where a gradient jumps, "
    "as that of nasa does. The default method, branch, has derivatives for every loss."
)


def sweep(**flags: Any) -> None:
    """``rul-jax sweep``."""
    join_cluster()  # before a user's module can start JAX
    options = config.sweep_options(flags)
    require("out" in options, "give --out DIR, the folder for the run")
    report_path = Path(options["out"]) / "report.html"
    if options.pop("extend", False):
        run = sweeps.extend(options.pop("out"), progress=True, **options)
    else:
        run = sweeps.run_sweep(progress=True, **options)
    if hosts.is_first():
        print(f"\n{answer(run)}\n\nReport: {report_path}")


def _open(folder: str, flags: dict[str, Any]) -> Run:
    """Open a run with any custom code, which is taken out of ``flags``."""
    code = {name: flags.pop(name) for name in CUSTOM_OPTIONS if name in flags}
    return load_run(folder, **config.with_imports(code))


def score(as_json: bool = False, **options: Any) -> None:
    """``rul-jax score``."""
    scores = outside.score(**options)
    print(json.dumps(_scores_as_data(scores), indent=1) if as_json else _scores_as_text(scores))


def _scores_as_data(scores: Scores) -> dict[str, Any]:
    """Every model's metrics. The first one's stand at the top level too."""
    estimates, models = {}, {}
    for name, rows in scores.metrics.groupby("model", sort=False):
        shifts = scores.shifts[scores.shifts.model == name].drop(columns="model")
        estimates[name] = dict(zip(rows.metric, rows.estimate, strict=True))
        models[name] = estimates[name] | {
            "clipped": dict(zip(rows.metric, rows.clipped, strict=True)),
            "intervals": {row.metric: [row.low, row.high] for row in rows.itertuples()},
            "shift_frontier": shifts.to_dict("records"),
        }
    first = next(iter(models))
    ranking = scores.ranking.shares.to_dict("records")
    rest: dict[str, Any] = {"notes": scores.notes, "models": models, "ranking": ranking}
    rest["sentence"] = scores.ranking.sentence
    return {"model": first, **estimates[first], **rest}


def _scores_as_text(scores: Scores) -> str:
    cells = [
        (f"{number(row.estimate)}; clipped " if row.estimate != row.clipped else "")
        + f"{number(row.clipped)} ({number(row.low)} to {number(row.high)})"
        for row in scores.metrics.itertuples()
    ]
    table = scores.metrics.assign(cell=cells).pivot_table(
        "cell", "metric", "model", "first", sort=False
    )
    ends_and_middle = scores.shifts[scores.shifts.groupby("model").cumcount() % 10 == 0]
    paragraphs = [
        "\n".join(scores.notes),
        to_text(table.reset_index(allow_duplicates=True)),
        "Shift frontier, from least RMSE to least summed score, chosen on these same labels\n"
        + to_text(ends_and_middle),
    ]
    if scores.metrics.model.nunique() > 1:
        heading = "Lowest score, over scales from a third to three times those above"
        paragraphs += [f"{heading}\n{to_text(scores.ranking.shares)}", scores.ranking.sentence]
    return "\n\n".join(paragraphs)


def sensitivity(folder: str, **options: Any) -> None:
    """``rul-jax sensitivity``."""
    from rul_jax.report import figures, page

    run, skipped = _open(folder, options), ""
    try:
        found = questions.sensitivity(run, derivatives=True, **options)
    except InputError as error:
        if options:
            raise
        found = questions.sensitivity(run)
        skipped = f"No derivatives (see --pick and --data): {error}.\n"
    if found.derivatives is not None and found.derivatives.empty:
        skipped = f"{_NO_DERIVATIVES}\n"
    tables = page.sensitivity_tables(found)
    page.save_figures(Path(folder), figures.sensitivity_figures(found))
    page.save_tables(Path(folder), tables)
    print(found.sentence, end="\n\n")
    for name, table in tables.items():
        print(_HEADINGS[name], to_text(table), "", sep="\n")
    print(f"{skipped}Figures and tables: {Path(folder) / 'figures'}, {Path(folder) / 'tables'}")


def predict(folder: str, table: str, out: str, **options: Any) -> None:
    """``rul-jax predict``."""
    require(Path(out).suffix not in (".xlsx", ".parquet"), "predictions are CSV; name --out *.csv")
    _require_replaceable(Path(out), b"unit,prediction,lower_bound,")
    run = _open(folder, options)
    decision = _decision(run, options)
    columns = {name: options.pop(name) for name in vars(Columns()) if name in options}
    fleet = forecast.predict(run, table, decision=decision, columns=Columns(**columns), **options)
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    write_csv(fleet, Path(out))

    if decision:
        _print_policy(decision, fleet)
    row = (
        decision.row
        if decision
        else run.row(options["pick"])
        if "pick" in options
        else run.recommended
    )
    print(
        f"Ranked by {run.describe(row)}, in {run.data.time_unit}. "
        f"A prediction of {short(forecast.ceiling(run, row))} means at least that. Most urgent:\n"
    )
    print(to_text(fleet.head(10).drop(columns="out_of_range")), end="\n\n")
    level = options.get("level", 0.9)
    if unusual := fleet.out_of_range.sum():
        print(f"Units unlike any in training, so unreliable and with no bound: {unusual}.")
    if not forecast.can_bound(run, level):
        print(
            f"Every lower bound is 0: {run.failures} held-out failures are too few for {level:g}."
        )
    print(f"All units in service ({len(fleet):,}): {out}")


def _decision(run: Run, flags: dict[str, Any]) -> policy.Decision | None:
    """The policy for the costs, which are taken out of ``flags``."""
    names = ("failure_cost", "replacement_cost", "lead_time")
    failure, replacement, lead_time = (flags.pop(name, None) for name in names)
    if failure is None and replacement is None and lead_time is None:
        return None
    require(None not in (failure, replacement), "give both --failure-cost and --replacement-cost")
    require("pick" not in flags, "the costs choose the frontier point, so leave out --pick")
    return policy.decide(run, Costs(failure, replacement, lead_time or 0))


def _print_policy(decision: policy.Decision, fleet: pd.DataFrame) -> None:
    if "replace" not in fleet:
        print(decision.advice, end="\n\n")
        return
    due = fleet.unit[fleet["replace"]].tolist()
    these = "this unit" if len(due) == 1 else f"these {len(due):,} units"
    print(
        f"Order replacements for {these} now: {listed(due, 20)}." if due else "Order nothing now."
    )
    print(decision.advice, to_text(decision.comparison), sep="\n\n", end="\n\n")


def report(folders: list[str], suffix: str = "svg", out: str | None = None) -> None:
    """``rul-jax report``."""
    if len(folders) > 1:
        compare(folders, suffix, out)
        return
    require(out is None, "--out is for comparing runs; one run's page goes in its own folder")
    run = load_run(folders[0])
    print(questions.summarise(run))
    print(f"\nReport: {questions.write_report(run, folders[0], suffix)}")


def compare(runs: list[str], suffix: str = "svg", out: str | None = None, **options: Any) -> None:
    """``rul-jax compare``."""
    from rul_jax.report.page import GENERATOR

    path = Path(out or "comparison.html")
    path = path if path.suffix == ".html" else path / "comparison.html"
    _require_replaceable(path, GENERATOR.encode())
    files = path.with_name(f"{path.stem}-files")
    require(path.exists() or not files.exists(), f"{files} exists; choose another --out")
    found = comparison.compare(_by_name(runs), **options)
    print(found.summary())
    print(
        f"\nReport: {comparison.write_comparison(found, path, suffix)}\nFigures and tables: {files}"
    )


def _by_name(arguments: list[str]) -> dict[str, list[str]]:
    """``NAME=PATH`` names a model, and a name may come once for each data set."""
    named: dict[str, list[str]] = {}
    for argument in dict.fromkeys(arguments):
        is_path = "=" not in argument or Path(argument).exists()
        name, path = (argument, argument) if is_path else argument.split("=", 1)
        named.setdefault(name, []).append(path)
    return named


def _require_replaceable(path: Path, start: bytes) -> None:
    """Replace an earlier output of the same command, and nothing else."""
    if path.exists():
        with path.open("rb") as file:
            found = file.read(2 * len(start)).replace(b"\r", b"")
        require(
            found.startswith(start), f"{path} exists and is something else; choose another --out"
        )
