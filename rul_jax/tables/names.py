"""The usual names of columns, as patterns over `plain` names. A name only proposes a role."""

import re

from rul_jax.tables.sheet import plain

_NUMBERED = r"(id|no|nr|num|number|name|tag|code|sn|serial)"
_WHOLE = r"unit|engine|machine|asset|device|equipment|serial|vehicle|truck|aircraft|specimen"
_PART = (
    r"battery|cell|pump|motor|turbine|bearing|component|compressor|generator|robot|tool|drive|disk"
    r"|fan|filter|valve|gearbox|transformer|laser"
)
UNIT = rf"id|esn|sn|vin|({_WHOLE}){_NUMBERED}?|.*({_WHOLE}|{_PART}){_NUMBERED}"
UNIT_OR_SENSOR = _PART
PLACE = rf"(site|plant|line|farm|fleet|factory|location|station|dataset|subset|batch){_NUMBERED}?"
LIFE = rf"(life|episode){_NUMBERED}?|lifecycle{_NUMBERED}"
LIFE_OR_RUN = rf"{LIFE}|(run|spell|install|installation){_NUMBERED}?"

COUNTER = (
    r"(time)?(in)?(total|op|operating|run|running|flight|engine|poweron)?(cycle|hour|hr|day)s?"
    r"(no|nr|number|index|count)?"
)
CLOCK = r"age(hours|days|cycles)?|(elapsed|run|op|operating)?time|elapsed|(time)?step|week|month"
CLOCK_OR_SENSOR = r"t|(minute|second|cut|km|mile|mileage|odometer|obstime)s?"
DATE = r"(time)?stamp|ts|(reading|log|record|sample)?date(time)?|yearmonth|period"
CALENDAR = ("year", "month", "day", "hour", "minute", "second")
START = r"t?(start|begin|from)(time|date|hours?|age|cycle)?|(time|date|age)(start|from)|time1"
STOP = r"t?(stop|end|to)(time|date|hours?|age|cycle)?|(time|date|age)(stop|end|to)|time2"
SINCE_RENEWAL = r".*since(last)?(new|repair|replace|overhaul|install|fail|renew).*"

_TIME = r"(time|cycles|hours|days)"
RUL = (
    rf"(true|actual)?(rul|ttf|{_TIME}(to|until)failure|remaining(useful)?life){_TIME}?"
    rf"|{_TIME}(left|remaining)|remaining{_TIME}|life(left|remaining)"
)
_FLAG = r"(flag|observed|event|indicator|occurred|label)?"
FAILED = rf"(is|has|did|machine|unit)?(fails?|failed|failures?|broken?|breakdown|dead|died){_FLAG}"
FAILED_OR_ALARM = rf"(is|has)?(event|fault|faulty|defect|defective){_FLAG}"
FAILED_AT = r"(fail(ed|ure)?|breakdown)(date|time(stamp)?|cycle|hour|day|at|on)|.*offailure"
STATUS = r"(machine|unit|final|end)?(status|outcome)"
FAILED_OR_RUNNING = rf"{STATUS}|delta|cens|censor|censoring"
OUTCOME = r"y|class|state|.*(death|scrap|remov|retire|reason|cause|repair|endoflife|fault|surviv).*"
RUNNING = rf"(is|still|right)?(censored|running|suspended|inservice|alive|survived){_FLAG}"
REPAIRED = (
    r"(is|was)?(preventive)?"
    rf"(replaced(early)?|replacement|repair(ed)?|overhaul(ed)?|renew(ed|al)|rebuilt){_FLAG}"
)
REPAIRED_OR_SERVICED = rf"(preventive)?(maint|maintenance|serviced?|pm){_FLAG}|.*(replace|repair).*"

_LABEL_WORD = r"rul|ttf|eol|fail(s|ed|ures?)?|breakdowns?"


def fits(pattern: str, column: str) -> bool:
    """Whether a column has one of the names in a pattern."""
    return bool(re.fullmatch(pattern, plain(column)))


def is_usual_id(column: str) -> bool:
    """Whether a column may hold ids, by its name."""
    return fits(f"{UNIT}|{UNIT_OR_SENSOR}|{PLACE}", column)


def speaks_of_failure(name: str) -> bool:
    """Whether any word in a name does."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return any(re.fullmatch(_LABEL_WORD, word.lower()) for word in words)


def is_label(column: str) -> bool:
    """Whether a column is named as a thing to predict."""
    return speaks_of_failure(column) or fits(r"(class)?(label|target)\d?", column)


def counted_in(column: str) -> str | None:
    """What a column of times counts, if its name says."""
    words = ("cycle", "hour", "day", "week", "month")
    return next((f"{word}s" for word in words if word in column.lower()), None)
