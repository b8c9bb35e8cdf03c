"""Files as people save them, and what their columns mean."""

from rul_jax.data.tables.files import Table
from rul_jax.data.tables.reader import load_table, read_fleet

__all__ = ["Table", "load_table", "read_fleet"]
