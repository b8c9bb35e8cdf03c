"""What the cells of a column of flags or words say about a unit."""

import enum
import re

import numpy as np
import pandas as pd
from jaxtyping import Int

from rul_jax.data.tables.sheet import Sheet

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


def states_of(
    sheet: Sheet, flag: str, true_means: State, false_means: State = State.RUNNING
) -> Int[np.ndarray, " rows"]:
    """Each row's `State`, from ``COLUMN`` or ``COLUMN=VALUE,...``. Some may be unclear."""
    name, equals, values = flag.partition("=")
    column = sheet.named(name)
    text = sheet.text(column)
    words = as_words(text.cells)

    def are(pattern: str) -> np.ndarray:
        return np.asarray(words.str.fullmatch(f"(?:{pattern})"), bool)

    if equals:
        wanted = as_words(pd.Index([value.strip() for value in values.split(",")]))
        return np.where(words.isin(wanted), true_means, false_means).astype(np.int8)[text.codes]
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
    """`states_of`, for a column all of whose cells must be understood."""
    states = states_of(sheet, flag, true_means, false_means)
    problem = f"does not say if the unit failed; {ask_for_values(flag)}"
    sheet.refuse_cell(states == State.UNCLEAR, sheet.named(flag.partition("=")[0]), problem)
    return states


def ask_for_values(column: str) -> str:
    """What to do about a column whose words are not understood."""
    flag = f"--failed {quoted(f'{column}=VALUE')}"
    return f"name the values that mean failed with {flag}, or --ignore the column"


def quoted(argument: str) -> str:
    """An argument of a flag, as one would type it."""
    return argument if re.fullmatch(r"[\w=,.-]+", argument) else f'"{argument}"'
