import numpy as np
import pytest
from pytest import approx

from rul_jax import metrics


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
