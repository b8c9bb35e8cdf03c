import ast
import dataclasses
import graphlib
import importlib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import rul_jax as rj
from rul_jax import cli
from rul_jax.constants import constants_of

ROOT = Path(__file__).parents[1]
PACKAGE = Path(rj.__file__).parent
PURE = ["_version", "errors", "settings", "files", "labels", "survival", "_windows", "_arrays"]
PURE += ["constants", "losses", "metrics", "analysis"]
EVALUATION = ["scoring", "results", "study", "report"]
TRAINING = ["models", "training", "fleet", "features", "sweep", "methods", "run"]
LEAVES = ["tables", "data", "maintenance", "api", "config", "compilations", "commands", "cli"]
LAYERS = [*PURE, *EVALUATION, *TRAINING, *LEAVES, "__main__", "__init__"]


def import_graph():
    """For each module, those of the package that it imports, in a function or at the top."""
    paths = {
        ".".join(x.relative_to(PACKAGE).with_suffix("").parts): x for x in PACKAGE.rglob("*.py")
    }

    def module_of(name):
        name = name.removeprefix("rul_jax").lstrip(".")
        found = (x for x in (name, f"{name}.__init__".lstrip(".")) if x in paths)
        return next(found, None) or module_of(f"rul_jax.{name}".rpartition(".")[0])

    return {
        module: {module_of(name) for name in imports_of(path) if name.startswith("rul_jax")}
        for module, path in paths.items()
    }


def test_imports_run_one_way():
    graph = import_graph()
    graphlib.TopologicalSorter(graph).prepare()  # which raises on a circle
    for module, imported in graph.items():
        for other in imported:
            ours, theirs = (LAYERS.index(name.split(".")[0]) for name in (module, other))
            assert theirs <= ours, f"{module} imports {other}"
    assert not [x.name for x in PACKAGE.rglob("*.py") if "import_module" in x.read_text()]


def test_the_version_and_every_public_name_load():
    assert rj.__version__ == importlib.import_module("rul_jax._version").__version__
    assert all(getattr(rj, name) for name in dir(rj) if not name.startswith("_"))
    assert rj.constants.sweeps


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import rul_jax.cli; rul_jax.cli.build_parser().format_help()", {"jax", "numpy"}),
        ("from rul_jax import losses, metrics", {"flax", "optax", "pandas", "matplotlib"}),
        ("import rul_jax.training, rul_jax.models", {"pandas", "pyarrow", "rul_jax.tables"}),
        ("import rul_jax.run.plan, rul_jax.run.folder", {"rul_jax.tables", "rul_jax.maintenance"}),
        ("from rul_jax import from_predictions", {"flax", "optax", "rul_jax.tables"}),
    ],
)
def test_light_imports(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules)"
    assert not unwanted & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )


def test_importing_changes_no_jax_setting():
    script = (
        "import jax, flax.linen, optax; before = dict(jax.config.values); "
        "import rul_jax.commands, rul_jax.api.predictions, rul_jax.report.page; "
        "print(before.items() <= jax.config.values.items())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "True"


def test_the_help_names_what_the_library_has():
    helps = {field.name: field.metadata["help"] for field in dataclasses.fields(rj.Settings)}
    registries = {
        "model": rj.models.NETWORKS,
        "objective": rj.training.OBJECTIVES,
        "method": rj.methods.METHODS,
        "features": rj.features.FEATURES,
    }
    for option, names in registries.items():
        assert [name for name in names if name not in helps[option]] == []


def test_the_help_lists_every_loss_with_its_constants():
    lines = [" ".join(line.split()) for line in cli.LOSSES_HELP.splitlines()[1:-1]]
    for line, (name, loss) in zip(lines, rj.losses.LOSSES.items(), strict=True):
        constants = constants_of(loss, after=2).items()
        assert line.split() == [name, *(f"{key}={value.default:g}" for key, value in constants)]


def imports_of(path):
    """Each import of a file, as a dotted name."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_in(folder):
    return [name for path in folder.rglob("*.py") for name in imports_of(path)]


def test_the_declared_dependencies_are_the_imported_ones():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in project["dependencies"]}
    imported = {name.split(".")[0] for name in imports_in(PACKAGE)} - sys.stdlib_module_names
    assert imported - {"rul_jax", "xarray"} == declared


def test_the_experiments_use_documented_names_only():
    pages = (ROOT / "docs" / name for name in ("api.md", "losses.md"))
    reference = "".join(page.read_text(encoding="utf-8") for page in pages)
    used = [name for name in imports_in(ROOT / "experiments") if name.startswith("rul_jax.")]
    for path in (ROOT / "experiments").glob("*.py"):
        used += re.findall(r"\brj(?:\.\w+){1,2}", path.read_text())
    assert len(used) > 20
    last_names = {name.split(".")[-1] for name in used}
    assert [name for name in last_names if not re.search(rf"[`.]{name}\b", reference)] == []


SHOW_CACHE = """
import sys, pathlib, jax, rul_jax.compilations as compilations
compilations._CPU_INFO = pathlib.Path(sys.argv[1])
compilations.keep_compilations()
print(jax.config.jax_compilation_cache_max_size, jax.config.jax_compilation_cache_dir)
"""


def test_the_compilation_cache_is_bounded_and_kept_apart_by_cpu(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    found = []
    for flags in ("avx2", "avx2 avx512f"):
        (tmp_path / "cpuinfo").write_text(f"processor : 0\nflags : {flags}\n")
        command = [sys.executable, "-c", SHOW_CACHE, tmp_path / "cpuinfo"]
        found.append(subprocess.check_output(command, text=True).split())
    assert found[0][0] == str(2**29)
    assert found[0][1] != found[1][1]


def test_a_cache_entry_that_a_kill_cut_short_is_written_again(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    script = "import jax, rul_jax.compilations as c; c.keep_compilations(); jax.jit(lambda: 1)()"
    subprocess.run([sys.executable, "-c", script], check=True)
    (program,), (stamp,) = (tmp_path.rglob(f"*-{suffix}") for suffix in ("cache", "atime"))
    program.write_bytes(program.read_bytes()[:10])
    stamp.unlink()
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", script], check=True)
    assert program.stat().st_size > 100
