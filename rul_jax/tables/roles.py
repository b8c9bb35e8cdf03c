"""What each column of a table is for, with nothing left to guess."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rul_jax.errors import require, require_known
from rul_jax.settings import SUMMARIES, as_tuples, require_count, require_positive

IGNORED = "as asked"
"""The reason for which a column that the user named is left out."""


@dataclass(frozen=True, kw_only=True)
class Roles:
    """All that `from_frame` needs to know. With no column that ends lives, last rows do."""

    unit: Sequence[str]
    """The columns that together name a machine."""
    time: Sequence[str]
    """A clock; or a date and a time of day; or a year, a month and so on."""
    sensors: Sequence[str] = ()
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Columns of text, with the values that each become a reading of 0 or 1."""

    is_age: bool = True
    """Whether a clock of plain numbers tells a unit's age. If not, it is a calendar."""
    dated: str | None = None
    """``hours`` or ``days``, in which to count dates or durations. ``None`` for plain numbers."""
    date_format: str | None = None
    pace: float = 1.0
    """The factor that turns ``time`` into the unit of ``rul``."""
    stop: str | None = None
    """Where rows are intervals, the column of their ends. ``time`` holds their starts."""
    summarise: Sequence[str] = ()
    """The statistics that stand for several rows at one time. With none, those are refused."""
    missing: Mapping[str, Sequence[float | str]] = field(default_factory=dict)
    """Each column's error codes."""

    rul: str | None = None
    rul_at_end: bool = False
    """Whether only each life's last row of ``rul`` counts."""
    failed_at: str | None = None
    """A column with the time of each life's failure, which is empty if it did not fail."""
    failed: str | None = None
    """Columns of flags or words, as ``A,B``; or ``COLUMN=VALUE,...`` for what means failed."""
    running: str | None = None
    """The same for units that did not fail. It counts only where there is no ``failed``."""
    repaired: str | None = None
    """The same for the rows after which a unit is as new."""
    fails_when: str | None = None
    cutoffs: Sequence[float] = ()
    """Times at which the recording stopped, so that lives that end there had not failed."""

    life: str | None = None
    """A column that names each machine's lives."""
    restarts: str | None = None
    """A counter that starts again with each life. If it is the clock, rows must be in order."""
    stray_rows: int = 0
    """Up to so many rows after a failure are a logger that ran on, and not a new life."""

    kept: Sequence[str] = ()
    """For the record, the sensors that are to be used as they are."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """For the record, why each other column is not used."""

    def __post_init__(self) -> None:
        as_tuples(self, "unit", "time", "sensors", "summarise", "cutoffs", "kept")
        require(self.unit and self.time, "roles need a unit column and a time column")
        require_positive("pace", self.pace)
        require_count("stray_rows", self.stray_rows, least=0)
        if self.dated is not None:
            require_known("unit of time", self.dated, ("hours", "days"))
        for statistic in self.summarise:
            require_known("summary", statistic, SUMMARIES)

    @property
    def flags(self) -> list[str]:
        """Those of ``failed``, ``running`` and ``repaired`` that are given."""
        return [flag for flag in (self.failed, self.running, self.repaired) if flag]

    @property
    def taken(self) -> list[str]:
        """The columns that are neither sensors nor `flags`."""
        others = (self.stop, self.rul, self.failed_at, self.life, self.restarts)
        return [*self.unit, *self.time, *filter(None, others)]

    @property
    def tells_endings(self) -> bool:
        """Whether any column says which lives ended in failure."""
        return bool(self.rul or self.failed_at or self.failed or self.running or self.fails_when)
