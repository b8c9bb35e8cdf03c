import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from conftest import QUICK
from numpy.testing import assert_allclose
from pytest import approx

import rul_jax as rj
from rul_jax import analysis, losses
from rul_jax._arrays import exact
from rul_jax.run.derivatives import has_kink
from rul_jax.survival import Lives


@pytest.mark.parametrize("objectives", [1, 2, 3, 4])
def test_frontier_and_hypervolume_against_brute_force(objectives):
    sets = np.random.default_rng(objectives).integers(0, 9, (6, 25, objectives)).astype(float)
    sets[:, 3, -1], sets[:, 4, 0] = np.nan, -np.inf
    reference = np.array([7, 8, 6, 9])[:objectives]
    cells = np.indices(reference).reshape(objectives, -1).T

    def both(points):
        return analysis.non_dominated(points), analysis.hypervolume(points, reference)

    for points, *traced in zip(sets, *jax.jit(jax.vmap(both))(sets), strict=True):
        finite = np.isfinite(points).all(1)
        no_worse = (points <= points[:, None]).all(2) & finite
        beats = (points < points[:, None]).any(2) | np.tri(len(points), k=-1, dtype=bool)
        front = finite & ~(no_worse & beats).any(1)
        volume = (cells[:, None] >= points[finite]).all(2).any(1).sum()
        for found in (both(points), traced):
            assert (found[0].tolist(), found[1]) == (front.tolist(), volume)


def test_a_large_frontier_keeps_float64_and_a_hypervolume_has_gradients():
    x = 1 + 1e-12 * np.random.default_rng(0).permutation(1500)
    points = np.column_stack([x, -x, np.ones(1500)])
    assert analysis.non_dominated(np.vstack([points, points + 1e-15])).sum() == 1500
    slopes = jax.grad(analysis.hypervolume)(jnp.array([[1.0, 3], [2, 1]]), jnp.array([4.0, 4]))
    assert slopes.tolist() == [[-1, -1], [-2, -2]]


def test_knee_and_attainment():
    points = np.array([[0, 100], [1, 20], [6, 10], [10, 0], [9, 90]])
    assert analysis.knee(points) == 1
    assert analysis.knee(points[:1]) == 0
    reached = analysis.attainment(np.stack([points, points + 1]), np.array([0, 1, 7]))
    assert reached.tolist() == [[100, 20, 10], [np.inf, 101, 11]]


def test_surface_elasticities_and_winners():
    d = np.random.default_rng(0).normal(0, 12, 3001)
    early, late = np.array([5.0, 13, 40]), np.array([4.0, 10])
    expected = [[np.expm1(np.maximum(-d / a, d / b)).sum() for b in late] for a in early]
    assert_allclose(analysis.score_surface(d, 0 * d, early, late), expected, rtol=1e-5)
    found = analysis.elasticities(d, 0 * d)
    x = d[d > 0] / 10
    assert found["late_scale"] == approx(-(x * np.exp(x)).sum() / expected[1][1], rel=1e-4)
    # An error of -5 beats one of +5 just where the early scale is the more lenient.
    winners = analysis.winners(np.array([[-5.0], [5.0]]), np.zeros(1), early, late)
    assert (winners == (early[:, None] < late)).all()


def test_sobol_indices_of_the_ishigami_function():
    x, y, z = np.meshgrid(*[(np.arange(80) + 0.5) * np.pi / 40 - np.pi] * 3, indexing="ij")
    first, total = analysis.sobol_indices(np.sin(x) + 7 * np.sin(y) ** 2 + 0.1 * z**4 * np.sin(x))
    assert_allclose([first, total], [[0.3139, 0.4424, 0], [0.5576, 0.4424, 0.2437]], atol=2e-3)


@pytest.mark.parametrize(
    ("loss", "best"),
    [
        (losses.mse, 61.0),
        (functools.partial(losses.linex, late_scale=10), 61 - 8**2 / 20),
        (functools.partial(losses.pinball, quantile=0.1587), 61 - 8),
    ],
)
def test_decoding_a_normal_distribution(loss, best):
    bins = np.linspace(0, 125, 51)
    p = analysis.normal_bins(np.array([61.0]), np.array([8.0]), bins)
    found = analysis.bayes_decode(p, analysis.loss_table(loss, bins)[None], bins)
    assert found.item() == approx(best, abs=0.15)


def test_lower_bounds_cover_fresh_units_and_need_enough_units():
    rng = np.random.default_rng(0)

    def fleet(units):
        rul = np.tile(np.linspace(120, 0, 40), (units, 1))
        return np.clip(rul * rng.normal(1, 0.15, (units, 1)), 0, 125), rul

    (predictions, rul), covered = fleet(2000), []
    for _ in range(30):
        margins = rj.maintenance.safety_margins(*fleet(60), 125, 0.9)
        covered.append(np.mean(rj.maintenance.lower_bound(predictions, margins, 125) <= rul))
    assert 0.895 <= np.mean(covered) <= 0.94
    assert np.isinf(rj.maintenance.safety_margins(*fleet(8), 125, 0.9)).all()


def test_policy_worked_example():
    rul = np.tile([30.0, 20, 10, 0], (3, 1))
    alarms = rj.maintenance.age_at_alarm(
        rul + np.array([[0], [0], [15]]), 100 - rul, np.array([10, 25])
    )
    assert alarms.tolist() == [[90, 90, np.inf], [80, 80, 90]]
    lives = Lives(np.zeros(3), np.full(3, 100.0), np.ones(3, bool), np.ones(3))
    found = rj.maintenance.outlook(lives, alarms[0], 200, rj.Costs(10, 1), unseen=0)
    assert found == approx((12 / 280, 1 / 3, 10))


def test_sensitivity_of_a_run(run):
    found = rj.sensitivity(run)
    assert found.ranking.winners[16, 16] == run.describe(run.picks["score"])
    assert found.surface[16, 16] == approx(run.table.val_score[run.picks["score"]], rel=1e-4)

    rows = run.results.query("method == 'train' and loss == 'nasa'")
    by_seed = pd.DataFrame(run.validation.metrics.score[rows.index].mean(2), rows.index)
    cells = by_seed.join(rows[["early_scale", "late_scale"]]).melt(["early_scale", "late_scale"])
    shares = found.sobol.set_index(["grid", "metric"]).loc["train nasa", "score"]
    for name in ("early_scale", "late_scale"):
        between = cells.groupby(name).value.mean().var(ddof=0)
        assert shares[name] == approx(between / cells.value.var(ddof=0))
    within = by_seed.var(axis=1, ddof=0).mean()
    assert shares.seed == approx(within / cells.value.var(ddof=0))


@pytest.fixture
def derivatives(data, monkeypatch):
    """In float64 and over a small step, so that no CPU's rounding moves the finite differences."""

    def of(**options):
        run = rj.run_sweep(data, fine_tune=True, **QUICK | options)
        monkeypatch.setattr("rul_jax.run.derivatives._NUDGE", 1e-4)
        with exact():
            return rj.sensitivity(run, derivatives=True, data=data, pick=1).derivatives

    return of


@pytest.mark.parametrize("method", ["branch", "train"])
def test_derivatives_through_training_match_finite_differences(derivatives, method):
    table = derivatives(loss="asymmetric_mse", grid={"alpha_late": [2]}, method=method)
    constants = ["alpha_early", "alpha_late", "learning_rate", "weight_decay"]
    assert table.constant.tolist() == np.repeat(constants, 2).tolist()
    assert_allclose(table.derivative, table["finite difference"], rtol=0.02)
    assert table.derivative.abs().min() > 1e-3


def test_a_loss_with_a_kink_gets_no_derivatives_through_training(run, data):
    trained = run.results.query("method == 'train' and loss == 'nasa'").index[0]
    assert rj.sensitivity(run, derivatives=True, data=data, pick=trained).derivatives.empty
    designs = {x: rj.design_sweep(rj.Settings(loss=x, grid=[{}]), data) for x in losses.LOSSES}
    kinked = [name for name, x in designs.items() if has_kink(x, x.points.iloc[-1])]
    assert kinked == ["nasa", "nasa_clipped", "blend", "pinball"]


def test_derivatives_pass_through_a_convolution(derivatives):
    cnn = {"model": "cnn", "hidden": (4, 4), "window": 8, "epochs": 2}
    table = derivatives(loss="hybrid", grid={"late_penalty": [3]}, **cnn)
    assert table.constant.tolist()[:2] == ["late_penalty"] * 2
    assert_allclose(table.derivative[:2], table["finite difference"][:2], rtol=0.02)
