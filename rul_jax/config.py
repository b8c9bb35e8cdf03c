"""From flags and a TOML file to the keywords of `run_sweep`, with the user's code imported."""

import pkgutil
import sys
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rul_jax.errors import InputError, require
from rul_jax.run.custom import CUSTOM_OPTIONS
from rul_jax.run.shapes import map_shapes, parse_shapes


def sweep_options(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The options of any ``config`` file, with the other flags on top."""
    given = dict(flags)
    options = read_config(given.pop("config")) if "config" in given else {}
    if "grid" in given:
        given["grid"] = _pairs("--grid", "NAME=VALUES, such as late_scale=5,10,20", given["grid"])
    if "metrics" in given:
        given["metrics"] = _pairs("--metrics", "NAME=MODULE:FUNCTION", given["metrics"])
    return with_imports(options | given)


def read_config(path: str | Path) -> dict[str, Any]:
    """A TOML file whose keys are named like the flags."""
    try:
        found = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from error
    options = {name.replace("-", "_"): value for name, value in found.items()}
    for name in ("data", "out", "test"):
        require(isinstance(options.get(name, ""), str), f"{path}: {name} must be text")
    for name in ("progress", "on_chunk"):
        require(name not in options, f"{path}: {name} is not an option of the command line")
    return options


def _pairs(flag: str, form: str, texts: Sequence[str]) -> dict[str, str]:
    pairs = {}
    for text in texts:
        name, equals, value = text.partition("=")
        require(equals, f"{flag} takes {form}, not {text!r}")
        require(name.strip() not in pairs, f"{flag} names {name} twice; give it once")
        pairs[name.strip()] = value
    return pairs


def with_imports(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options with each ``MODULE:NAME`` replaced by the thing itself."""
    found = {
        name: _imported(value) if name in CUSTOM_OPTIONS else value
        for name, value in options.items()
    }
    if isinstance(found.get("grid"), dict | list):
        found["grid"] = map_shapes(lambda _, value: _imported(value), parse_shapes(found["grid"]))
    return found


def _imported(value: Any) -> Any:
    if isinstance(value, list):
        return [_imported(item) for item in value]
    if isinstance(value, dict):
        return {name: _imported(item) for name, item in value.items()}
    if not isinstance(value, str) or ":" not in value:
        return value
    if "" not in sys.path:
        sys.path.append("")  # so that a module in the current folder is found, as by `python -m`
    try:
        return pkgutil.resolve_name(value.strip().replace(".py:", ":"))
    except Exception as error:  # importing runs the user's code, which may raise anything
        raise InputError(f"cannot import {value}: {type(error).__name__}: {error}") from error
