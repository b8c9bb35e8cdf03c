"""Convolutions as matrix products, for the CPU.

Inside a scan on CPU, the gradient of XLA's own convolution is some twenty times slower than this.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Series = Float[Array, "time channels batch"]
Kernel = Float[Array, "outputs size*channels"]
Bias = Float[Array, "outputs 1"]


def _patch(x: Series, start: Array | int, size: int) -> Array:
    """``size`` consecutive times as one matrix, which in this layout is one run of memory."""
    return lax.dynamic_slice_in_dim(x, start, size).reshape(size * x.shape[1], x.shape[2])


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def slide(x: Series, kernel: Kernel, bias: Bias, relu: bool) -> Series:
    """An unpadded convolution over time, as one cache-sized product per time.

    Autodiff would store every patch and scatter its gradient; the backward pass here does neither.
    """
    size = kernel.shape[1] // x.shape[1]

    def at(time: Array) -> Array:
        y = kernel @ _patch(x, time, size) + bias
        return jax.nn.relu(y) if relu else y

    return lax.map(at, jnp.arange(len(x) - size + 1))


def _slide_forward(x: Series, kernel: Kernel, bias: Bias, relu: bool) -> tuple[Series, tuple]:
    y = slide.fun(x, kernel, bias, relu)
    return y, (x, kernel, y)


def _slide_backward(relu: bool, saved: tuple, dy: Series) -> tuple[Series, Kernel, Bias]:
    x, kernel, y = saved
    if relu:
        dy = jnp.where(y > 0, dy, 0)
    size = len(x) - len(y) + 1

    def accumulate(time: Array, total: Array) -> Array:
        # The sum is kept flat, or XLA transposes it at every time.
        return total + (_patch(x, time, size) @ dy[time].T).ravel()

    d_kernel = lax.fori_loop(0, len(y), accumulate, jnp.zeros(kernel.size, kernel.dtype))
    d_bias = dy.sum((0, 2))[:, None]
    return _overlap_add(x, kernel, dy), d_kernel.reshape(-1, len(kernel)).T, d_bias


def _overlap_add(x: Series, kernel: Kernel, dy: Series) -> Series:
    """The gradient by ``x``. A patch completes its first time; its others wait for later ones."""
    _, channels, batch = x.shape
    transposed = lax.optimization_barrier(kernel.T)  # once, rather than within every product

    def step(pending: Array, dy: Array) -> tuple[Array, Array]:
        patch = transposed @ dy
        complete = patch[:channels] + pending[:channels]
        waiting = [patch[channels:-channels] + pending[channels:], patch[-channels:]]
        return jnp.concatenate(waiting), complete

    nothing = jnp.zeros_like(_patch(x, 0, len(x) - len(dy)), dy.dtype)
    pending, complete = lax.scan(step, nothing, dy)
    return jnp.concatenate([complete, pending.reshape(-1, channels, batch)])


slide.defvjp(_slide_forward, _slide_backward)


def slide_by_xla(x: Series, kernel: Kernel, bias: Bias, relu: bool) -> Series:
    """`slide` as one `lax` convolution, which is what an accelerator wants."""
    dtype = jnp.result_type(x, kernel)  # a product promotes its factors, and a convolution does not
    x, kernel = x.astype(dtype), kernel.astype(dtype).reshape(len(kernel), -1, x.shape[1])
    layout = ("HCN", "OHI", "HCN")
    y = lax.conv_general_dilated(x, kernel, (1,), "VALID", dimension_numbers=layout) + bias
    return jax.nn.relu(y) if relu else y


def conv_for_device(lhs: Array, rhs: Array, *args: Any, **options: Any) -> Array:
    """`conv_by_products` where a program is compiled for a CPU, and XLA's own elsewhere."""

    def by(convolve: Callable) -> Callable:
        return lambda lhs, rhs: convolve(lhs, rhs, *args, **options)

    on_cpu, elsewhere = by(conv_by_products), by(lax.conv_general_dilated)
    return lax.platform_dependent(lhs, rhs, cpu=on_cpu, default=elsewhere)


def conv_by_products(
    lhs: Float[Array, "batch *space channels"],
    rhs: Float[Array, "*size channels_per_group outputs"],
    window_strides: Sequence[int],
    padding: Any,
    *,
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    feature_group_count: int,
    **_: Any,
) -> Float[Array, "batch *positions outputs"]:
    """What Flax's ``Conv`` layers ask of `lax.conv_general_dilated`, by way of `slide`."""
    reach = [(size - 1) * gap + 1 for size, gap in zip(rhs.shape, rhs_dilation, strict=False)]
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(lhs.shape[1:-1], reach, window_strides, padding)
    pads = [(low, high, gap - 1) for (low, high), gap in zip(padding, lhs_dilation, strict=True)]
    x = lax.pad(lhs, jnp.zeros((), lhs.dtype), [(0, 0, 0), *pads, (0, 0, 0)])

    convolve = functools.partial(_one_group, strides=window_strides, dilation=rhs_dilation)
    if feature_group_count == 1:
        return convolve(x, rhs)
    x, rhs = (a.reshape(*a.shape[:-1], feature_group_count, -1) for a in (x, rhs))
    y = jax.vmap(convolve, in_axes=-2, out_axes=-2)(x, rhs)
    return y.reshape(*y.shape[:-2], -1)


def _one_group(x: Array, kernel: Array, strides: Sequence[int], dilation: Sequence[int]) -> Array:
    """Slide along the first spatial axis; the taps along the others become channels."""
    slides = len(kernel) > 1 and strides[0] == dilation[0] == 1
    sizes = (1, *kernel.shape[1:-2]) if slides else kernel.shape[:-2]
    patches = _taps_as_channels(x, sizes, strides, dilation)
    matrix = kernel.reshape(-1, kernel.shape[-1])
    if not slides:
        return patches @ matrix

    series = jnp.moveaxis(patches, (1, -1), (0, 1))
    no_bias = jnp.zeros((kernel.shape[-1], 1), x.dtype)
    y = slide(series.reshape(*series.shape[:2], -1), matrix.T, no_bias, False)
    return jnp.moveaxis(y.reshape(*y.shape[:2], *series.shape[2:]), (0, 1), (1, -1))


def _taps_as_channels(
    x: Array, sizes: Sequence[int], strides: Sequence[int], dilation: Sequence[int]
) -> Array:
    """At each position, all that a kernel of these ``sizes`` covers, side by side."""
    reach = (np.array(sizes) - 1) * dilation
    room = np.array(x.shape[1:-1]) - reach
    taps = []
    for tap in np.ndindex(*sizes):
        start = np.array(tap) * dilation
        taps.append(x[:, *map(slice, start.tolist(), (start + room).tolist(), strides)])
    return jnp.concatenate(taps, axis=-1)
