"""A table that has been read, as the data of a sweep."""

import dataclasses

import numpy as np

from rul_jax.errors import require
from rul_jax.fleet.records import Dataset, Fleet
from rul_jax.tables.files import Table
from rul_jax.tables.inspection import Inspection
from rul_jax.tables.later import read_test
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import letters, plain
from rul_jax.tables.threshold import Threshold


def dataset_of(found: Inspection, test: Table | None = None) -> Dataset:
    """Training records and, if given, test records whose RUL column says what was left."""
    train = found.fleet
    failures = int((~train.censored & (train.life > 0)).sum())
    require(failures >= 2, f"{found.name} has {failures} failed units; a sweep needs at least 2")
    usual_length = np.median(train.lengths[~train.censored]) + bool(found.roles.stop)
    require(usual_length > 2, f"{found.name}: most lives have a row or two; see 'rul-jax inspect'")

    cap = _cap_of_labels(train)
    tested, reordered = (None, False) if test is None else read_test(test, found.roles)
    if tested is not None and (test_cap := _cap_of_labels(tested)):
        cap = min(cap or train.default_cap(), test_cap)
    return Dataset(
        name=found.name,
        train=train,
        test=tested,
        cap=cap,
        time_unit=found.time_unit,
        notes=found.notes,
        in_service=True,
        threshold=_threshold_of(found.roles),
        test_reordered=reordered,
        origin={"roles": dataclasses.asdict(found.roles), "renewed": train.machines is not None},
    )


def _threshold_of(roles: Roles) -> tuple[str, float, bool] | None:
    """`Dataset.threshold`."""
    if not roles.fails_when or len(roles.summarise) > 1:
        return None
    rule = Threshold.parse(roles.fails_when)
    columns = [
        name for name in roles.sensors if letters(rule.column) in (letters(name), plain(name))
    ]
    return (columns[0], rule.limit, bool(rule.compare(np.inf, 0))) if columns else None


def _cap_of_labels(fleet: Fleet) -> float | None:
    """The highest label, where the user's labels start level."""
    if fleet.labels is None:
        return None
    failed = fleet.first[~fleet.censored & (fleet.lengths > 1)]
    starts_level = fleet.labels[failed] == fleet.labels[failed + 1]
    is_cut = fleet.labels[failed] < 0.95 * fleet.per_row(fleet.life)[failed]
    return float(fleet.labels[failed].max()) if (starts_level & is_cut).any() else None
