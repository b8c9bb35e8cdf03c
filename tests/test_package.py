import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rul_jax as rj
from rul_jax import settings

PACKAGE = Path(rj.__file__).parent
LAYERS = [
    *("errors", "settings", "_arrays", "losses", "metrics", "data", "models", "training"),
    *("sweep", "analysis", "study", "report", "api", "commands", "cli", "__main__", "__init__"),
]


def test_imports_run_one_way():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = " ".join(f"{getattr(node, 'module', '')}.{a.name}" for a in node.names)
                for used in re.findall(r"rul_jax\.(\w+)", names):
                    assert LAYERS.index(used) <= LAYERS.index(layer), f"{path} imports {used}"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import rul_jax.cli; rul_jax.cli.build_parser().format_help()", {"jax", "numpy"}),
        ("from rul_jax import losses, metrics", {"flax", "optax", "pandas", "matplotlib"}),
    ],
)
def test_light_imports(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules)"
    assert not unwanted & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )


def test_importing_changes_no_jax_setting():
    script = (
        "import jax, flax.linen, optax; before = dict(jax.config.values); import rul_jax.commands, "
        "rul_jax.api, rul_jax.report.page; print(before.items() <= jax.config.values.items())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "True"


def test_the_flags_offer_what_the_library_has():
    assert tuple(rj.models.NETWORKS) == settings.MODELS
    assert tuple(rj.training.OBJECTIVES) == settings.OBJECTIVES
