"""Step one: files, as people save them, become one `Sheet`. Nothing here knows about fleets."""

from rul_jax.tables.files.stack import Table, read_table

__all__ = ["Table", "read_table"]
