"""The one exception that bad input raises."""

from collections.abc import Collection


class InputError(ValueError):
    """Something that the user can fix. The message is one line, and names the cause."""


def require(condition: object, message: str) -> None:
    """Raise `InputError` unless ``condition`` holds."""
    if not condition:
        raise InputError(message)


def require_known(kind: str, name: object, known: Collection[str]) -> None:
    """Raise `InputError`, listing the choices, unless ``name`` is one of them."""
    require(name in known, f"unknown {kind} {name!r}; choose from {', '.join(known)}")
