import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rul_jax import losses
from rul_jax.constants import constants_of

D = np.array([-70.0, -30, -7, -0.5, 0.5, 7, 30, 70])
T = np.array([130.0, 125, 90, 60, 40, 20, 5, 0])
LATE, W = D > 0, 2 - np.minimum(T, 125) / 125
SCALE, ALPHA, INSIDE = np.where(LATE, 10, -13), np.where(LATE, 1.3, 1), np.clip(D, -50, 50)
NASA_SLOPE = np.exp(INSIDE / SCALE) / SCALE
NASA = np.expm1(INSIDE / SCALE) + NASA_SLOPE * (D - INSIDE)
SQUARE = (np.e - 1) / 130

# Each loss at its defaults: value, then derivative by the prediction.
FORMULAS = {
    "mse": (D**2, 2 * D),
    "nasa": (NASA, NASA_SLOPE),
    "nasa_clipped": (np.expm1(INSIDE / SCALE), NASA_SLOPE * (abs(D) < 50)),
    "asymmetric_mse": (ALPHA * D**2, 2 * ALPHA * D),
    "hybrid": (D**2 + np.maximum(D, 0) ** 2, 2 * D + 2 * np.maximum(D, 0)),
    "weighted_asymmetric_mse": (W / W.mean() * ALPHA * D**2, W / W.mean() * ALPHA * 2 * D),
    "blend": ((SQUARE * D**2 + NASA) / 2, (2 * SQUARE * D + NASA_SLOPE) / 2),
    "pinball": (np.maximum(-0.4 * D, 0.6 * D), np.where(LATE, 0.6, -0.4)),
    "linex": (np.exp(D / 10) - D / 10 - 1, np.expm1(D / 10) / 10),
    "asymmetric_huber": (
        ALPHA * np.where(abs(D) < 10, D**2 / 2, 10 * (abs(D) - 5)),
        ALPHA * np.clip(D, -10, 10),
    ),
}
every_loss = pytest.mark.parametrize("name", losses.LOSSES)


@every_loss
def test_value_and_gradient_follow_the_formula(name):
    loss, (value, slope) = losses.LOSSES[name], FORMULAS[name]
    assert_allclose(jax.jit(loss)(T + D, T), value, rtol=2e-5)
    assert_allclose(jax.grad(lambda p: loss(p, T).sum())(T + D), slope, rtol=2e-5)


@pytest.mark.parametrize("name", [name for name in losses.LOSSES if name != "mse"])
def test_constants_can_be_mapped_and_differentiated(name):
    def total(constants):
        return losses.LOSSES[name](T + D, T, **constants).sum()

    with jax.enable_x64(True):
        defaults = {k: v.default for k, v in constants_of(losses.LOSSES[name], after=2).items()}
        grid = {key: value * np.array([0.83, 1.21]) for key, value in defaults.items()}
        values, grads = jax.jit(jax.vmap(jax.value_and_grad(total)))(grid)
        for i in range(2):
            point = {key: column[i] for key, column in grid.items()}
            assert_allclose(values[i], total(point))
            for key, x in point.items():
                step = (total(point | {key: x + 1e-6}) - total(point | {key: x - 1e-6})) / 2e-6
                assert_allclose(grads[key][i], step, rtol=1e-4, atol=1e-5)


def test_nasa_table():
    sizes, zeros = np.array([5, 10, 15, 20, 30]), np.zeros(5)
    assert_allclose(losses.nasa(-sizes, zeros), [0.4690, 1.1581, 2.1704, 3.6574, 9.0512], atol=1e-4)
    assert_allclose(losses.nasa(sizes, zeros), [0.6487, 1.7183, 3.4817, 6.3891, 19.0855], atol=1e-4)


@pytest.mark.parametrize("scale", [0.5, 1, 10, 100, 1000])
def test_nasa_gradient_survives_huge_errors(scale):
    d = jnp.array([-1e4, -100, 100, 1e4])
    grad = jax.grad(lambda p: losses.nasa(p, 0 * d, early_scale=scale, late_scale=scale).sum())(d)
    assert np.isfinite(grad**2).all()
    assert (np.sign(grad) == np.sign(d)).all()


@every_loss
def test_inputs(name):
    loss, p, t = losses.LOSSES[name], np.uint8([3, 40]), np.uint8([9, 20])
    expected = loss(jnp.array([3.0, 40]), jnp.array([9.0, 20]))
    assert_allclose(loss(p, t), expected)
    assert_allclose(loss(pd.Series(p, index=[7, 3]), pd.Series(t)), expected)
    with pytest.raises(ValueError, match=r"\(2, 1\).*\(2,\)"):
        loss(p[:, None], t)


@every_loss
def test_losses_grow_away_from_the_target(name):
    d = np.sort(np.random.default_rng(0).uniform(0, 200, 100))
    for side in (-d, d):
        values = losses.LOSSES[name](50 + side, np.full(100, 50))
        assert values.min() >= 0
        assert (np.diff(values) >= 0).all()


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal(gamma):
    p = np.array([[0.7, 0.2, 0.1], [0.7, 0.2, 0.1]])
    expected = -((1 - p[0, [0, 2]]) ** gamma) * np.log(p[0, [0, 2]])
    assert_allclose(losses.focal(np.log(p), np.array([0, 2]), gamma=gamma), expected, rtol=1e-5)
    certain = jax.grad(lambda z, g: losses.focal(z, 0, gamma=g), (0, 1))(
        jnp.array([99.0, 0]), 1.0 * gamma
    )
    assert all(np.isfinite(grad).all() for grad in certain)


class TestUnderEveryTransformation(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_values_and_slopes(self):
        for name, (values, slopes) in FORMULAS.items():
            loss = losses.LOSSES[name]
            assert_allclose(self.variant(loss)(T + D, T), values, rtol=1e-4)
            slope = jax.grad(lambda p, t, loss=loss: loss(p, t).sum())
            assert_allclose(self.variant(slope)(T + D, T), slopes, rtol=1e-4, atol=1e-7)
