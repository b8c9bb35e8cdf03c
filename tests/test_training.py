import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from pytest import approx

from rul_jax import InputError, losses
from rul_jax.models import MLP, as_backbone
from rul_jax.training import (
    OBJECTIVES,
    Constants,
    DistributionHead,
    PointHead,
    Recipe,
    Rows,
    fit,
    forward,
    gaba,
    initialise,
    sample_rows,
    solve_last_layer,
)
from rul_jax.training.optimizer import scale_by_ema_norm

KEY = jax.random.key(0)


class Constant(nn.Module):
    width: int = 1

    @nn.compact
    def __call__(self, x):
        return jnp.tile(self.param("level", nn.initializers.zeros, (self.width,)), (len(x), 1))


def rows(rul, censored=False):
    count = len(rul)
    features = jnp.stack([rul / 100, jnp.ones(count)], axis=1)
    return Rows(
        features, jnp.zeros(count, int), rul, jnp.full(count, censored), jnp.arange(count), count
    )


def settle(head, data, width=1, **constants):
    def optimizer(steps):
        return optax.adam(optax.cosine_decay_schedule(0.05, steps))

    recipe = Recipe(as_backbone(Constant(width)), 1500, head, optimizer=optimizer, batch=512)
    constants = {"cap": 125.0} | constants
    weights = jax.jit(lambda: fit(recipe, constants, KEY, data).weights)()
    return forward(recipe, weights, constants, data.features[:1])[0][0]


optima = pytest.mark.parametrize(
    ("loss", "constants", "optimum"),
    [
        (losses.mse, {}, 50),
        (losses.pinball, {"quantile": 0.2}, 20),
        (losses.asymmetric_mse, {"alpha_late": 4.0}, 100 / 3),  # a uniform's 0.2 expectile
        (losses.linex, {"late_scale": 25.0}, -25 * np.log((1 - np.exp(-4)) / 4)),
    ],
)


@optima
def test_a_constant_model_finds_the_analytic_optimum(loss, constants, optimum):
    found = settle(PointHead((loss,)), rows(jnp.linspace(0, 100, 2001)), **constants)
    assert found.item() == approx(optimum, abs=0.6)


def test_a_distribution_learns_the_labels_mean_and_spread():
    rul = jnp.asarray(np.random.default_rng(0).normal(60, 12, 4000), jnp.float32)
    assert_allclose(settle(DistributionHead(), rows(rul), width=4), [60, 12], atol=0.7)


@pytest.mark.parametrize("head", [PointHead((losses.mse,)), DistributionHead()])
def test_censored_rows_are_only_lower_bounds(head):
    def estimate(bound):
        data = rows(jnp.repeat(jnp.array([60.0, bound]), 500), jnp.arange(1000) >= 500)
        return settle(head, data, width=4)[0]

    assert estimate(20) == approx(60, abs=1.5)
    assert estimate(100) > 75


def test_gaba_worked_example():
    update = jax.jit(
        lambda norms, state: gaba.update(norms, state, smoothing=0.5, floor=0.2, warmup=2)
    )
    state, seen = gaba.init(2), []
    for norms in ([9, 1], [9, 1], [3, 1], [1, 0], [0, 0]):
        weights, state = update(jnp.array(norms, float), state)
        seen.append(weights[0])
    # Two of warm-up; half-way to 1/4; half-way to 0 is 3/16, which is floored; half-way to 1/2.
    assert_allclose(seen, [0.5, 0.5, 3 / 8, 0.2 / (0.2 + 13 / 16), 11 / 32], rtol=1e-6)


def test_gaba_defaults_three_tasks_and_no_gradient():
    norms = jnp.array([1.0, 2, 4])
    _, history = jax.lax.scan(lambda s, _: gaba.update(norms, s)[::-1], gaba.init(3), length=2000)
    assert_allclose(history[:100], 1 / 3, rtol=1e-6)
    assert_allclose(history[100], 0.99 / 3 + 0.01 * np.array([4, 2, 1]) / 7, rtol=1e-5)
    assert_allclose(history[-1], np.array([4, 2, 1]) / 7, rtol=1e-4)
    assert not jax.grad(lambda n: gaba.update(n, gaba.init(3), warmup=0)[0][0])(norms).any()


@pytest.mark.parametrize("name", ["fixed", "amnl", "gaba", "grace"])
def test_one_step_of_each_objective_follows_its_formula(name):
    data = rows(jnp.array([25.0]))  # every batch is this one critical row
    constants = {"smoothing": 0.0, "warmup": 0, "floor": 0.0} if name[0] == "g" else {}

    def after_one_step(rate):
        head, optimizer = PointHead((losses.mse,)), lambda: optax.sgd(rate)
        recipe = Recipe(as_backbone(MLP((4,))), 1, head, OBJECTIVES[name], optimizer, batch=2)
        return recipe, jax.jit(lambda: fit(recipe, constants, KEY, data))()

    (recipe, start), (_, moved) = after_one_step(0.0), after_one_step(1e-3)

    def tasks(params):
        rul, health = forward(
            recipe, start.weights._replace(params=params), constants, data.features
        )
        w = 1.8 if name in ("amnl", "grace") else 1
        return jnp.stack([w * (rul[0, 0] - 25) ** 2, -jax.nn.log_softmax(health)[0, 2]])

    params = start.weights.params
    grads = [jax.grad(lambda p, i=i: tasks(p)[i])(params) for i in range(2)]
    norms = np.array([optax.tree.norm(g["backbone"]) for g in grads])
    weights = norms[::-1] / norms.sum() if name in ("gaba", "grace") else [0.5, 0.5]
    assert_allclose(jnp.concatenate(moved.trace), [tasks(params), weights, norms], rtol=1e-3)
    expected = jax.tree.map(
        lambda p, a, b: p - 1e-3 * (weights[0] * a + weights[1] * b), params, *grads
    )
    jax.tree.map(
        lambda a, b: assert_allclose(a, b, rtol=1e-3, atol=1e-6), moved.weights.params, expected
    )


def test_an_overflown_optimiser_is_reported_stalled():
    head = PointHead((lambda p, t, *, size: size * (p - t) ** 2,))
    recipe = Recipe(as_backbone(MLP((4,))), 20, head, optimizer=lambda: optax.adam(1e-3))
    member = jax.vmap(
        lambda size: fit(recipe, {"cap": 125.0, "size": size}, KEY, rows(jnp.arange(99.0)))
    )
    assert member(jnp.array([1, 1e20, 0])).stalled.tolist() == [False, True, True]


@pytest.mark.parametrize("width", [1, 4, 100])
@optima
def test_solving_the_last_layer_finds_each_group_its_optimum(loss, constants, optimum, width):
    class Spread(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(width)(x[:, :1])

    group = jnp.arange(20_002) % 2
    rul = jnp.repeat(jnp.linspace(0, 100, 10_001), 2) + 20 * group
    data = rows(rul)._replace(features=jnp.stack([group, group], 1).astype(float))
    on_mse = Recipe(as_backbone(Spread()), 1, PointHead((losses.mse,)))
    recipe = Recipe(on_mse.backbone, 1, PointHead((loss,)))

    @jax.jit
    def solved():
        start = initialise(recipe, KEY, data.features[:2])
        sample = sample_rows(on_mse, start, Constants(), data, 4096)
        weights = solve_last_layer(recipe, start, Constants(loss=constants), data, sample)
        return forward(recipe, weights, {}, data.features[:2])[0][:, 0]

    assert_allclose(solved(), [optimum, optimum + 20], atol=1.5)


def test_a_sample_keeps_rare_rows_and_is_unbiased():
    rul = np.random.default_rng(0).normal(80, 5, 50_000).astype(np.float32)
    rul[::5000] = 2
    data = rows(jnp.asarray(rul))._replace(size=40_000)
    recipe = Recipe(as_backbone(Constant()), 1, PointHead((losses.mse,)))
    sample = sample_rows(
        recipe, initialise(recipe, KEY, data.features[:2]), Constants(), data, 2048
    )
    assert sample.rows.max() < 40_000
    assert sample.weights @ (rul[sample.rows] == 2) == approx(8 / 40_000, rel=1e-4)
    assert sample.weights @ rul[sample.rows] == approx(rul[:40_000].mean(), rel=0.02)
    assert 40 * sample.error == approx(np.sqrt(np.mean((rul[:40_000] - 80) ** 2)), rel=1e-3)


def test_scaled_gradients_keep_a_rare_batch_at_its_full_weight():
    scale = scale_by_ema_norm(memory=0.5)
    state, seen = scale.init(None), []
    for gradient in (4.0, 2.0, 300.0):
        update, state = scale.update(jnp.array([gradient]), state)
        seen.append(update.item())
    assert seen == approx([1, 2 / 4, 300 / 3])


def test_each_part_keeps_its_own_constants():
    seen = {}

    def loss(predictions, targets, *, eps=5.0, gamma=2.0):
        seen["loss"] = eps, gamma
        return (predictions - targets) ** 2

    def optimizer(eps=1e-8):
        seen["optimizer"] = eps
        return optax.adam(1e-3, eps=eps)

    recipe = Recipe(as_backbone(MLP((4,))), 1, PointHead((loss,)), OBJECTIVES["fixed"], optimizer)

    def constants_seen(constants):
        jax.eval_shape(lambda: fit(recipe, constants, KEY, rows(jnp.arange(9.0))))
        return seen["loss"], seen["optimizer"]

    assert constants_seen({}) == ((5, 2), 1e-8)
    assert constants_seen({"eps": 3, "objective.gamma": 1}) == ((3, 2), 1e-8)
    assert constants_seen({"optimizer.eps": 0.1, "loss.gamma": 1}) == ((5, 1), 0.1)
    assert constants_seen(Constants(optimizer={"eps": 0.2})) == ((5, 2), 0.2)
    with pytest.raises(InputError, match="unknown constant 'esp'"):
        constants_seen({"esp": 1})
    with pytest.raises(InputError, match="unknown optimizer constant 'gamma'"):
        constants_seen(Constants(optimizer={"gamma": 1}))


def test_a_capped_label_is_a_floor_or_a_target_as_asked():
    data = rows(jnp.repeat(jnp.array([60.0, 200.0]), 500))._replace(
        features=jnp.eye(2).repeat(500, 0)
    )
    over = jnp.full((1000, 1), 130.0)
    free, plain = (
        PointHead((losses.mse,), free_overshoot=free, scale_output=False).loss(
            over, data.labels(data.pool), Constants()
        )
        for free in (True, False)
    )
    assert (free[0], free[-1], plain[0], plain[-1]) == (4900, 0, 4900, 25)
