"""Every `python` and `console` example in the manual runs, in order, in an empty folder."""

import importlib
import inspect
import os
import re
import shlex
from pathlib import Path

import pytest

import rul_jax as rj
from rul_jax.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXPORTED = [x for x in dir(rj) if x[0] != "_" and not inspect.ismodule(getattr(rj, x))]

ON_DEFAULTS = ("README.md", "your-fleet.md")  # which train for longer than they compile


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch, request):
    if page.name in ON_DEFAULTS:
        request.getfixturevalue("optimised")
    text, names = page.read_text(encoding="utf-8"), {}
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link

    monkeypatch.chdir(tmp_path)
    for language, code in re.findall(r"(?ms)^```(python|console|toml)\n(.*?)^```", text):
        if "FD00" in code and not os.environ.get("RUL_JAX_DATA"):
            pytest.skip("needs C-MAPSS: set RUL_JAX_DATA to its folder")
        if saved := re.match(r"# (\w+\.(py|toml))\n", code):  # a file for a later example
            Path(saved[1]).write_text(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), names)
        for command in re.findall(r"(?m)^\$ rul-jax (.*)", code):
            main(shlex.split(command, comments=True))


def test_the_reference_names_every_call_and_option_and_nothing_that_is_gone():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    public = [*EXPORTED, *vars(rj.Protocol()), *vars(rj.Settings()), *vars(rj.Columns())]
    assert [name for name in public if not re.search(rf"[`.]{name}\b", reference)] == []

    modules = []
    for title, names in re.findall(r"(?m)^\| (.+?) \| (.+) \|$", reference.split("## Modules")[1])[
        1:
    ]:
        named = [name.removeprefix("rul_jax.") for name in re.findall(r"`(.+?)`", title)]
        modules = [importlib.import_module(f"rul_jax.{name}") for name in named] or modules
        for name in set(re.findall(r"`(\w+)`", names)) - {"jit", "vmap"}:
            assert any(hasattr(module, name) for module in modules), name


def test_a_training_loop_of_ones_own_takes_under_thirty_lines():
    section = (ROOT / "docs" / "toolkit.md").read_text().split("## Your own training loop")[1]
    assert len(section.split("```")[1].splitlines()[1:]) < 30
