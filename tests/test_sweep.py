import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from conftest import GRID, QUICK
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import rul_jax as rj
from rul_jax.study import setup
from rul_jax.sweep import Problem, plan, train_members
from rul_jax.sweep.engine import answer, member_key
from rul_jax.sweep.grid import as_constants, grid_points
from rul_jax.training import fit

OWN = {key: value for key, value in QUICK.items() if key != "hidden"}


def points(data, **options):
    return grid_points(setup.resolve(rj.Settings(**options), data))


def test_default_grid_is_8_by_8_and_the_baseline(data):
    assert points(data).loss.value_counts().to_dict() == {"nasa": 64, "mse": 1}


def test_each_loss_takes_only_its_own_constants(data):
    grid = {"late_scale": "5:15:3", "alpha_late": "mild,strong", "learning_rate": [0.01, 0.02]}
    found = points(data, loss=["linex", "asymmetric_mse"], grid=grid)
    assert found.loss.value_counts().to_dict() == {"linex": 6, "asymmetric_mse": 4, "mse": 2}
    assert found.alpha_late.dropna().unique().tolist() == [1.3, 2]


def test_shuffled_test_labels_change_no_prediction_and_no_pick(data, run):
    test = dataclasses.replace(data.test, left=data.test.left[::-1].copy())
    options = {"grid": GRID, "seeds": 2, "method": ["train", "distribution"], **QUICK}
    other = rj.run_sweep(dataclasses.replace(data, test=test), **options)
    assert other.picks == run.picks
    assert_array_equal(other.arrays["test_predictions"], run.arrays["test_predictions"])
    assert_frame_equal(
        *(r.table.filter(regex="^val_|frontier") for r in (other, run)), check_exact=True
    )
    assert (other.table.test_rmse > run.table.test_rmse).all()


def test_later_rows_change_no_earlier_prediction(data, run):
    """A unit cut off at a validation cut gets the prediction it had with its whole life at hand."""
    problem = Problem.prepare(data, "history", 125, 3, 0)
    cuts, fold = problem.cuts[:, 20], problem.held_out
    earlier = data.train.to_frame()[np.arange(len(data.train.age)) <= data.train.per_row(cuts)]
    for k in range(3):
        weights = {
            name: w
            if "envelope" in name
            else w.take([k] * 3, 0 if name.startswith("scaler") else 1)
            for name, w in run.weights.items()
        }
        one_fold = dataclasses.replace(run, weights=weights)
        found = rj.predict(one_fold, earlier, pick=1).set_index("unit").prediction[data.train.units]
        expected = run.arrays["val_predictions"][1, :, :, 20].mean(0)
        assert_allclose(found[fold == k], expected[fold == k], atol=2e-3)


@pytest.mark.parametrize(
    "options", [{}, {"objective": "gaba"}, {"model": "cnn", "hidden": (4, 4), "dropout": 0.2}]
)
def test_a_member_in_a_sweep_matches_itself_alone(data, options):
    options = QUICK | {"loss": "asymmetric_mse", "grid": {"alpha_late": [1, 2, 4]}} | options
    settings = setup.resolve(rj.Settings(**options), data)
    recipe, problem = (
        setup.make_recipe(settings, 120),
        Problem.prepare(data, settings.features, 125, 3, 0),
    )
    constants = as_constants(grid_points(settings), ["mse", "asymmetric_mse"])
    members, _ = train_members(recipe, constants, problem, seeds=3, seed=7, chunk=8)

    @jax.jit
    def alone(constants, rows):
        weights = fit(recipe, constants, member_key(7, 1, 2), rows).weights
        return answer(recipe, weights, constants, rows, problem.queries(1))[0]

    expected = alone({name: values[3] for name, values in constants.items()}, problem.rows(1))
    assert_allclose(members.answers[0][3, 1, 2], expected, atol=0.05)
    # Paired members: alpha_late=1 is MSE, so it must retrace the baseline.
    assert_allclose(members.answers[0][1], members.answers[0][0], atol=0.05)


def test_bad_members_are_flagged_and_disturb_no_other(data):
    def loss(predictions, targets, *, kind=0.0):
        healthy = (predictions - targets) ** 2
        return (
            healthy * jnp.array([1, jnp.nan, 0, 0])[kind.astype(int)]
            + (kind == 3) * (predictions + 500) ** 2
        )

    options = QUICK | {"chunk": 5, "loss": loss}
    run = rj.run_sweep(data, grid={"kind": [0, 1, 2, 3], "learning_rate": [0.05]}, **options)
    assert run.results.status.tolist() == ["ok", "ok", "diverged", "frozen", "constant"]
    assert not run.results.on_frontier[2:].any()
    clean = rj.run_sweep(data, grid={"kind": [0], "learning_rate": [0.05]}, **options)
    assert_allclose(run.table.val_rmse[:2], clean.table.val_rmse[:2], rtol=1e-3)
    assert "1 points are off the frontier as frozen" in rj.summarise(run)


def test_reported_figures_match_a_float64_reference(run):
    for name, rows in run.predictions.groupby("pick"):
        for suffix in ("", "_uncapped"):
            d = rows.prediction.astype(float) - rows[f"target{suffix}"]
            expected = np.sqrt(np.mean(d**2)), np.sum(np.exp(np.maximum(-d / 13, d / 10)) - 1)
            found = run.table.loc[run.picks[name], [f"test_rmse{suffix}", f"test_score{suffix}"]]
            assert_allclose(found.to_numpy(float), expected, rtol=1e-9)


def test_a_harsher_late_scale_makes_fewer_late_predictions(run):
    for method in ("train", "distribution"):
        rows = run.results.query(f"method == '{method}' and loss == 'nasa'")
        bias = rows.pivot(index="early_scale", columns="late_scale", values="val_bias")
        assert (bias[5.0] < bias[10.0]).all()


def test_picks(run):
    sound = run.results.query("status == 'ok'")
    assert run.picks["rmse"] == sound.val_rmse.idxmin()
    assert run.picks["score"] == sound.val_score.idxmin()
    limit = sound.val_late.median()
    assert run.pick(val_late=limit) == sound[sound.val_late <= limit].val_rmse.idxmin()
    with pytest.raises(rj.InputError, match="unknown validation figure 'test_rmse'"):
        run.pick("test_rmse")


def test_a_saved_distribution_decodes_new_constants(run):
    again = rj.decode(run, grid={"early_scale": [13], "late_scale": [2, 10]})
    old = run.table.query("method == 'distribution' and early_scale == 13 and late_scale == 10")
    harsh, same = again.results.query("loss == 'nasa'").val_bias
    assert same == pytest.approx(old.val_bias.item(), abs=1e-4)
    assert harsh < same
    assert again.describe(again.baselines["MSE"]) == "mse"
    assert rj.decode(run, loss="pinball").results.loss.value_counts()["pinball"] == 8


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(nn.Dense(16)(50 * x))
        return nn.Dense(1)(nn.Dropout(0.1, deterministic=not train)(nn.relu(x)))


def nnx_model():
    try:
        from flax import nnx
    except (ImportError, AttributeError, TypeError):
        pytest.skip("flax.nnx does not import with this JAX")

    class Net(nnx.Module):
        def __init__(self, inputs, rngs):
            self.linear, self.norm = (
                nnx.Linear(inputs, 16, rngs=rngs),
                nnx.BatchNorm(16, momentum=0.9, rngs=rngs),
            )
            self.drop = nnx.Dropout(0.1, rngs=rngs)

        def __call__(self, x):
            return self.drop(nnx.relu(self.norm(self.linear(50 * x))))

    return Net


@pytest.mark.parametrize(
    ("build", "optimizer"), [(Normed, optax.adam(0.01)), (nnx_model, optax.adam)]
)
def test_own_model_loss_and_optimiser(data, tmp_path, build, optimizer):
    def cubic(predictions, targets, *, late=2.0):
        return jnp.where(predictions > targets, late, 1) * jnp.abs(predictions - targets) ** 3

    model = build()
    run = rj.run_sweep(
        data, model=model, loss=cubic, optimizer=optimizer, grid={"late": [1, 9]}, **OWN
    )
    assert run.results.val_rmse.max() < 25  # a constant guess gets 41
    assert run.results.val_bias[2] < run.results.val_bias[1]
    rj.save_run(run, tmp_path)
    with pytest.raises(rj.InputError, match="used its own model"):
        rj.predict(rj.load_run(tmp_path), data.test)
    found = rj.predict(rj.load_run(tmp_path, model=model), data.test).set_index("unit").prediction
    assert_allclose(
        found[data.test.units], run.arrays["test_predictions"][run.picks["score"]], atol=2e-3
    )


def test_cap_and_controller_constants_sweep_with_the_loss(data, tmp_path):
    grid = {
        "cap": [60, 200],
        "floor": [0.05, 0.4],
        "smoothing": [0.5],
        "warmup": [5],
        "late_scale": [10],
    }
    run = rj.run_sweep(data, tmp_path, objective="grace", health_loss="focal", grid=grid, **QUICK)
    rows = run.results.query("loss == 'mse'")
    assert run.arrays["val_predictions"][rows.index].max((1, 2, 3)).tolist() == [60, 60, 125, 125]
    assert_allclose(
        run.arrays["train/weight"][rows.member, -1, 0], rows.floor / (1 + rows.floor), atol=0.01
    )
    assert (rows.gamma == 2).all()
    assert rows.val_health_f1.min() > 0.5


def test_plans_follow_device_model_and_memory(data):
    class Accelerator:
        platform = "gpu"

        def memory_stats(self):
            return {"bytes_limit": 2**34}

    def width(model, device):
        settings = setup.resolve(rj.Settings(model=model), data)
        rows = Problem.prepare(data, settings.features, 125, 2, 0).rows(0)
        sizes = plan.footprint(setup.make_recipe(settings, 1), rows)
        return np.prod(plan.choose_plan((1024, 5, 2), sizes, 256, device, 2))

    cpu = jax.devices("cpu")[0]
    assert width("mlp", cpu) > 4
    assert [width(model, cpu) for model in ("cnn", "lstm", "gru")] == [1, 1, 1]
    assert 16 < width("lstm", Accelerator()) < width("mlp", Accelerator()) == 2048
