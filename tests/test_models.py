"""Each shipped backbone against the same network made of stock Flax layers."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

from rul_jax import models
from rul_jax.models import convolution


def dense(p, x):
    params = {"kernel": p["kernel"].T, "bias": p["bias"][:, 0]}
    return nn.Dense(len(p["bias"])).apply({"params": params}, x)


def mlp(p, x):
    x = x.reshape(len(x), -1)
    for layer in p.values():
        x = dense(layer, x)
        t = jnp.clip(x / 6 + 0.5, 0, 1)
        x *= 3 * t**2 - 2 * t**3
    return x


def cnn(p, x):
    for layer in (p["ConvRelu_0"], p["ConvRelu_1"]):
        params = {
            "kernel": layer["kernel"].T.reshape(5, x.shape[-1], -1),
            "bias": layer["bias"][:, 0],
        }
        x = nn.relu(nn.Conv(len(layer["bias"]), (5,), padding="VALID").apply({"params": params}, x))
    return nn.relu(dense(p["Dense_0"], x.reshape(len(x), -1)))


def lstm(p, x):
    for layer in p.values():
        width, cell = len(layer["bias"]) // 4, {}
        gates = zip("ifgo", jnp.split(layer["kernel"], 4), jnp.split(layer["bias"], 4), strict=True)
        for gate, kernel, bias in gates:
            cell[f"h{gate}"] = {"kernel": kernel[:, :width].T, "bias": bias[:, 0]}
            cell[f"i{gate}"] = {"kernel": kernel[:, width:].T}
        x = nn.RNN(nn.LSTMCell(width)).apply({"params": {"cell": cell}}, x)
    return x[:, -1]


def gru(p, x):
    for layer in p.values():
        parts, cell = (jnp.split(layer[name], 3) for name in ("kernel", "bias", "recurrent")), {}
        for gate, kernel, bias, recurrent in zip("rzn", *parts, strict=True):
            cell[f"i{gate}"] = {"kernel": kernel.T, "bias": bias[:, 0]}
            cell[f"h{gate}"] = {"kernel": recurrent.T}
        cell["hn"]["bias"] = layer["new_bias"][:, 0]
        x = nn.RNN(nn.GRUCell(len(layer["new_bias"]))).apply({"params": {"cell": cell}}, x)
    return x[:, -1]


def attention(p, x):
    x = x @ p["embed"].T + p["position"]
    width = x.shape[-1]

    def heads(kernel, bias):
        return {"kernel": kernel.T.reshape(width, 2, -1), "bias": bias.reshape(2, -1)}

    params = {
        "query": heads(p["query"]["kernel"], p["query"]["bias"]),
        "key": heads(p["key"], jnp.zeros(width)),
        "value": heads(p["value"], jnp.zeros(width)),
        "out": {
            "kernel": p["out"]["kernel"].T.reshape(2, -1, width),
            "bias": p["out"]["bias"][:, 0],
        },
    }
    x += nn.MultiHeadDotProductAttention(2).apply({"params": params}, x)
    x = nn.LayerNorm().apply({"params": p["LayerNorm_0"]}, x)
    x += dense(p["down"], nn.relu(dense(p["up"], x)))
    return nn.LayerNorm().apply({"params": p["LayerNorm_1"]}, x)[:, -1]


def assert_same_function(ours, stock, *args):
    def value_and_grads(function):
        both = jax.value_and_grad(lambda *a: jnp.sin(function(*a)).sum(), range(len(args)))
        return jax.tree.leaves(jax.jit(lambda *a: (function(*a), both(*a)))(*args))

    with jax.default_matmul_precision("highest"):
        for found, expected in zip(value_and_grads(ours), value_and_grads(stock), strict=True):
            assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("stock", [mlp, cnn, lstm, gru, attention])
def test_outputs_and_gradients_equal_stock_flax(stock):
    rng = np.random.default_rng(0)
    module = models.NETWORKS[stock.__name__](hidden=(8, 6, 4) if stock is cnn else (8, 6))
    x = rng.normal(size=(7, 12, 3)).astype(np.float32)
    shapes = jax.eval_shape(module.init, jax.random.key(0), x)["params"]
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.4, leaf.shape).astype(np.float32), shapes)
    assert_same_function(lambda p, x: module.apply({"params": p}, x), stock, params, x)


@pytest.mark.parametrize("relu", [False, True])
def test_cpu_and_accelerator_convolutions_agree(relu):
    rng = np.random.default_rng(0)
    args = [rng.normal(size=shape).astype(np.float32) for shape in ((9, 3, 4), (6, 15), (6, 1))]
    assert_same_function(
        lambda *a: convolution.slide(*a, relu), lambda *a: convolution.slide_by_xla(*a, relu), *args
    )


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 4},
        {"kernel_size": 2, "padding": "VALID", "use_bias": False},
        {"kernel_size": 1},
        {"kernel_size": 3, "strides": 2},
        {"kernel_size": 3, "kernel_dilation": 2, "padding": "CAUSAL"},
        {"kernel_size": 3, "input_dilation": 2, "padding": 1},
        {"kernel_size": 3, "feature_group_count": 2, "padding": "CIRCULAR"},
        {"kernel_size": (4, 1)},
        {"kernel_size": (3, 2), "strides": (1, 2), "padding": "VALID"},
        {"kernel_size": (1, 3), "kernel_dilation": (1, 2)},
    ],
    ids=str,
)
def test_a_stock_convolution_becomes_products_that_give_the_same(options):
    module = nn.Sequential([nn.Conv(6, **options)])
    space = (9, 5)[: np.size(options["kernel_size"])]
    x = np.random.default_rng(0).normal(size=(3, *space, 4)).astype(np.float32)
    backbone = models.as_backbone(module)
    params, state = jax.jit(backbone.init)(jax.random.key(0), x)

    def ours(params, x):
        return backbone.apply(params, state, x, None)[0]

    def stock(params, x):
        return module.apply({"params": params}, x)

    assert_same_function(ours, stock, params, x)
    assert platforms_with_convolutions(ours, params, x) == ["cuda"]
    assert platforms_with_convolutions(stock, params, x) == ["cpu", "cuda"]


def test_an_nnx_convolution_becomes_products_too():
    def build(width, rngs):
        return nnx.Sequential(nnx.Conv(width, 6, 3, rngs=rngs))

    x, key = jax.random.normal(jax.random.key(1), (3, 9, 4)), jax.random.key(0)
    backbone = models.as_backbone(build)
    weights = backbone.init(key, x)
    assert_allclose(backbone.apply(*weights, x, None)[0], build(4, nnx.Rngs(key))(x), atol=1e-3)
    assert platforms_with_convolutions(lambda x: backbone.apply(*weights, x, None), x) == ["cuda"]


def platforms_with_convolutions(function, *args):
    traced = jax.jit(function).trace(*args)
    texts = {x: traced.lower(lowering_platforms=(x,)).as_text() for x in ("cpu", "cuda")}
    return [platform for platform, text in texts.items() if "stablehlo.convolution" in text]


@pytest.mark.parametrize("name", models.NETWORKS)
def test_dropout_acts_in_training_only(name):
    plain, dropping = (models.as_backbone(models.NETWORKS[name](dropout=rate)) for rate in (0, 0.5))
    x, key = jnp.ones((4, 10, 3)), jax.random.key(0)
    weights = jax.jit(plain.init)(key, x)
    evaluated, trained = (jax.jit(dropping.apply)(*weights, x, k)[0] for k in (None, key))
    assert_allclose(evaluated, jax.jit(plain.apply)(*weights, x, key)[0])
    assert not np.allclose(evaluated, trained)
