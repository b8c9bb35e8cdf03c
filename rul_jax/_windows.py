"""Index arithmetic for windows, which NumPy and JAX arrays share."""

from typing import Any

import numpy as np
from jaxtyping import Int


def window_rows(rows: Int[Any, " batch"], first: Int[Any, " rows"], window: int) -> Any:
    """The rows of the windows that end at ``rows``, padded with each unit's ``first`` row."""
    earliest = first[rows, None]
    back = np.arange(1 - window, 1)
    return earliest + (rows[:, None] - earliest + back).clip(min=0)
