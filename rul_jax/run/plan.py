"""A design for each variant of a sweep, and the run that they make together."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
from threadpoolctl import threadpool_limits

from rul_jax.errors import require
from rul_jax.fleet import Dataset
from rul_jax.methods import with_baselines
from rul_jax.run.assembly import assemble
from rul_jax.run.design import Design, design_sweep
from rul_jax.run.resolve import with_names
from rul_jax.run.run import Run
from rul_jax.run.shapes import labels_of, static_in, variants_of
from rul_jax.run.variant import Variant
from rul_jax.settings import STATIC_PARAMETERS, Settings
from rul_jax.sweep import WarmStart
from rul_jax.sweep.points import losses_in, without
from rul_jax.training import initialise


class Earlier(NamedTuple):
    """What a finished run has learned for one design."""

    variant: Variant
    members: Mapping[str, WarmStart]
    """By the name of their task."""


class Plan(NamedTuple):
    """All that a sweep is to train. There is one design, unless the grid names shapes."""

    settings: Settings
    """With the whole grid."""
    designs: list[Design]

    def train(self, data: Dataset, earlier: Sequence[Earlier | None] = (), **options: Any) -> Run:
        """Train every design, beside its baselines. ``options`` are further keywords of `Sweep`.

        ``earlier`` holds, for each design, whatever need not be learned again.
        """
        trained = []
        for number, (design, known) in enumerate(itertools.zip_longest(self.designs, earlier)):
            scalers, members = (known.variant.scalers, known.members) if known else (None, {})
            sweep = design.sweep(data, scalers, warm_start=members, variant=number, **options)
            # NumPy's products here are small, and on a busy machine its threads wait for seconds.
            with threadpool_limits(1, "blas"):
                outcome = with_baselines(design.methods, sweep, design.points, design.shift)
            if known:
                variant = dataclasses.replace(known.variant, design=design, stages=outcome.stages)
            else:
                variant = Variant.of(design, sweep.problem, outcome.stages)
            trained.append((variant, outcome))
        return assemble(self.settings, sweep.problem, trained)


def plan_sweep(settings: Settings, data: Dataset) -> Plan:
    """`design_sweep` for each combination of the grid's static parameters, if it names any."""
    settings = with_names(settings)
    grid, static = settings.grid, static_in(settings.grid)
    settings = dataclasses.replace(settings, loss=settings.loss or losses_in(grid) or None)
    by_shape: dict[str, Design] = {}
    for design in _designs(variants_of(settings), data):
        first = by_shape.setdefault(str(labels_of(design.settings)), design)
        is_same = design.points.equals(first.points)
        require(is_same, "two listed points spell one shape differently; spell it alike")
        _try_window(design)
    designs = list(by_shape.values())
    wants_windows = settings.window or "window" in static
    has_windows = any(design.recipe.window for design in designs)
    require(has_windows or not wants_windows, "these features use no window; leave it out")
    resolved = designs[0].settings
    if static:  # what each variant resolves for itself stays as it was given
        as_given = {name: getattr(settings, name) for name in STATIC_PARAMETERS}
        protocol = dataclasses.replace(settings.protocol, validation=resolved.protocol.validation)
        resolved = dataclasses.replace(resolved, grid=grid, protocol=protocol, **as_given)
    return Plan(resolved, designs)


def _designs(variants: list[Settings], data: Dataset) -> list[Design]:
    """A constant that only some variants have is left out of the others' grids."""
    designs = [design_sweep(variant, data) for variant in variants]
    known = [{*x.recipe.columns.values(), *map(".".join, x.recipe.columns)} for x in designs]

    def narrowed(design: Design, constants: set[str]) -> Design:
        grid = without(design.settings.grid, set().union(*known) - constants)
        # An emptied grid would mean the default one, where the other variants have a single point.
        grid = [{}] if design.settings.grid and not grid else grid
        return dataclasses.replace(design, settings=dataclasses.replace(design.settings, grid=grid))

    return [*map(narrowed, designs, known)]


def _try_window(design: Design) -> None:
    """Let a shipped model refuse its window now, and not after other variants have been trained."""
    if design.recipe.window and design.settings.hidden:
        inputs = jax.ShapeDtypeStruct((2, design.recipe.window, 1), "float32")
        jax.eval_shape(functools.partial(initialise, design.recipe), jax.random.key(0), inputs)
