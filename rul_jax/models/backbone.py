"""One pure interface to Linen and NNX modules."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
from jaxtyping import Array, PRNGKeyArray, PyTree

from rul_jax.errors import require
from rul_jax.models.convolution import conv_for_device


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
    if inspect.isclass(model) and issubclass(model, nn.Module):
        model = model()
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
    taken = inspect.signature(module.__call__).parameters
    return {name: value for name, value in modes.items() if name in taken}


def _speed_up(conv: Any) -> None:
    """Give a stock convolution layer our products on CPU. One with a function of its own stays."""
    is_stock = conv.conv_general_dilated in (None, jax.lax.conv_general_dilated)
    if is_stock:
        object.__setattr__(conv, "conv_general_dilated", conv_for_device)


def _from_linen(module: nn.Module) -> Backbone:
    def init(key: PRNGKeyArray, x: Array) -> tuple[PyTree, PyTree]:
        state = dict(module.init(key, x, **_mode(module, False)))
        return state.pop("params", {}), state

    def intercept(method: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
        if isinstance(context.module, nn.Conv):  # a copy that Flax made for this call
            _speed_up(context.module)
        return method(*args, **kwargs)

    def apply(params: PyTree, state: PyTree, x: Array, key: PRNGKeyArray | None) -> Any:
        variables = {"params": params, **state}
        rngs = {} if key is None else {"dropout": key}
        mode = _mode(module, key is not None)
        with nn.intercept_methods(intercept):
            return module.apply(variables, x, rngs=rngs, mutable=list(state), **mode)

    return Backbone(init, apply)


def _from_nnx(build: Callable) -> Backbone:
    from flax import nnx  # slow to import, so only its users wait

    def split(module: Any) -> tuple[PyTree, PyTree]:
        params, state, _ = nnx.state(module, nnx.Param, nnx.Not(nnx.RngState), ...)
        return nnx.to_pure_dict(params), nnx.to_pure_dict(state)

    def init(key: PRNGKeyArray, x: Array) -> tuple[PyTree, PyTree]:
        return split(build(x.shape[-1], rngs=nnx.Rngs(key)))

    def apply(params: PyTree, state: PyTree, x: Array, key: PRNGKeyArray | None) -> Any:
        # Building afresh gives dropout this step's key; XLA prunes the unused initial weights.
        module = build(x.shape[-1], rngs=nnx.Rngs(jax.random.key(0) if key is None else key))
        nnx.update(module, params, state)
        for _, part in nnx.iter_graph(module):
            if isinstance(part, nnx.Conv):
                _speed_up(part)
        if key is None:
            module.eval()
        else:
            module.train()
        outputs = module(x, **_mode(module, key is not None))
        return outputs, split(module)[1]

    return Backbone(init, apply)


def for_forward_mode(backbone: Backbone) -> Backbone:
    """Forward mode cannot see into a ``custom_vjp``, but `jax.vjp` turns one into plain steps."""

    def apply(params: Any, state: Any, inputs: Array, key: Any) -> Any:
        if key is not None:  # in training, `fit` takes a vjp itself
            return backbone.apply(params, state, inputs, key)
        outputs, _, state = jax.vjp(
            lambda params, inputs: backbone.apply(params, state, inputs, None),
            params,
            inputs,
            has_aux=True,
        )
        return outputs, state

    return backbone._replace(apply=apply)
