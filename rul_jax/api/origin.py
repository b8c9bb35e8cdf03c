"""Read a run's data again."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rul_jax.data import Dataset, Inspection, Roles, load, read_table
from rul_jax.data.sources import Data, as_table
from rul_jax.errors import require
from rul_jax.results.splits import Source
from rul_jax.tables.datasets import dataset_of


def original_data(source: Source, data: Data = None, test: Data = None) -> Dataset:
    """The training and test units, read as they were: from where they were, unless given."""
    origin = source.origin
    if test is None and "test" in origin and not isinstance(data, Dataset):
        test = _where(origin["test"], "test")
        test = load() if test is None else test
    dataset = training_data(source, data, test)
    return dataclasses.replace(dataset, name=source.name)


def training_data(source: Source, data: Data = None, test: Data = None) -> Dataset:
    """The same, but with no other test units than the data comes with or are given."""
    origin = source.origin
    data = _where(origin, "data") if data is None else data
    table = as_table(data)
    if table is None or "roles" not in origin:
        return load(data, test=test)
    roles = Roles(**origin["roles"])
    found = dataset_of(Inspection.of(read_table(table, (*roles.unit,)), roles), as_table(test))
    return dataclasses.replace(found, origin=dict(origin))


def _where(origin: Mapping[str, Any], name: str) -> str | None:
    require("source" in origin, f"the run's {name} units were in memory; pass them as {name}")
    return origin["source"]
