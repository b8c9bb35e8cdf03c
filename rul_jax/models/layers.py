"""Layers that keep the batch on the last axis.

Each then is a plain ``kernel @ inputs`` over contiguous memory, and its elementwise work runs
along the batch in full vectors. Outputs equal those of the stock Flax layers.
"""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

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
        # Inside a scan on CPU, XLA's own convolution is some twenty times slower.
        conv = conv_by_slices if jax.default_backend() == "cpu" else conv_by_xla
        return conv(x, kernel, bias)


def conv_by_xla(x: Array, kernel: Array, bias: Array) -> Array:
    """`ConvRelu` as one `lax` convolution."""
    kernel = kernel.reshape(len(kernel), -1, x.shape[1])
    layout = ("HCN", "OHI", "HCN")
    return nn.relu(lax.conv_general_dilated(x, kernel, (1,), "VALID", None, None, layout) + bias)


def _patch(x: Array, start: Array | int, size: int) -> Array:
    """``size`` consecutive times as one matrix, which in this layout is one run of memory."""
    return lax.dynamic_slice_in_dim(x, start, size).reshape(-1, x.shape[-1])


@jax.custom_vjp
def conv_by_slices(x: Array, kernel: Array, bias: Array) -> Array:
    """`ConvRelu` as one cache-sized product per time.

    Autodiff would store every patch and scatter its gradient; the backward pass here does neither.
    """
    size = kernel.shape[1] // x.shape[1]
    times = jnp.arange(len(x) - size + 1)
    return lax.map(lambda t: nn.relu(kernel @ _patch(x, t, size) + bias), times)


def _conv_forward(x: Array, kernel: Array, bias: Array) -> tuple[Array, tuple[Array, ...]]:
    y = conv_by_slices.fun(x, kernel, bias)
    return y, (x, kernel, y)


def _conv_backward(saved: tuple[Array, ...], dy: Array) -> tuple[Array, Array, Array]:
    x, kernel, y = saved
    size, (_, channels, batch) = len(x) - len(y) + 1, x.shape
    dy = jnp.where(y > 0, dy, 0)
    transposed = lax.optimization_barrier(kernel.T)  # once, rather than within every product

    def accumulate(t: Array, total: Array) -> Array:
        return total + (_patch(x, t, size) @ dy[t].T).ravel()  # flat, or XLA transposes each sum

    def overlap_add(pending: Array, dy: Array) -> tuple[Array, Array]:
        # A patch's first time is now complete; the others wait for the patches still to come.
        patch = transposed @ dy
        rest = [patch[channels:-channels] + pending[channels:], patch[-channels:]]
        return jnp.concatenate(rest), patch[:channels] + pending[:channels]

    d_kernel = lax.fori_loop(0, len(y), accumulate, jnp.zeros(kernel.size, kernel.dtype))
    pending, complete = lax.scan(overlap_add, jnp.zeros_like(_patch(x, 0, size - 1)), dy)
    dx = jnp.concatenate([complete, pending.reshape(-1, channels, batch)])
    return dx, d_kernel.reshape(-1, len(kernel)).T, dy.sum((0, 2))[:, None]


conv_by_slices.defvjp(_conv_forward, _conv_backward)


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
