import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import QUICK_TO_COMPILE

# A machine with an accelerator often has the scientific stack, no way to install more, and a Python
# from before lazy imports.
BARE = """
import runpy, sys
absent = ["platformdirs", "pooch", "python_calamine", "charset_normalizer", "tomli_w"]
sys.modules.update(dict.fromkeys(absent))
if sys.version_info >= (3, 15):
    sys.set_lazy_imports_filter(lambda importer, *_: importer != "rul_jax")
runpy.run_module("experiments.accelerator", run_name="__main__")
"""


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_the_accelerator_script_runs_small_on_a_bare_machine():
    command = [sys.executable, "-c", BARE, "--small"]
    root, env = Path(__file__).parents[1], os.environ | QUICK_TO_COMPILE
    printed = subprocess.check_output(command, cwd=root, env=env, text=True)
    agreement, speed = (line for line in printed.splitlines() if "mlp, history" in line)
    assert "True" in agreement
    assert "vmap" in speed or "loop" in speed
