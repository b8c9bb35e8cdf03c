"""Step one: files, as people save them, become one `Sheet`. Nothing here knows about fleets."""

from rul_jax.data.tables.files.stack import Table, read_table
from rul_jax.data.tables.files.write import write_csv

__all__ = ["Table", "read_table", "write_csv"]
