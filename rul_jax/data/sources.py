"""Turn whatever a user calls their data into a `Dataset`."""

import dataclasses
import re
from pathlib import Path

import pandas as pd

from rul_jax.data.cmapss import load_cmapss
from rul_jax.data.simulator import simulate
from rul_jax.errors import InputError, require
from rul_jax.fleet.records import Dataset, Fleet
from rul_jax.settings import Columns
from rul_jax.tables import Sheet, Table, inspect
from rul_jax.tables.datasets import dataset_of

type Data = Dataset | Fleet | Table | None


def load(data: Data = None, columns: Columns | None = None, test: Data = None) -> Dataset:
    """``FD001`` to ``FD004``, a table's path, a frame, a `Fleet`, or ``None`` to simulate.

    ``test`` replaces the test units, with those of a table, another subset or a `Dataset`.
    """
    columns = columns or Columns()
    test_table = as_table(test)
    table = as_table(data)
    if table is not None:
        dataset = _from_table(table, columns, test_table)
    else:
        only_tables = "column options and a table of test units apply to tables only"
        require(test_table is None and columns == Columns(), only_tables)
        dataset = _ready_made(data)
    if test is None or test_table is not None:
        return dataset
    if isinstance(test, Fleet):
        require(not test.censored.any(), "the RUL of every test unit must be known")
        test = Dataset("another fleet", test, test)
    return _tested_on(dataset, _ready_made(test))


def as_table(data: Data) -> Table | None:
    """The data, if it is a table and not a subset's name or something ready made."""
    is_subset = isinstance(data, str) and re.fullmatch(r"(?i)FD\d+", data)
    return data if isinstance(data, str | Path | pd.DataFrame | Sheet) and not is_subset else None


def _from_table(table: Table, columns: Columns, test: Table | None) -> Dataset:
    dataset = dataset_of(inspect(table, columns), test)
    flags = {name: value for name, value in vars(columns).items() if value}
    origin = dataset.origin | {"flags": flags} | _source_of(table)
    if test is not None:
        origin["test"] = _source_of(test)
    return dataclasses.replace(dataset, origin=origin)


def _source_of(table: Table) -> dict[str, str]:
    in_memory = isinstance(table, pd.DataFrame | Sheet)
    return {} if in_memory else {"source": str(Path(table).resolve())}  # type: ignore[arg-type]


def _ready_made(data: Data) -> Dataset:
    if data is None:
        return dataclasses.replace(simulate(), origin={"source": None})
    if isinstance(data, Dataset):
        return data
    if isinstance(data, Fleet):
        return Dataset("the fleet", data, time_unit="time units", in_service=True)
    if isinstance(data, str):
        return load_cmapss(data)
    raise InputError(
        f"cannot use a {type(data).__name__} as data; give a subset's name, a table or a Dataset, "
        "which rul_jax.data.from_arrays makes from arrays"
    )


def _tested_on(data: Dataset, other: Dataset) -> Dataset:
    require(other.test is not None, f"{other.name} has no test units")
    require(
        _row_layout(data) == _row_layout(other),
        f"{other.name} cannot test a model of {data.name}: their columns differ",
    )
    return dataclasses.replace(
        data,
        name=f"{data.name}, tested on {other.name}",
        test=other.test,
        test_reordered=other.test_reordered,
        notes=data.notes + other.notes,
        origin=data.origin | {"test": other.origin},
    )


def _row_layout(data: Dataset) -> tuple:
    return data.train.columns if isinstance(data.train, Fleet) else data.train.inputs.shape[1:]
