"""Members trained from scratch: `training.fit` for every point, fold and seed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxtyping import PRNGKeyArray

from rul_jax.sweep.engine import Sweep
from rul_jax.sweep.problem import Problem
from rul_jax.sweep.program import Fold, Member
from rul_jax.sweep.work import Task
from rul_jax.training import Constants, Fitted, Recipe, Weights, fit, predict


class Members(NamedTuple):
    """Trained members. From a sweep, every array starts ``[point, fold, seed]``."""

    fitted: Fitted
    predictions: list[Any]
    """`training.forward` at each of `Problem.queries`."""

    @classmethod
    def of(cls, recipe: Recipe, constants: Constants, fitted: Fitted, fold: Fold) -> "Members":
        """One member, with its predictions at its fold's queries."""
        return cls(fitted, predict(recipe, fitted.weights, constants, fold.rows, fold.queries))


def from_scratch(recipe: Recipe) -> Member:
    """The function of a member that starts from fresh weights, which its task may hand it."""

    def member(
        constants: Constants, key: PRNGKeyArray, fold: Fold, start: Weights | None
    ) -> Members:
        return Members.of(recipe, constants, fit(recipe, constants, key, fold.rows, start), fold)

    return member


def train_members(
    recipe: Recipe,
    constants: Constants | Mapping[str, Any],
    problem: Problem,
    *,
    name: str = "train",
    **options: Any,
) -> tuple[Members, float]:
    """Train a member per entry of ``constants``, fold and seed. Also returns the seconds it took.

    ``options`` are the keywords of `Sweep`, such as ``seeds``.
    """
    task = Task(name, from_scratch(recipe), recipe.constants(constants), fresh=recipe)
    return Sweep(problem, recipe, **options).map(task)
