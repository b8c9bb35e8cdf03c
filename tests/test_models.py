"""Each shipped backbone against the same network made of stock Flax layers."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rul_jax import models
from rul_jax.models import layers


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


def test_cpu_and_accelerator_convolutions_agree():
    rng = np.random.default_rng(0)
    args = [rng.normal(size=shape).astype(np.float32) for shape in ((9, 3, 4), (6, 15), (6, 1))]
    assert_same_function(layers.conv_by_slices, layers.conv_by_xla, *args)


@pytest.mark.parametrize("name", models.NETWORKS)
def test_dropout_acts_in_training_only(name):
    plain, dropping = (models.as_backbone(models.NETWORKS[name](dropout=rate)) for rate in (0, 0.5))
    x, key = jnp.ones((4, 10, 3)), jax.random.key(0)
    weights = jax.jit(plain.init)(key, x)
    evaluated, trained = (jax.jit(dropping.apply)(*weights, x, k)[0] for k in (None, key))
    assert_allclose(evaluated, jax.jit(plain.apply)(*weights, x, key)[0])
    assert not np.allclose(evaluated, trained)
