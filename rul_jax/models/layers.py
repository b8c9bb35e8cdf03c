"""Layers that keep the batch on the last axis.

Each then is a plain ``kernel @ inputs`` over contiguous memory, and its elementwise work runs
along the batch in full vectors. Outputs equal those of the stock Flax layers.
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from rul_jax.models.convolution import slide, slide_by_xla

lecun = nn.initializers.lecun_normal(in_axis=-1, out_axis=-2)


def _affine(module: nn.Module, outputs: int, inputs: int) -> tuple[Array, Array]:
    kernel = module.param("kernel", lecun, (outputs, inputs))
    return kernel, module.param("bias", nn.initializers.zeros, (outputs, 1))


class Dense(nn.Module):
    """``flax.linen.Dense`` on the first axis."""

    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "inputs batch"]) -> Float[Array, "width batch"]:
        kernel, bias = _affine(self, self.width, len(x))
        return kernel @ x + bias


class ConvRelu(nn.Module):
    """An unpadded convolution over time, then ReLU."""

    width: int
    size: int = 5

    @nn.compact
    def __call__(self, x: Float[Array, "time inputs batch"]) -> Float[Array, "_ width batch"]:
        kernel, bias = _affine(self, self.width, self.size * x.shape[1])
        on_cpu, elsewhere = (functools.partial(f, relu=True) for f in (slide, slide_by_xla))
        return lax.platform_dependent(x, kernel, bias, cpu=on_cpu, default=elsewhere)


def sigmoid(x: Array) -> Array:
    """The logistic function by way of ``tanh``, which XLA fuses and vectorises better."""
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


@jax.custom_jvp
def cubic_swish(x: Array) -> Array:
    """SiLU with a cubic smoothstep for its sigmoid: about as accurate, and far cheaper."""
    u = jnp.clip(x * (1 / 3), -1, 1)
    return x * (0.5 + u * (0.75 - 0.25 * u * u))


@cubic_swish.defjvp
def _cubic_swish_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    u = jnp.clip(primals[0] * (1 / 3), -1, 1)
    return cubic_swish(*primals), tangents[0] * (0.5 + u * (1.5 - u * u))


def _recur(step: Callable, state: object, x: Array) -> tuple:
    """Scan over time, keeping only matrix products for the backward pass.

    Gates are cheaper to compute again than to fetch from memory.
    """
    return lax.scan(jax.checkpoint(step, policy=jax.checkpoint_policies.dots_saveable), state, x)


def _with_ones(x: Array) -> Array:
    """Append a row of ones, so that the bias and its gradient ride in the matrix product."""
    return jnp.concatenate([x, jnp.ones_like(x[:1])])


class LSTMLayer(nn.Module):
    """``flax.linen.LSTMCell`` over time. Returns the last output and all of them."""

    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "time inputs batch"]) -> tuple[Array, Array]:
        kernel = jnp.hstack(_affine(self, 4 * self.width, self.width + x.shape[1]))

        def step(state: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], Array]:
            h, c = state
            i, f, g, o = jnp.split(kernel @ _with_ones(jnp.concatenate([h, x])), 4)
            c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
            h = sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        zeros = jnp.zeros((self.width, x.shape[2]), x.dtype)
        (last, _), outputs = _recur(step, (zeros, zeros), x)
        return last, outputs


class GRULayer(nn.Module):
    """``flax.linen.GRUCell`` over time. Returns the last output and all of them."""

    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "time inputs batch"]) -> tuple[Array, Array]:
        kernel = jnp.hstack(_affine(self, 3 * self.width, x.shape[1]))
        recurrent = self.param("recurrent", lecun, (3 * self.width, self.width))
        new_bias = self.param("new_bias", nn.initializers.zeros, (self.width, 1))

        def step(h: Array, x: Array) -> tuple[Array, Array]:
            xr, xz, xn = jnp.split(kernel @ _with_ones(x), 3)
            hr, hz, hn = jnp.split(recurrent @ h, 3)
            new = jnp.tanh(xn + sigmoid(xr + hr) * (hn + new_bias))
            h = new + sigmoid(xz + hz) * (h - new)
            return h, h

        return _recur(step, jnp.zeros((self.width, x.shape[2]), x.dtype), x)
