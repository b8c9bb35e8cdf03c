"""The Pareto frontier of objectives that are all better when lower.

`non_dominated` and `hypervolume` compute in the namespace of their input. So JAX arrays go through
``jit`` and ``vmap``, and NumPy's keep their float64 and compile nothing.
"""

from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float

from rul_jax.errors import require

Points = Float[Array | np.ndarray, "points objectives"]

_BLOCK = 1024  # points that are held against all earlier ones at once
_MOST_SLICES = 2**27  # numbers held at once, which is 1 GB


def non_dominated(points: Points) -> Bool[Any, " points"]:
    """Which points no other point beats. Of equal points the first counts; NaN never does.

    >>> non_dominated(np.array([[1, 3], [2, 2], [3, 3]])).tolist()
    [True, True, False]
    """
    xp, points = _namespace(points)
    is_finite = xp.isfinite(points).all(1)
    points = xp.where(is_finite[:, None], points, xp.inf)
    order = xp.lexsort(points.T[::-1])
    # In this order only an earlier point can beat a later one, and its first objective is no worse.
    is_beaten = _follows_a_better(xp, points[order, 1:])
    return is_finite & ~is_beaten[xp.argsort(order)]


def _follows_a_better(xp: Any, points: Points) -> Bool[Any, " points"]:
    count, objectives = points.shape
    if objectives == 1:  # the sweep of Kung, Luccio and Preparata (1975)
        best = xp.minimum.accumulate(xp.append(xp.inf, points[:, 0]))
        return best[:-1] <= points[:, 0]
    blocks = []
    for rows in np.split(np.arange(count), range(_BLOCK, count, _BLOCK)):
        is_no_worse = (points <= points[rows, None]).all(2)
        blocks.append((is_no_worse & (xp.arange(count) < rows[:, None])).any(1))
    return xp.concatenate(blocks)


def hypervolume(points: Points, reference: Float[Any, " objectives"]) -> Float[Any, ""]:
    """The volume that the points dominate, up to ``reference`` (Zitzler and Thiele, 1999).

    >>> float(hypervolume(np.array([[1, 3], [2, 2]]), np.array([4, 4])))
    5.0
    """
    xp, points = _namespace(points, reference)
    count, objectives = points.shape
    require(np.shape(reference) == (objectives,), f"the reference needs {objectives} objectives")
    require(
        objectives * count ** (objectives - 1) <= _MOST_SLICES,
        f"{count:,} points are too many for {objectives} objectives; give the non-dominated alone",
    )
    sides = xp.asarray(reference) - points
    counts = (xp.isfinite(sides) & (sides > 0)).all(1, keepdims=True)
    return _union_of_boxes(xp, xp.where(counts, sides, 0.0))


def _union_of_boxes(xp: Any, sides: Float[Any, "*slices boxes objectives"]) -> Any:
    """The volume of boxes that share a corner, by slicing objectives (While et al., 2006)."""
    if sides.shape[-1] == 1:
        return sides.max((-2, -1), initial=0)
    sides = xp.take_along_axis(sides, xp.argsort(-sides[..., :1], axis=-2), axis=-2)
    thickness, faces = -xp.diff(sides[..., 0], append=0), sides[..., 1:]
    # Each slice cuts through one box and all the longer ones.
    if faces.shape[-1] == 1:
        return (thickness * xp.maximum.accumulate(faces[..., 0], axis=-1)).sum(-1)
    is_cut = xp.tri(sides.shape[-2])[..., None]
    return (thickness * _union_of_boxes(xp, is_cut * faces[..., None, :, :])).sum(-1)


def _namespace(points: Any, *others: Any) -> tuple[Any, Points]:
    """JAX's if any argument is its array, or else NumPy's; and the points as an array of it."""
    arrays = [x for x in (points, *others) if isinstance(x, Array)]
    xp = arrays[0].__array_namespace__() if arrays else np
    points = xp.asarray(points)
    require(points.ndim == 2, f"give an array of points by objectives, not shape {points.shape}")
    return xp, points


def knee(points: Float[np.ndarray, "points 2"]) -> int:
    """The frontier point farthest below the line between the frontier's ends (Das, 1999)."""
    front = np.flatnonzero(non_dominated(points))
    span = np.ptp(points[front], axis=0)
    scaled = (points[front] - points[front].min(0)) / np.where(span > 0, span, 1)
    return int(front[np.lexsort((scaled[:, 1], scaled.sum(1)))[0]])  # a tie goes to the safer


def attainment(
    runs: Float[np.ndarray, "runs points 2"], x: Float[np.ndarray, " x"]
) -> Float[np.ndarray, "runs x"]:
    """Each run's attainment surface (Fonseca and Fleming, 1996) at ``x``; inf before it starts."""
    is_reached, heights = runs[..., :1] <= x, runs[..., 1:]
    return np.where(is_reached, heights, np.inf).min(axis=1)
