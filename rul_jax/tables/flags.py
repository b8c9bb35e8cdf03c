"""What the cells of a column of flags or words say about a unit."""

import enum
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from rul_jax.errors import require
from rul_jax.tables.sheet import Sheet, Text, listed

YES, NO = r"1|1\.0|true|t|yes|y|x", r"|0|0\.0|false|f|no|n|none|-|n/a|na|nan|null"
FAILURE = (
    r"(machine |unit |has )?(fail|fails|failed|failure|broke|broken|broken down|breakdown|dead|died"
    r"|faulty|defective|worn out|end of life|eol)"
)
SURVIVAL = (
    r"(still |right )?(running|censored|suspended|suspension|in service|in use|in operation|alive"
    r"|survived|working|operational|operating|active|not failed|no failure)"
)
_HEALTH = r"ok|okay|good|healthy|normal|run|up|on|online|idle|standby|warning|degraded|degrading"
RENEWAL = (
    r"retired|removed|replaced( early)?|replacement|preventive( replacement)?|repaired|renewed"
    r"|overhaul(ed)?"
)
_DOWNTIME = r"maintenance|recovering|repair|in repair|under repair|down|off|offline|stopped"


class State(enum.IntEnum):
    """In rising order of weight, for when one step has several rows."""

    UNCLEAR = -1
    RUNNING = 0
    IDLE = 1
    """Out of service, which after a failure means still failed."""
    RENEWED = 2
    FAILED = 3


def as_words(cells: pd.Index) -> pd.Index:
    """Cells in lower case, with spaces between their words."""
    return cells.str.lower().str.replace(r"(\w)[-_ ]+(\w)", r"\1 \2", regex=True)


class Flag(NamedTuple):
    """``COLUMN``, ``COLUMN,COLUMN`` or ``COLUMN=VALUE,...``, where a ``*`` is any value."""

    columns: list[str]
    values: list[str]

    @classmethod
    def parse(cls, sheet: Sheet, flag: str) -> "Flag":
        """A column's own name may have commas and equals signs in it."""
        if flag in sheet.frame:
            return cls([flag], [])
        name, equals, values = flag.rpartition("=")
        if equals:
            return cls([sheet.named(name.strip())], [value.strip() for value in values.split(",")])
        return cls([*map(sheet.named, [flag] if sheet.find(flag) else flag.split(","))], [])

    def require_met(self, sheet: Sheet) -> None:
        """Refuse a value that no cell holds, which is likely a slip."""
        words = as_words(sheet.text(self.columns[0]).cells)
        unmet = [v for v in self.values if v != "*" and as_words(pd.Index([v]))[0] not in words]
        require(not unmet, f"{sheet.name}: no cell of {self.columns[0]!r} holds {listed(unmet)}")


def states_of(
    sheet: Sheet, flag: str, true_means: State, false_means: State = State.RUNNING
) -> Int[np.ndarray, " rows"]:
    """Each row's `State` by a `Flag`. Some may be unclear."""
    columns, values = Flag.parse(sheet, flag)
    each = [_states(sheet.text(column), values, true_means, false_means) for column in columns]
    return np.where(np.min(each, axis=0) == State.UNCLEAR, np.int8(State.UNCLEAR), np.max(each, 0))


def _states(text: Text, values: list[str], true_means: State, false_means: State) -> np.ndarray:
    words = as_words(text.cells)

    def are(pattern: str) -> np.ndarray:
        return np.asarray(words.str.fullmatch(f"(?:{pattern})"), bool)

    if values:
        is_true = ~are(NO) if "*" in values else words.isin(as_words(pd.Index(values)))
        return np.where(is_true, true_means, false_means).astype(np.int8)[text.codes]
    meanings = {
        YES: true_means,
        NO: false_means,
        FAILURE: State.FAILED,
        f"{SURVIVAL}|{_HEALTH}": State.RUNNING,
        RENEWAL: State.RENEWED,
        _DOWNTIME: State.IDLE,
    }
    states = np.select([*map(are, meanings)], [*meanings.values()], State.UNCLEAR)
    return states.astype(np.int8)[text.codes]


def clear_states(
    sheet: Sheet, flag: str, true_means: State, false_means: State = State.RUNNING
) -> Int[np.ndarray, " rows"]:
    """`states_of`, where every cell must be understood."""
    states = states_of(sheet, flag, true_means, false_means)
    for column in Flag.parse(sheet, flag).columns if (states == State.UNCLEAR).any() else ():
        is_unclear = states_of(sheet, column, true_means) == State.UNCLEAR
        problem = f"does not say if the unit failed; {ways_to_read(sheet, column)}"
        sheet.refuse_cell(is_unclear, column, problem)
    return states


def ways_to_read(sheet: Sheet, column: str) -> str:
    """What to do about a column that may tell failures."""
    cells, name = sheet.text(column).cells, quoted(column)
    if cells.str.lower().str.fullmatch(f"(?:{YES}|{NO})").all():
        return f"give --failed {name} if 1 means failed, --running {name} if 0 does, or --ignore it"
    return (
        f"name all the values that mean failed, as in --failed {quoted(f'{column}=VALUE,VALUE')} "
        f"(a * is any), or --ignore the column; it holds {listed(cells[cells != ''], 6)}"
    )


def quoted(argument: str) -> str:
    """An argument of a flag, as one would type it."""
    return argument if re.fullmatch(r"[\w=,.-]+", argument) else f'"{argument}"'
