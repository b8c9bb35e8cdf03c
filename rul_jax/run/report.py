"""What a report says of a run beyond its results: the plan, the training, and how to repeat it."""

import math
from pathlib import Path

from rul_jax.errors import name_of, short
from rul_jax.fleet import Dataset
from rul_jax.run.plan import Plan
from rul_jax.run.repeat import CONFIG, repeat
from rul_jax.run.run import Run


def reading(data: Dataset, plan: Plan) -> str:
    """What was read, and what was chosen from it."""
    design = plan.designs[0]
    test = f", and {len(data.test.units):,} test units" if data.test else ""
    cap, early, late = map(short, (design.scoring.cap, *design.scoring.scales.values()))
    capped = (
        f"capped at {cap} {data.time_unit}" if math.isfinite(design.scoring.cap) else "as given"
    )
    inputs = f"{name_of(design.settings.features)} features" if design.features else "your arrays"
    if design.recipe.window:
        inputs += f", {design.recipe.window} rows at a time"
    models = f"The model reads {inputs}."
    if len(plan.designs) > 1:
        models = f"There are {len(plan.designs)} shapes of network."
    lines = [
        f"{data.name}: {len(data.train.units):,} units in {data.train.size:,} rows{test}.",
        *data.notes,
        f"Labels are {capped}, and the score's scales are {early} early and {late} late. {models}",
    ]
    return "\n".join(lines)


def write_run_page(run: Run, folder: Path, suffix: str = "svg") -> Path:
    """Write the report, and the config file that repeats the run."""
    from rul_jax.report import figures, page  # Matplotlib is slow to import

    again = repeat(run, str((folder / CONFIG).resolve()))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CONFIG).write_text(again.config, "utf-8")
    drawn = {f"training-{x}": figures.training(run, [x]) for x in figures.curves_of(run)}
    training = page.Training(_training(run), drawn, again, run.platform)
    return page.write_page(run, folder, suffix, training)


def _training(run: Run) -> str:
    flagged = int((run.results.status != "ok").sum())
    outcome = f"{flagged} of its points were flagged" if flagged else "none diverged or stalled"
    text = f"The sweep trained {run.effort.members:,} models, and {outcome}."
    variant = run.variant_of(run.row() if run.picks else run.candidates.index[-1])
    if "branch" not in variant.stages:
        return text
    if variant.stages["branch"].is_solved:
        return f"{text} The curves are those of the trunks, on whose outputs each point is solved."
    return (
        f"{text} Each shares a trunk's curve, and turns to its own loss at step "
        f"{variant.design.recipe.steps:,}. That loss has another size, so the curves jump there."
    )
