"""Step two: a name proposes a role, and the contents must confirm it.

Where two readings remain, the table is refused with the evidence and the flag that settles it.
"""

import dataclasses

from rul_jax.settings import Columns
from rul_jax.tables.files import Table, read_table
from rul_jax.tables.files.parts import is_row_number
from rul_jax.tables.guess.ages import tells_age
from rul_jax.tables.guess.endings import find_endings
from rul_jax.tables.guess.evidence import require_nothing_unread
from rul_jax.tables.guess.marks import glance_at
from rul_jax.tables.guess.order import find_order
from rul_jax.tables.guess.sensors import find_sensors
from rul_jax.tables.roles import IGNORED, Roles
from rul_jax.tables.sheet import Sheet
from rul_jax.tables.strict import read_lives
from rul_jax.tables.timeline import timeline_of


def find_roles(table: Table, columns: Columns | None = None) -> Roles:
    """What a table's columns mean. ``columns`` holds whatever you have to say about them."""
    columns = columns or Columns()
    sheet = open_table(table, columns)
    ignored = dict.fromkeys(map(sheet.named, columns.ignore), IGNORED)
    sheet = sheet.without(ignored)
    roles = with_choices(sheet, find_order(sheet, columns), columns)
    line, roles = find_endings(sheet, timeline_of(sheet, roles), roles, columns)
    reading = read_lives(sheet, line, roles)
    require_nothing_unread(sheet, reading, roles, columns)
    if columns.clock:
        roles = dataclasses.replace(roles, is_age=columns.clock == "age")
    elif not roles.dated:
        is_age = tells_age(reading, glance_at(sheet, line, roles), roles)
        roles = dataclasses.replace(roles, is_age=is_age)
    roles = find_sensors(sheet, reading, roles)
    return dataclasses.replace(roles, left_out=ignored | dict(roles.left_out))


def with_choices(sheet: Sheet, roles: Roles, columns: Columns) -> Roles:
    """The roles with the columns that are to be kept, and the error codes that were given."""
    missing = dict.fromkeys(sheet.columns, columns.missing) if columns.missing else {}
    return dataclasses.replace(roles, kept=[*map(sheet.named, columns.keep)], missing=missing)


def open_table(table: Table, columns: Columns) -> Sheet:
    """`read_table`, with the columns that are named as units or times kept as they are spelt."""
    units = [name for given in columns.unit for name in given.split(",")]
    times = [name for name in columns.time if columns.date_format or is_row_number(name)]
    return read_table(table, (*units, *times))
