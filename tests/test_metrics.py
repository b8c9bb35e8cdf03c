import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

from rul_jax import losses, metrics


@pytest.mark.parametrize(
    ("bias", "rmse", "score"), [(0, 8.08, 99.3), (6, 10.34, 180.1), (-6, 9.77, 111.4)]
)
def test_published_example(bias, rmse, score):
    d = np.random.RandomState(0).normal(bias, 8, 100)
    assert metrics.rmse(d, 0 * d) == approx(rmse, abs=0.005)
    assert metrics.nasa_score(d, 0 * d) == approx(score, abs=0.05)


def test_agreement_with_float64():
    rng = np.random.default_rng(0)
    t = rng.uniform(1, 125, 100_000)
    d = rng.normal(2, 25, t.shape)
    terms = np.where(d < 0, np.exp(-d / 13), np.exp(d / 10)) - 1
    percent = -100 * d / t
    expected = {
        metrics.rmse: np.sqrt(np.mean(d**2)),
        metrics.mae: np.abs(d).mean(),
        metrics.bias: d.mean(),
        metrics.late_share: np.mean(d > 0),
        metrics.nasa_score: terms.sum(),
        metrics.mean_nasa_score: terms.mean(),
        metrics.phm2012_score: np.exp(np.log(0.5) * np.maximum(-percent / 5, percent / 20)).mean(),
        metrics.phm2021_score: (np.sqrt(np.mean(d**2)) + terms.mean()) / 2,
    }
    for metric, value in expected.items():
        assert metric(t + d, t) == approx(value, rel=1e-5), metric.__name__


def test_phm2012_at_a_target_of_zero():
    assert metrics.phm2012_score([0, 1, 105, 80], [0, 0, 100, 100]) == approx(
        (1 + 0 + 0.5 + 0.5) / 4
    )


def test_trajectory_metrics():
    rul = np.array([40, 30, 20, 10, 0])
    predictions = rul + np.array([1, 9, -3, 2, 0])
    assert metrics.prognostic_horizon(predictions, rul, band=4) == 20
    assert metrics.prognostic_horizon(rul + 5, rul, band=4) == 0
    assert metrics.relative_accuracy(predictions, rul) == approx(0.85)
    assert metrics.alpha_lambda(predictions, rul)
    assert not metrics.alpha_lambda(predictions, rul, at=0.25)
    assert metrics.convergence(rul + 6, rul) == approx(np.hypot(20, 3))  # a rectangle's centroid
    assert metrics.convergence(rul, rul) == 0


def test_macro_f1_skips_absent_classes():
    assert metrics.macro_f1([0, 0, 1, 1], [0, 1, 1, 1], classes=3) == approx((2 / 3 + 4 / 5) / 2)


RUL = np.array([40.0, 30, 20, 10, 0])
HORIZON = functools.partial(metrics.prognostic_horizon, band=4)
TRAJECTORY = [HORIZON, metrics.relative_accuracy, metrics.alpha_lambda, metrics.convergence]
OF_ANY_SHAPE = [metrics.rmse, metrics.mae, metrics.bias, metrics.late_share, metrics.nasa_score]
OF_ANY_SHAPE += [metrics.mean_nasa_score, metrics.phm2012_score, metrics.phm2021_score]
F1 = functools.partial(metrics.macro_f1, classes=50)


@pytest.mark.parametrize("metric", [*OF_ANY_SHAPE, *TRAJECTORY, F1])
def test_every_metric_maps_and_compiles_and_passes_no_bad_input(metric):
    predictions = RUL + np.random.default_rng(0).integers(0, 6, (3, 5))
    mapped = jax.jit(jax.vmap(metric, (0, None)))(predictions, RUL)
    assert mapped.tolist() == approx([metric(each, RUL).item() for each in predictions], rel=1e-5)
    lost = metric(np.where(RUL == 20, np.nan, RUL), RUL)
    assert not lost if metric is metrics.alpha_lambda else np.isnan(lost)
    with pytest.raises(ValueError, match="shape"):
        metric(RUL[:, None], RUL)


@pytest.mark.parametrize("metric", TRAJECTORY)
def test_a_trajectory_has_one_axis(metric):
    with pytest.raises(ValueError, match="one unit's rows"):
        metric(RUL[:, None], RUL[:, None])


def test_large_integers_and_labels_that_are_no_class():
    large = np.array([2**33, 2**40])
    assert metrics.mae(large + np.array([3, -5]), large) == 4
    assert metrics.mae(jnp.zeros(2), large) == approx(large.mean())
    assert np.isnan(metrics.macro_f1([0, 3], [0, 1], classes=3))
    assert np.isnan(losses.focal(np.zeros((3, 2)), [1, 2, -1])).tolist() == [False, True, True]


@pytest.mark.parametrize("loss", [losses.nasa, losses.blend])
@pytest.mark.parametrize("mode", [jax.jacrev, jax.jacfwd])
def test_the_gradient_by_a_scale_is_right_with_no_linear_part(loss, mode):
    def at(late_scale, linear_beyond):
        return loss(RUL + 20, RUL, late_scale=late_scale, linear_beyond=linear_beyond)[0]

    assert mode(at)(10.0, np.inf) == approx(mode(at)(10.0, 50.0))
    if loss is losses.nasa:
        assert mode(at)(10.0, np.inf) == approx(-0.2 * np.exp(2))
