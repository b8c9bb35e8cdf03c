"""Keep compiled programs from one command to the next."""

import hashlib
import platform
from pathlib import Path

import jax
import platformdirs

MOST_BYTES = 2**29
"""Past this, the programs that were used longest ago are dropped."""

_CPU_INFO = Path("/proc/cpuinfo")


def keep_compilations() -> None:
    """Turn JAX's compilation cache on: in the user's cache folder, unless it has a place."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        folder = platformdirs.user_cache_path("rul_jax") / f"compiled-{_kind_of_cpu()}"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
        _drop_unfinished(folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _drop_unfinished(folder: Path) -> None:
    """JAX writes a program and then its time. One that a kill cut short it would never replace."""
    for program in folder.glob("*-cache"):
        if not program.with_name(program.name.removesuffix("cache") + "atime").exists():
            program.unlink(missing_ok=True)


def _kind_of_cpu() -> str:
    """Machines may share a home folder, and a program for one CPU can crash another."""
    lines = _CPU_INFO.read_text().splitlines() if _CPU_INFO.exists() else [platform.processor()]
    features = next((line for line in lines if line.startswith(("flags", "Features"))), lines[0])
    return f"{platform.machine()}-{hashlib.sha256(features.encode()).hexdigest()[:8]}"
