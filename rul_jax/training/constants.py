"""A function's constants are its numeric keyword arguments; this is what makes them sweepable."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

Constants = Mapping[str, Any]


def constants_of(function: Callable, *, after: int) -> dict[str, float | None]:
    """The constants that follow the first ``after`` arguments; ``None`` if one has no default."""
    return {
        p.name: None if p.default is p.empty else float(p.default)
        for p in list(inspect.signature(function).parameters.values())[after:]
        if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)
        and (p.default is p.empty or type(p.default) in (int, float))
    }


def call(function: Callable, *args: Any, constants: Constants) -> Any:
    """Call ``function`` with those of ``constants`` that it takes."""
    names = constants_of(function, after=len(args))
    return function(*args, **{name: constants[name] for name in names if name in constants})
