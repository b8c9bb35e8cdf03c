"""A function's constants are its numeric keyword arguments; this is what makes them sweepable.

An annotation such as `Positive` gives a constant its limits, and `sweeps` gives a loss its default
grid. So all that a sweep needs to know about a loss stands in the loss's own definition.
"""

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

from rul_jax._arrays import Scalar

Function = TypeVar("Function", bound=Callable)


class Limits(NamedTuple):
    """The values that a constant may take."""

    description: str
    allow: Callable[[float], bool]
    follows: str | None = None
    """The attribute of a `Scoring` in proportion to which the default grows, if there is one."""


ANY = Limits("a number", lambda value: True)
POSITIVE = Limits("positive", lambda value: value > 0)
NON_NEGATIVE = Limits("0 or more", lambda value: value >= 0)
SHARE = Limits("from 0 to 1", lambda value: 0 <= value <= 1)

Positive = Annotated[Scalar, POSITIVE]
NonNegative = Annotated[Scalar, NON_NEGATIVE]
Share = Annotated[Scalar, SHARE]
Quantile = Annotated[Scalar, Limits("between 0 and 1", lambda value: 0 < value < 1)]
Time = Annotated[Scalar, POSITIVE._replace(follows="time_scale")]
EarlyScale = Annotated[Scalar, POSITIVE._replace(follows="early_scale")]
LateScale = Annotated[Scalar, POSITIVE._replace(follows="late_scale")]


class Constant(NamedTuple):
    """What a signature says about one constant."""

    default: float | None
    limits: Limits = ANY


def constants_of(function: Callable, *, after: int) -> dict[str, Constant]:
    """The constants that follow a function's first ``after`` arguments.

    >>> constants_of(lambda predictions, targets, late=2, name="mine": 0, after=2)["late"].default
    2.0
    """
    found = {}
    for parameter in list(inspect.signature(function).parameters.values())[after:]:
        if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            continue
        notes = getattr(parameter.annotation, "__metadata__", ())
        limits = next((note for note in notes if isinstance(note, Limits)), ANY)
        default = parameter.default
        if default is parameter.empty:
            found[parameter.name] = Constant(None, limits)
        elif isinstance(default, numbers.Real) and not isinstance(default, bool):
            found[parameter.name] = Constant(float(default), limits)
    return found


def call(function: Callable, *args: Any, constants: Mapping[str, Any]) -> Any:
    """Call ``function`` with those of ``constants`` that it takes."""
    names = constants_of(function, after=len(args))
    return function(*args, **{name: constants[name] for name in names if name in constants})


def sweeps(**grid: Sequence[float]) -> Callable[[Function], Function]:
    """Give a loss the grid that it sweeps when none is asked for.

    The grid and the loss's defaults are stated for C-MAPSS. On other data, those annotated as a
    `Time`, an `EarlyScale` or a `LateScale` are rescaled to the data's own scales.
    """

    def attach(loss: Function) -> Function:
        loss.default_grid = grid  # type: ignore[attr-defined]
        return loss

    return attach
