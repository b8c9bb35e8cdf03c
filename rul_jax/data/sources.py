"""Turn whatever a user calls their data into a `Dataset`."""

import dataclasses
import re
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from rul_jax.data.cmapss import load_cmapss
from rul_jax.data.files import Table
from rul_jax.data.fleet import Dataset
from rul_jax.data.simulator import simulate
from rul_jax.data.tables import load_table
from rul_jax.errors import require
from rul_jax.settings import Columns

Data: TypeAlias = Dataset | Table | None


def load(data: Data = None, columns: Columns | None = None, test: Table | None = None) -> Dataset:
    """``FD001`` to ``FD004``, a table's path, a pandas frame, or ``None`` for a simulated fleet."""
    columns = columns or Columns()
    is_subset = isinstance(data, str) and re.fullmatch(r"(?i)FD\d+", data)
    if isinstance(data, str | Path | pd.DataFrame) and not is_subset:
        dataset = load_table(data, columns, test)
        path = {} if isinstance(data, pd.DataFrame) else {"source": str(Path(data).resolve())}
        return dataclasses.replace(dataset, origin=dataset.origin | path)
    require(test is None and columns == Columns(), "column options and --test apply to tables only")
    if data is None:
        return dataclasses.replace(simulate(), origin={"source": None})
    return data if isinstance(data, Dataset) else load_cmapss(str(data))
