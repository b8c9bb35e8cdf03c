"""A command and a config file that repeat a run."""

import dataclasses
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rul_jax.run.custom import to_json
from rul_jax.run.names import label_of
from rul_jax.run.run import Run
from rul_jax.run.shapes import variants_of
from rul_jax.settings import PROTOCOLS, Protocol, Settings

CONFIG = "repeat.toml"
_OUT = "runs/repeat"
_DATA, _CODE = "YOUR_TABLE", "MODULE:NAME"
_JOINED = ("hidden", "axes", "sensors")  # lists that one flag takes, with commas between


class Repeat(NamedTuple):
    """Two ways to sweep a run again."""

    command: str
    config: str
    gaps: list[str]
    """What the user must fill in, since the run's folder cannot know it."""


def repeat(run: Run, config_path: str = CONFIG) -> Repeat:
    """The run's own settings, with nothing left to be chosen from the data.

    Flags cannot list points, so the command of a listed grid reads the file at ``config_path``.
    """
    import tomli_w  # here, so that a source tree trains on a machine that lacks it

    options = _data(run) | _settings(run.settings) | run.data.origin.get("flags", {})
    words = (
        ["--config", config_path] if isinstance(options.get("grid"), list) else [*_flags(options)]
    )
    command = shlex.join(["rul-jax", "sweep", *words, "--out", _OUT])
    config = tomli_w.dumps(options)
    gaps = {
        _DATA: "The data was in memory. Put the path of a table in place of {}, or pass the same "
        "data and these options to run_sweep.",
        _CODE: "Some of your own code cannot be imported by name. Put it in a module, and name it "
        "in place of {}.",
    }
    return Repeat(
        command, config, [text.format(gap) for gap, text in gaps.items() if gap in config]
    )


def _data(run: Run) -> dict[str, str]:
    origins = {"data": run.data.origin, "test": run.data.origin.get("test")}
    found = {name: x.get("source", _DATA) for name, x in origins.items() if x is not None}
    return {name: source for name, source in found.items() if source is not None}


def _settings(settings: Settings) -> dict[str, Any]:
    """Those that are not the defaults, and the switches that are not their protocol's."""
    plain, usual = to_json(settings), to_json(Settings())
    protocol = plain.pop("protocol")
    preset = "literature" if protocol["method"] == PROTOCOLS["literature"].method else "default"
    if not any(each.objective != "single" for each in variants_of(settings)):
        plain |= {"degrading": None, "critical": None}
    options = {name: value for name, value in plain.items() if value and value != usual[name]}
    options |= {"folds": settings.folds, "cap": settings.cap}
    if settings.max_late is not None:
        options["max_late"] = settings.max_late
    if preset != "default":
        options["protocol"] = preset
    for field in dataclasses.fields(Protocol):
        if field.metadata and protocol[field.name] != getattr(PROTOCOLS[preset], field.name):
            options[field.name] = protocol[field.name]
    return {name: _spelt(value) for name, value in options.items()}


def _spelt(value: Any) -> Any:
    """With custom code as the command line names it."""
    if isinstance(value, list):
        return [*map(_spelt, value)]
    if not isinstance(value, Mapping):
        return value
    if "custom" in value:
        return value.get("where") or _CODE
    if "shipped" in value:  # with options that no flag can give
        return _CODE
    return {name: _spelt(item) for name, item in value.items()}


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if name == "data":
            yield value
        elif isinstance(value, bool):
            yield flag if value else flag.replace("--", "--no-")
        else:
            for text in _texts(name, value):
                yield from [f"{flag}={text}"] if text.startswith("-") else [flag, text]


def _texts(name: str, value: Any) -> list[str]:
    """The value of each time that a flag is given."""
    if isinstance(value, Mapping):
        return [f"{key}={_listed(key, items)}" for key, items in value.items()]
    if isinstance(value, list | tuple) and name not in _JOINED:
        return [*map(_text, value)]
    return [_listed(name, value)]


def _listed(name: str, values: Any) -> str:
    if not isinstance(values, list | tuple):
        return _text(values)
    return ",".join(str(label_of(name, x)) if isinstance(x, list) else _text(x) for x in values)


def _text(value: Any) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
