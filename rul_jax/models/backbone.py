"""One pure interface to Linen and NNX modules."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
from jaxtyping import Array, PRNGKeyArray, PyTree

from rul_jax.errors import require


class Backbone(NamedTuple):
    """A network as two pure functions. ``state`` is what is not trained, like batch statistics."""

    init: Callable[[PRNGKeyArray, Array], tuple[PyTree, PyTree]]
    """``(key, inputs) -> (params, state)``"""
    apply: Callable[[PyTree, PyTree, Array, PRNGKeyArray | None], tuple[Array, PyTree]]
    """``(params, state, inputs, key) -> (outputs, state)``; no key means evaluation."""


def as_backbone(model: Any) -> Backbone:
    """Adapt a Linen module, or a function ``(input_width, rngs) -> nnx.Module``."""
    if isinstance(model, Backbone):
        return model
    if isinstance(model, nn.Module):
        return _from_linen(model)
    require(
        inspect.isroutine(model) or inspect.isclass(model) or hasattr(model, "func"),
        "model must be a name, a Linen module, or a function (input_width, rngs) -> nnx.Module",
    )
    return _from_nnx(model)


def _mode(module: Any, train: bool) -> dict[str, Any]:
    """Whichever of the customary mode arguments the module takes."""
    modes = {"train": train, "training": train, "deterministic": not train}
    return {k: v for k, v in modes.items() if k in inspect.signature(module.__call__).parameters}


def _from_linen(module: nn.Module) -> Backbone:
    def init(key: PRNGKeyArray, x: Array) -> tuple[PyTree, PyTree]:
        state = dict(module.init(key, x, **_mode(module, False)))
        return state.pop("params", {}), state

    def apply(params: PyTree, state: PyTree, x: Array, key: PRNGKeyArray | None) -> Any:
        rngs = {} if key is None else {"dropout": key}
        mode = _mode(module, key is not None)
        return module.apply({"params": params, **state}, x, rngs=rngs, mutable=list(state), **mode)

    return Backbone(init, apply)


def _from_nnx(build: Callable) -> Backbone:
    from flax import nnx  # only users of NNX depend on it

    def split(module: nnx.Module) -> tuple[PyTree, PyTree]:
        states = nnx.state(module, nnx.Param, nnx.Not(nnx.RngState), ...)
        return nnx.to_pure_dict(states[0]), nnx.to_pure_dict(states[1])

    def init(key: PRNGKeyArray, x: Array) -> tuple[PyTree, PyTree]:
        return split(build(x.shape[-1], rngs=nnx.Rngs(key)))

    def apply(params: PyTree, state: PyTree, x: Array, key: PRNGKeyArray | None) -> Any:
        # Building afresh gives dropout this step's key; XLA prunes the unused initial weights.
        module = build(x.shape[-1], rngs=nnx.Rngs(jax.random.key(0) if key is None else key))
        nnx.update(module, params, state)
        module.eval() if key is None else module.train()
        return module(x, **_mode(module, key is not None)), split(module)[1]

    return Backbone(init, apply)
