"""A point as four numbers: what it minimises, its derivatives, and what it costs."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import QUICK
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy.stats import norm

import rul_jax as rj
from rul_jax import losses
from rul_jax.constants import constants_of
from rul_jax.run.implicit import implicit_derivatives
from rul_jax.sweep.program import Lowered
from rul_jax.training import Constants, PointHead, Rows, predict
from rul_jax.training.combination import Outputs, combine, solve_combination, with_derivatives

MEAN, SPREAD = np.array([60.0, 60, 90, 90]), np.array([2.0, 10, 2, 10])


def normal_groups():
    """Four groups of normal labels, and a trunk that knows their means and spreads only roughly."""
    z = norm.ppf((np.arange(512) + 0.5) / 512)
    mean, spread = MEAN.repeat(len(z)), SPREAD.repeat(len(z))
    middle = 0.9 * mean + 9
    values = np.stack([middle, middle - spread, middle + 2 * spread])
    rul, weights = mean + spread * np.tile(z, 4), np.full(len(mean), 1 / len(mean))
    return jax.tree.map(jnp.asarray, Outputs(values, rul, rul < 0, weights, np.float32(4)))


def by_group(loss, constants):
    head, sample = PointHead((loss,), scale_output=False), normal_groups()
    own = Constants(np.inf, constants)
    solved = solve_combination(head, own, sample).coefficients
    return combine(with_derivatives(head, own, sample, solved), sample.values)[::512]


def test_a_quantile_and_its_derivative_are_those_of_the_normal_distribution():
    def predictions(quantile):
        return by_group(losses.pinball, {"quantile": quantile})

    with_slopes = jax.jit(lambda quantile: jax.jvp(predictions, (quantile,), (1.0,)))
    for quantile in (0.05, 0.5, 0.9):
        found, slopes = with_slopes(quantile)
        z = norm.ppf(quantile)
        assert_allclose(found, MEAN + SPREAD * z, atol=0.35)
        assert_allclose(slopes, SPREAD / norm.pdf(z), rtol=0.1)


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_the_size_of_a_loss_does_not_move_its_minimum(size):
    def loss(predictions, targets, *, size=1.0):
        return size * losses.linex(predictions, targets, late_scale=20)

    found = jax.jit(by_group, static_argnums=0)(loss, {"size": size})
    assert_allclose(found, MEAN - SPREAD**2 / 40, atol=0.1)


@pytest.fixture(scope="module")
def small(data):
    return rj.run_sweep(data, grid={"late_scale": [7]}, **QUICK | {"seeds": 2})


def test_every_losss_derivatives_add_up_to_its_differences(data, small):
    """Simpson's rule over a step of 30%, by each loss's first constant that moves the minimum."""
    by = {"hybrid": "late_penalty", "blend": "weight", "pinball": "quantile"}
    by |= dict.fromkeys(["nasa", "nasa_clipped", "linex"], "late_scale")
    by |= {name: "alpha_late" for name in losses.LOSSES if "asymmetric" in name}
    assert {"mse", *by} == set(losses.LOSSES)
    usual = {x: constants_of(losses.LOSSES[x], after=2)[by[x]].default for x in by}
    grid = [{"loss": x, by[x]: usual[x] * share} for x in by for share in (0.85, 1, 1.15)]
    run = rj.extend(small, data=data, grid=grid)
    for loss in by:
        rows = run.results[run.results.loss == loss].tail(3)
        tables = [
            implicit_derivatives(run, row).query(f"constant == {by[loss]!r}") for row in rows.index
        ]
        changes = 0.3 * usual[loss] * np.array([table.derivative for table in tables])
        low, _, high = rows[["val_rmse", "val_score"]].to_numpy()
        miss = np.average(changes, 0, weights=[1, 4, 1]) - (high - low)
        assert (np.abs(miss) < 0.15 * np.abs(changes).max(0)).all(), loss  # a slope may change sign


def test_derivatives_need_no_data_and_say_how_they_vary(small, tmp_path, cli):
    rj.save_run(small, tmp_path)
    table = rj.sensitivity(tmp_path, pick=1).derivatives
    assert table.constant.unique().tolist() == ["early_scale", "late_scale", "linear_beyond"]
    late = table.query("constant == 'late_scale'")
    assert (late["sd over folds"] > late["sd over seeds"]).all()
    assert (late["sd over seeds"] > 0).all()
    assert "sd over folds" in cli("sensitivity", tmp_path, "--pick", 1)
    assert rj.sensitivity(small, pick="MSE").derivatives is None


class OneNumber(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(nn.gelu(nn.Dense(32)(x)))


@pytest.mark.parametrize("model", ["mlp", OneNumber()], ids=["mlp", "one number"])
def test_quantiles_follow_an_input_that_sets_only_the_noise(optimised, model):
    rng, quantiles = np.random.default_rng(0), np.array([0.01, 0.1, 0.9])
    x = rng.normal(size=(12_000, 2))
    x[:, 1] = np.sign(x[:, 1])
    mean, spread = 200 + 20 * x[:, 0], np.where(x[:, 1] > 0, 25, 2)
    y = rng.normal(mean, spread)
    arrays = rj.data.from_arrays(x[:8000], y[:8000], np.arange(8000) % 100)
    options = {"loss": "pinball", "grid": {"quantile": quantiles}, "folds": 0, "seeds": 1}
    run = rj.run_sweep(arrays, model=model, method="branch", **options)
    for row, quantile in enumerate(quantiles, start=1):
        said, best = run.model(row)(x[8000:]), (mean + spread * norm.ppf(quantile))[8000:]
        ours, least = (losses.pinball(p, y[8000:], quantile=quantile).mean() for p in (said, best))
        assert ours < 1.04 * least  # an MSE trunk gives up to 1.4 times as much


def test_a_run_keeps_its_trunks_once_and_four_numbers_a_member(small):
    stage = small.stage(0)
    assert {name: x.shape for name, x in stage.weights.items()} == {
        "coefficients": (2, 3, 2, 4),
        "trunk": (2,),
    }
    assert {x.shape[:3] for x in stage.trunks.values()} == {(1, 3, 2)}


def test_one_member_as_a_pure_function_is_the_sweeps(data, small):
    design = small.variants[0].design
    problem, constants = design.problem(data), design.recipe.constants({"loss": 1, "late_scale": 7})

    @jax.jit
    def alone(rows):
        key = rj.sweep.member_key(0, 2, 1)
        weights = rj.methods.Branch().fit_one(design.recipe, constants, key, rows)
        return predict(design.recipe, weights, constants, rows, problem.queries(2))[0]

    tested = alone(problem.rows(2))[-len(data.test.units) :, 0].clip(0, 125)
    assert_allclose(tested, small.members.test[1, 2, 1], atol=0.05)


@pytest.fixture
def compiled():
    """The names of the programs that are compiled, or fetched from JAX's cache, from now on."""
    names = []

    def note(event, seconds, fun_name=None, **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)


def test_a_second_sweep_compiles_nothing_and_more_points_train_no_trunk(data, small, compiled):
    grid = {"late_scale": [4, 9, 20], "learning_rate": [0.01]}
    rj.run_sweep(data, grid=grid, seed=0, **QUICK | {"seeds": 2})
    chunks = []
    larger = rj.extend(small, data=data, grid={"late_scale": "8:20:64"}, on_chunk=chunks.append)
    assert compiled == []
    assert_array_equal(larger.members.validation[:2], small.members.validation[:2])
    rj.extend(small, data=data, loss="hybrid", on_chunk=chunks.append)
    assert compiled == ["jit(block)"]
    assert {chunk.stage for chunk in chunks} == {"branch"}


def test_more_seeds_and_a_new_trunk_give_what_one_sweep_does(data):
    grid = {"late_scale": [7], "learning_rate": [0.003]}
    first = rj.run_sweep(data, grid=grid, **QUICK | {"chunk": 1})
    chunks, more = [], {"grid": grid | {"learning_rate": [0.003, 0.01]}, "seeds": 2}
    larger = rj.extend(first, data=data, on_chunk=chunks.append, **more)
    assert sum(chunk.stage == "trunk" for chunk in chunks) == 3 * (4 - 1)
    whole = rj.run_sweep(data, **QUICK | more | {"chunk": 1})
    assert_array_equal(larger.members.validation, whole.members.validation)
    model = larger.model(3)
    assert_allclose(model(model.inputs(data.test)), whole.test_ensemble[3], atol=2e-3)


def test_a_method_takes_over_only_its_own_trunks(data):
    class Heavy(rj.methods.Branch):
        name = "heavy"

    heavy, options = rj.methods.Branch(failure_weight=20.0), QUICK | {"seeds": 2}
    both = rj.run_sweep(data, method=["branch", Heavy(failure_weight=20.0)], grid=[{}], **options)
    larger = rj.extend(both, data=data, grid=[{"late_scale": 7}]).results.query("late_scale == 10")
    assert_allclose(larger.val_rmse, both.results.query("late_scale == 10").val_rmse)

    shifted = rj.run_sweep(data, method="shift", grid=[{}], **options)
    added = rj.extend(shifted, data=data, method=heavy).results.query("late_scale == 10")
    assert added.val_rmse.item() == approx(larger.val_rmse.iloc[1])
    assert added.val_rmse.item() != approx(larger.val_rmse.iloc[0])


def test_a_loss_with_a_gradient_of_its_own_has_derivatives(data, small):
    square = jax.custom_vjp(lambda d: d**2)
    square.defvjp(lambda d: (d**2, d), lambda d, g: (2 * d * g,))

    def loss(predictions, targets, *, late=2.0):
        return jnp.where(predictions > targets, late, 1) * square(predictions - targets)

    run = rj.extend(small, data=data, loss=[loss, "hybrid"])
    ours, theirs = (implicit_derivatives(run, row).derivative for row in run.results.index[-2:])
    assert_allclose(ours, theirs, rtol=1e-3)


def test_a_loss_that_reads_a_changed_variable_is_not_taken_for_the_old_one(data, compiled):
    offset = 0.0

    def loss(predictions, targets):
        return (predictions - targets + offset) ** 2

    def bias():
        return rj.run_sweep(data, loss=loss, **QUICK | {"seeds": 2}).table.val_bias[1]

    before = bias()
    compiled.clear()
    assert (bias(), compiled) == (before, [])
    offset = 10.0
    assert bias() < before - 3


def test_programs_that_hold_different_arrays_differ():
    def lowered(array):
        inner = jax.jit(lambda x: jax.lax.map(lambda row: row * array, x))
        return Lowered.of(jax.jit(lambda x: inner(x)), None, np.ones((2, 5000), np.float32))

    ones, twos = (lowered(np.full(5000, value, np.float32)) for value in (1, 2))
    assert ones.digest == lowered(np.ones(5000, np.float32)).digest != twos.digest
    x = np.ones((2, 5000), np.float32)
    assert [program.compile()(x).max() for program in (ones, twos)] == [1, 2]


def test_a_program_is_compiled_again_under_other_settings_of_jax(request):
    def compiled():
        return Lowered.of(jax.jit(jax.numpy.tanh), None, np.ones(3, np.float32)).compile()

    first = compiled()
    assert compiled() is first
    request.getfixturevalue("optimised")
    assert compiled() is not first


def test_the_devices_metrics_are_the_hosts_and_are_never_stale(data, small):
    on_host = rj.scoring.evaluate(small.members, small.truth, small.scoring)
    assert_allclose(small.table[on_host.columns], on_host, rtol=1e-5, atol=1e-6)

    class Earlier(rj.methods.Branch):
        def __call__(self, sweep, points):
            outcome = super().__call__(sweep, points)
            outcome.predictions.validation[:] -= 20
            return outcome

    run = rj.run_sweep(data, method=Earlier(), grid={"late_scale": [7]}, **QUICK | {"seeds": 2})
    assert run.table.val_bias[0] < small.table.val_bias[0] - 10


def test_a_score_beyond_float32_is_worked_out_in_float64(data):
    scales = {"early_scale": 0.3, "late_scale": 0.3}
    run = rj.run_sweep(
        data, grid={"late_scale": [10], "early_scale": [13]}, **scales, **QUICK | {"seeds": 2}
    )
    errors = run.members.validation[0] - run.truth.validation.clip(max=125).astype(float)
    assert run.table.val_score[0] == approx(np.expm1(np.abs(errors) / 0.3).mean(), rel=1e-6)
    assert run.table.val_score[0] > float(np.finfo(np.float32).max)


def test_every_row_of_a_very_large_fleet_can_be_drawn():
    size, every = 2**25, np.zeros(0)
    rows = Rows(every, every, every, every, jnp.arange(size), size)
    drawn = rows.draw(jax.random.key(0), 40_000)
    assert_allclose(np.bincount(drawn % 4), 10_000, rtol=0.04)  # 23 bits reach every fourth row
    assert_allclose(np.bincount(drawn // (size // 4)), 10_000, rtol=0.04)
