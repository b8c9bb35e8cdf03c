"""From files as people save them to a `Fleet`: `read_table`, `find_roles` and `from_frame`."""

from rul_jax.tables.files import Table, read_table
from rul_jax.tables.guess import find_roles
from rul_jax.tables.inspection import Inspection, inspect
from rul_jax.tables.roles import Roles
from rul_jax.tables.sheet import Sheet
from rul_jax.tables.strict import from_frame

__all__ = [
    "Inspection",
    "Roles",
    "Sheet",
    "Table",
    "find_roles",
    "from_frame",
    "inspect",
    "read_table",
]
