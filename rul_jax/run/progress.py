"""A progress bar for each stage of a sweep."""

import contextlib
import threading
from collections.abc import Callable

from tqdm import tqdm

from rul_jax.sweep import Chunk

_FORMAT = "{desc:>12} {percentage:3.0f}% |{bar:24}| {elapsed}, {remaining} left"


class _Bar(tqdm):
    _lock = threading.RLock()  # tqdm's own lock starts a helper process


class Progress(contextlib.AbstractContextManager):
    """An ``on_chunk`` that draws bars if they are ``shown``, and then calls another."""

    def __init__(self, then: Callable[[Chunk], object] | None = None, *, shown: bool = True):
        self._then, self._shown = then, shown
        self._bar: tqdm | None = None

    def __call__(self, chunk: Chunk) -> None:
        if self._shown and (not chunk.resumed or chunk.done == chunk.total):
            self._draw(chunk)
        if self._then:
            self._then(chunk)

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def _draw(self, chunk: Chunk) -> None:
        if self._bar is None:
            self._bar = _Bar(
                desc=chunk.stage,
                total=chunk.total,
                initial=chunk.done,
                bar_format=_FORMAT,
                smoothing=0,
                mininterval=0.5,
            )
        self._bar.update(chunk.done - self._bar.n)
        if chunk.done == chunk.total:
            self.__exit__()
