"""The Pareto frontier of two figures that are both better when lower."""

import numpy as np
from jaxtyping import Bool, Float

Points = Float[np.ndarray, "points 2"]


def non_dominated(points: Points) -> Bool[np.ndarray, " points"]:
    """Which points no other point beats. Of equal points the first counts; NaN never does.

    >>> non_dominated(np.array([[1, 3], [2, 2], [3, 3]])).tolist()
    [True, True, False]
    """
    finite = np.flatnonzero(np.isfinite(points).all(1))
    order = finite[np.lexsort(points[finite].T[::-1])]
    best_so_far = np.minimum.accumulate(np.r_[np.inf, points[order, 1]])[:-1]
    return np.isin(np.arange(len(points)), order[points[order, 1] < best_so_far])


def hypervolume(points: Points, reference: Float[np.ndarray, "2"]) -> float:
    """The area that the points dominate, up to ``reference``.

    >>> hypervolume(np.array([[1, 3], [2, 2]]), np.array([4, 4]))
    5.0
    """
    front = points[non_dominated(points) & (points < reference).all(1)]
    x, y = front[np.argsort(front[:, 0])].T
    return float(np.diff(x, append=reference[0]) @ (reference[1] - y))


def knee(points: Points) -> int:
    """The frontier point farthest below the line between the frontier's ends."""
    front = np.flatnonzero(non_dominated(points))
    span = np.ptp(points[front], axis=0)
    scaled = (points[front] - points[front].min(0)) / np.where(span > 0, span, 1)
    return int(front[np.lexsort((scaled[:, 1], scaled.sum(1)))[0]])  # a tie goes to the safer


def attainment(
    runs: Float[np.ndarray, "runs points 2"], x: Float[np.ndarray, " x"]
) -> Float[np.ndarray, "runs x"]:
    """The lowest second figure that each run reaches with its first at most ``x``; else inf."""
    return np.min(np.where(runs[..., :1] <= x, runs[..., 1:], np.inf), axis=1)
