"""Step two: a name proposes a role, and the contents must confirm it.

Where two readings remain, the table is refused with the evidence and the flag that settles it.
"""

import dataclasses

from rul_jax.data.tables.files import Table, read_table
from rul_jax.data.tables.guess.endings import find_endings
from rul_jax.data.tables.guess.evidence import require_nothing_unread
from rul_jax.data.tables.guess.order import find_order
from rul_jax.data.tables.guess.sensors import find_sensors
from rul_jax.data.tables.roles import Roles
from rul_jax.data.tables.sheet import Sheet
from rul_jax.data.tables.strict import read_lives
from rul_jax.data.tables.timeline import timeline_of
from rul_jax.settings import Columns


def find_roles(table: Table, columns: Columns | None = None) -> Roles:
    """What a table's columns mean. ``columns`` holds whatever you have to say about them."""
    columns = columns or Columns()
    whole = open_table(table, columns)
    sheet = without_ignored(whole, columns)
    roles = find_order(sheet, columns)
    line = timeline_of(sheet, roles)
    line, roles = find_endings(sheet, line, roles, columns)
    reading = read_lives(sheet, line, roles)
    require_nothing_unread(sheet, reading, roles, columns)
    roles = find_sensors(sheet, reading, roles, columns)
    asked = dict.fromkeys(map(whole.named, columns.ignore), "as asked")
    return dataclasses.replace(roles, left_out=asked | dict(roles.left_out))


def open_table(table: Table, columns: Columns) -> Sheet:
    """`read_table`, with the columns that are named as units kept as text."""
    return read_table(table, tuple(name for given in columns.unit for name in given.split(",")))


def without_ignored(sheet: Sheet, columns: Columns) -> Sheet:
    """The sheet less the columns that are to play no part."""
    ignored = list(map(sheet.named, columns.ignore))
    return dataclasses.replace(sheet, frame=sheet.frame.drop(columns=ignored)) if ignored else sheet
