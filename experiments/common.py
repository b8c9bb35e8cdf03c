"""What the experiments share."""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd
import psutil

from rul_jax.report.tables import to_markdown

Table = Iterator[dict[str, Any]]
SUBSETS = ("FD001", "FD002", "FD003", "FD004")


def main(**parts: Callable[[], Iterable[dict[str, Any]]]) -> None:
    """Run the parts named on the command line, or all, and print each one's rows as a table."""
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default all")
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"unknown part {unknown.pop()}")
    from rul_jax.compilations import keep_compilations

    keep_compilations()
    for name in chosen:
        show(name, str(parts[name].__doc__), parts[name]())


def show(name: str, caption: str, rows: Iterable[dict[str, Any]]) -> None:
    """Print rows as a Markdown table."""
    found = []
    for row in rows:
        found.append(row)
        print(row, file=sys.stderr, flush=True)  # so that a long run shows how far it is
    print(f"## {name}\n\n{caption}\n\n{to_markdown(pd.DataFrame(found))}\n", flush=True)


def seconds(*functions: Callable[[], object], repeats: int = 7, calls: int = 1) -> list[float]:
    """Median seconds per call, after a warm-up. The functions take turns, so noise hits all."""

    def once(function: Callable[[], object]) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            function()
        return (time.perf_counter() - started) / calls

    rounds = [[*map(once, functions)] for _ in range(repeats + 1)]
    return [*map(statistics.median, zip(*rounds[1:], strict=True))]


def whole_process(*command: object, cwd: str | None = None, **env: str) -> tuple[float, float]:
    """Seconds and peak resident gigabytes of a child process, start-up included."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        child = psutil.Popen(
            [*map(str, command)], cwd=cwd, env=os.environ | env, stdout=log, stderr=log
        )
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, child.memory_info().rss)
            time.sleep(0.01)
        if child.returncode:
            log.seek(0)
            raise RuntimeError(f"{command} failed: {log.read()[-2000:]}")
    return time.perf_counter() - started, peak / 1e9
