import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from conftest import EVERY_METHOD, QUICK, exported
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import rul_jax as rj
from rul_jax.run.design import design_sweep
from rul_jax.sweep import as_constants, member_key, plan, train_members
from rul_jax.training import fit, predict

OWN = {key: value for key, value in QUICK.items() if key != "hidden"}


def design(data, **options):
    return design_sweep(rj.Settings(**options), data)


def points(data, **options):
    return design(data, **options).points


def test_default_grid_is_8_by_8_and_the_baseline(data):
    assert points(data).loss.value_counts().to_dict() == {"nasa": 64, "mse": 1}


def test_each_loss_takes_only_its_own_constants(data):
    grid = {"late_scale": "5:15:3", "alpha_late": "mild,strong", "learning_rate": [0.01, 0.02]}
    found = points(data, loss=["linex", "asymmetric_mse"], grid=grid)
    assert found.loss.value_counts().to_dict() == {"linex": 6, "asymmetric_mse": 4, "mse": 2}
    assert found.alpha_late.dropna().unique().tolist() == [1.3, 2]


def test_shuffled_test_labels_change_no_prediction_and_no_pick(data, run):
    test = dataclasses.replace(data.test, left=data.test.left[::-1].copy())
    other = rj.run_sweep(dataclasses.replace(data, test=test), **EVERY_METHOD)
    assert other.picks == run.picks
    assert_array_equal(other.test_ensemble, run.test_ensemble)
    assert_frame_equal(
        *(r.table.filter(regex="^val_|frontier") for r in (other, run)), check_exact=True
    )
    assert (other.table.test_rmse > run.table.test_rmse).all()


def test_later_rows_change_no_earlier_prediction(data, run):
    """A unit cut off at a validation cut gets the prediction it had with its whole life at hand."""
    folds = rj.data.split_units(data.train, 3)
    so_far = np.arange(data.train.size) <= data.train.per_row(folds.cuts[:, 20])
    earlier = rj.data.load(data.train.to_frame()[so_far]).train
    for fold in range(3):
        model, own = run.model(1, fold=fold), folds.held_out == fold
        expected = run.members.validation[1, :, :, 20].mean(0)
        assert_allclose(model(model.inputs(earlier))[own], expected[own], atol=2e-3)


@pytest.mark.parametrize(
    "options", [{}, {"objective": "gaba"}, {"model": "cnn", "hidden": (4, 4), "dropout": 0.2}]
)
def test_a_member_in_a_sweep_matches_itself_alone(data, options):
    options = QUICK | {"loss": "asymmetric_mse", "grid": {"alpha_late": [1, 2, 4]}} | options
    planned = design(data, **options | {"epochs": 3})
    recipe, problem = planned.recipe, planned.problem(data)
    constants = as_constants(recipe, planned.points)
    members, _ = train_members(recipe, constants, problem, seeds=3, seed=7, chunk=8)

    @jax.jit
    def alone(constants, rows):
        weights = fit(recipe, constants, member_key(7, 1, 2), rows).weights
        return predict(recipe, weights, constants, rows, problem.queries(1))[0]

    last = jax.tree.map(lambda values: values[3], constants)
    assert_allclose(members.predictions[0][3, 1, 2], alone(last, problem.rows(1)), atol=0.05)
    # Paired members: alpha_late=1 is MSE, so it must retrace the baseline.
    assert_allclose(members.predictions[0][1], members.predictions[0][0], atol=0.05)


@pytest.mark.parametrize("method", ["branch", "train"])
def test_bad_members_are_flagged_and_disturb_no_other(data, method):
    def loss(predictions, targets, *, kind=0.0):
        healthy = (predictions - targets) ** 2
        return (
            healthy * jnp.array([1, jnp.nan, 0, 0])[kind.astype(int)]
            + (kind == 3) * (predictions + 500) ** 2
        )

    options = QUICK | {"chunk": 5, "loss": loss, "method": method}
    run = rj.run_sweep(data, grid={"kind": [0, 1, 2, 3], "learning_rate": [0.05]}, **options)
    assert run.results.status.tolist() == ["ok", "ok", "diverged", "stalled", "constant"]
    assert not run.results.on_frontier[2:].any()
    clean = rj.run_sweep(data, grid={"kind": [0], "learning_rate": [0.05]}, **options)
    assert_allclose(run.table.val_rmse[:2], clean.table.val_rmse[:2], rtol=1e-3)
    assert "left off the frontier as stalled: 1" in rj.summarise(run)


def test_reported_figures_match_a_float64_reference(run):
    for name, rows in run.predictions.groupby("pick"):
        for suffix in ("", "_uncapped"):
            d = rows.prediction.astype(float) - rows[f"target{suffix}"]
            expected = np.sqrt(np.mean(d**2)), np.sum(np.exp(np.maximum(-d / 13, d / 10)) - 1)
            found = run.table.loc[run.picks[name], [f"test_rmse{suffix}", f"test_score{suffix}"]]
            assert_allclose(found.to_numpy(float), expected, rtol=1e-9)


def test_a_harsher_late_scale_makes_fewer_late_predictions(run):
    for method in ("branch", "train", "distribution"):
        rows = run.results.query(f"method == '{method}' and loss == 'nasa'")
        bias = rows.pivot(index="early_scale", columns="late_scale", values="val_bias")
        assert (bias[5.0] < bias[10.0]).all()


def test_picks(run):
    sound = run.results.query("status == 'ok'")
    assert run.picks["rmse"] == sound.val_rmse.idxmin()
    assert run.picks["score"] == sound.val_score.idxmin()
    limit = sound.val_late.median()
    assert run.pick(val_late=limit) == sound[sound.val_late <= limit].val_rmse.idxmin()
    with pytest.raises(rj.InputError, match="unknown validation metric 'test_rmse'"):
        run.pick("test_rmse")


def test_a_saved_distribution_decodes_new_constants(run):
    again = rj.decode(run, grid={"early_scale": [13], "late_scale": [2, 10]})
    old = run.table.query("method == 'distribution' and early_scale == 13 and late_scale == 10")
    harsh, same = again.results.query("loss == 'nasa'").val_bias
    assert same == pytest.approx(old.val_bias.item(), abs=1e-4)
    assert harsh < same
    assert again.describe(again.baselines["MSE"]) == "branch mse"
    assert rj.decode(run, loss="pinball").results.loss.value_counts()["pinball"] == 8


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(nn.Dense(16)(50 * x))
        return nn.Dense(1)(nn.Dropout(0.1, deterministic=not train)(nn.relu(x)))


class NnxNormed(nnx.Module):
    def __init__(self, inputs, rngs):
        self.linear = nnx.Linear(inputs, 16, rngs=rngs)
        self.norm = nnx.BatchNorm(16, momentum=0.9, rngs=rngs)
        self.drop = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x):
        return self.drop(nnx.relu(self.norm(self.linear(50 * x))))


@pytest.mark.parametrize(
    ("model", "optimizer"), [(Normed(), optax.adam(0.01)), (NnxNormed, optax.adam)]
)
def test_own_model_loss_and_optimiser(data, tmp_path, model, optimizer):
    def cubic(predictions, targets, *, late=2.0):
        return jnp.where(predictions > targets, late, 1) * jnp.abs(predictions - targets) ** 3

    run = rj.run_sweep(
        data, model=model, loss=cubic, optimizer=optimizer, grid={"late": [1, 9]}, **OWN
    )
    assert run.results.val_rmse.max() < 25  # a constant guess gets 41
    assert run.results.val_bias[2] < run.results.val_bias[1]
    rj.save_run(run, tmp_path)
    with pytest.raises(rj.InputError, match="used its own model"):
        rj.predict(rj.load_run(tmp_path), data.test)
    found = rj.predict(rj.load_run(tmp_path, model=model), data.test).set_index("unit").prediction
    assert_allclose(found[data.test.units], run.test_ensemble[run.recommended], atol=2e-3)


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
    assert run.members.validation[rows.index].max((1, 2, 3)).tolist() == [60, 60, 125, 125]
    assert_allclose(
        run.stage(0).trace.weight[rows.member, -1, 0], rows.floor / (1 + rows.floor), atol=0.01
    )
    assert (rows.gamma == 2).all()
    assert rows.val_health_f1.min() > 0.5


def test_plans_follow_device_model_and_memory(data):
    class Accelerator:
        platform = "gpu"

        def memory_stats(self):
            return {"bytes_limit": 2**34}

    def planned(model, device):
        sizes = design(data, model=model).sweep(data).sizes
        return plan.choose_plan(plan.Shape(1, 1024, 5, 2), sizes, 256, device, 1)

    cpu = jax.devices("cpu")[0]
    assert planned("mlp", cpu) == (1, 16, 1, 1)
    assert [np.prod(planned(model, cpu)) for model in ("cnn", "lstm", "gru")] == [1, 1, 1]
    assert 16 < np.prod(planned("lstm", Accelerator())) < 1024
    assert planned("mlp", Accelerator()) == (1, 1024, 5, 2)  # the whole sweep in one program


@pytest.mark.parametrize("seed", range(20))
def test_blocks_cover_every_member_and_keep_to_their_groups(seed):
    rng = np.random.default_rng(seed)
    group = np.unique(rng.integers(5, size=rng.integers(1, 30)), return_inverse=True)[1]
    whole = plan.Shape(group.max() + 1, np.bincount(group).max(), *rng.integers(1, 5, 2))
    width = rng.integers(1, 200)
    shape, covered = plan.even_plan(whole, width), np.zeros((len(group), *whole[2:]), bool)
    assert np.prod(shape) <= width
    for block in plan.cut_blocks(group, whole, shape):
        assert (group[block.points] == block.groups[:, None]).all()
        assert covered[block.places].shape == shape
        covered[block.places] = True
    assert covered.all()


def test_folds_seeds_and_trunks_in_one_program_give_what_single_members_do(data):
    grid = {"alpha_late": [2, 4], "learning_rate": [0.003, 0.01]}
    options = QUICK | {"loss": "asymmetric_mse", "grid": grid, "seeds": 2, "epochs": 3}
    chunks = []
    together = rj.run_sweep(data, chunk=1000, on_chunk=chunks.append, **options)
    assert [(chunk.stage, chunk.total) for chunk in chunks] == [("trunk", 1), ("branch", 1)]
    assert [len(chunk.points) for chunk in chunks] == [2, 6]  # a trunk for each learning rate
    alone = rj.run_sweep(data, chunk=1, **options)
    assert np.abs(together.members.validation - alone.members.validation).mean() < 0.05


def test_a_callback_sees_every_member_once(data):
    chunks = []
    grid = {"late_scale": [5, 7, 10, 14]}
    run = rj.run_sweep(data, grid=grid, method="train", chunk=2, on_chunk=chunks.append, **QUICK)
    assert [chunk.done for chunk in chunks] == list(range(1, 10))
    assert sum(chunk.results.fitted.stalled.size for chunk in chunks) == run.effort.members == 15
    last = [chunk.results.fitted.trace.loss[-1] for chunk in chunks if 4 in chunk.points.index]
    assert_allclose(
        np.mean(last, axis=(0, 1, 2)), run.variants[0].stages["train"].trace.loss[4], rtol=1e-5
    )


def test_explicit_points_are_taken_as_they_are(data):
    listed = [{"late_scale": 7}, {"late_scale": 9, "early_scale": 20, "learning_rate": 0.01}]
    found = points(data, grid=listed)
    shown = found[["loss", "early_scale", "late_scale", "learning_rate"]].fillna(0)
    assert shown.values.tolist() == [
        ["mse", 0, 0, 0.003],
        ["mse", 0, 0, 0.01],
        ["nasa", 13, 7, 0.003],
        ["nasa", 20, 9, 0.01],
    ]
    assert_frame_equal(points(data, grid=pd.DataFrame(listed)), found)
    mixed = [{"loss": "pinball", "quantile": 0.2}, {"loss": "linex", "late_scale": 5}]
    assert points(data, grid=mixed).loss.tolist() == ["mse", "pinball", "linex"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"grid": [7, 9]}, "list or a frame of points"),
        ({"grid": "late_scale"}, "list or a frame of points"),
        ({"grid": []}, "lists no points"),
        ({"grid": [{"late_scale": [7, 9]}]}, "one value of late_scale"),
        ({"grid": [{"late": 7}]}, "unknown constant 'late'"),
        ({"grid": [{"late_scale": -1}]}, "must be positive"),
        ({"grid": [{"loss": "nasa", "delta": 1}, {"loss": "asymmetric_huber"}]}, "no constant"),
        ({"seeds": "3"}, "whole number"),
        ({"epochs": "many"}, "epochs must be positive"),
        ({"features": "windows"}, "unknown features 'windows'"),
        ({"protocol": "paper"}, "unknown protocol 'paper'"),
        ({"ensemble": "no"}, "true or false"),
        ({"axes": ("rmse", "cost")}, "unknown axis 'cost'"),
        ({"axes": "rmse"}, "two axes"),
        ({"metrics": {"rmse": np.subtract}}, "cannot call a metric 'rmse'"),
        ({"loss": lambda p, t: (p - t)[:3]}, "one value per sample"),
        ({"loss": rj.metrics.rmse}, "rmse must return one value per sample"),
        ({"loss": lambda p, t: np.abs(p - t)}, "write it with jax.numpy"),
        ({"metrics": {"cost": "mae"}}, "must be a function"),
        ({"metrics": {"knee": np.subtract}}, "cannot call a metric 'knee'"),
        ({"method": ["branch", rj.methods.Branch(steps=5)]}, "two methods are named"),
    ],
)
def test_bad_options(data, options, complaint):
    with pytest.raises(rj.InputError, match=complaint):
        rj.run_sweep(data, **{"epochs": 1} | options)


def test_a_misspelt_feature_set_is_refused(data):
    with pytest.raises(rj.InputError, match="unknown features 'windows'"):
        rj.sweep.Problem.prepare(data, "windows", 125, 3, 0)


def test_a_losss_constants_are_not_taken_for_the_optimisers_or_the_objectives(data):
    def loss(predictions, targets, *, eps=5.0, gamma=2.0, shift=1.0):
        return (predictions - targets + shift) ** 2 * eps * gamma

    options = {"loss": loss, "optimizer": optax.adam, "objective": "fixed", **QUICK}
    run = rj.run_sweep(data, method=["branch", "distribution"], **options)
    names = ["eps", "gamma", "loss.shift", "optimizer.eps", "objective.gamma"]
    own = run.results[run.results.loss == "loss"]
    assert own[names].values.tolist() == [[5, 2, 1, 1e-8, 0]] * 2


@pytest.mark.parametrize("model", ["lstm", "gru", "attention", "cnn"])
def test_each_sequence_model_learns_and_exports(data, model):
    options = QUICK | {"hidden": (8, 8) if model in ("attention", "cnn") else (8,), "folds": 2}
    grid = {"late_scale": [5], "learning_rate": [0.02]}
    run = rj.run_sweep(data, model=model, window=10, grid=grid, **options)
    assert run.results.val_rmse.max() < 30  # a constant guess gets 41
    assert run.results.val_bias[1] < run.results.val_bias[0] - 2
    model = run.model(1)
    assert_allclose(exported(model)(model.inputs(data.test)), run.test_ensemble[1], atol=2e-3)


def test_a_backbone_without_parameters_is_a_linear_model():
    class Identity(nn.Module):
        def __call__(self, x):
            return x

    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 3))
    y = 60 + x @ [8, -5, 0] + rng.normal(0, 2, 4000)
    arrays = rj.data.from_arrays(x, y, np.arange(4000) % 20)
    run = rj.run_sweep(arrays, model=Identity(), loss="mse", method=["branch", "train"], seeds=1)
    assert run.results.status.tolist() == ["ok", "ok"]
    assert_allclose(run.model(0)(np.eye(3)), [68, 55, 60], atol=0.3)


def test_a_mean_loss_a_long_warm_up_and_a_branchs_options_all_hold(data, tmp_path):
    def mean_squared(predictions, targets):
        return jnp.mean((predictions - targets) ** 2)

    def warming(steps):
        return optax.adam(optax.warmup_cosine_decay_schedule(0, 0.01, 100, steps))

    method = rj.methods.Branch(steps=5, rows=512)
    run = rj.run_sweep(data, loss=mean_squared, optimizer=warming, method=method, **QUICK)
    assert_allclose(run.members.validation[1], run.members.validation[0], atol=0.05)
    assert run.table.val_rmse[0] < 20
    rj.save_run(run, tmp_path)
    assert rj.load_run(tmp_path).settings.method == (method,)


def test_nasas_scales_do_not_move_with_the_cap_but_a_tables_do(data):
    arrays = rj.data.from_arrays(*rj.data.windows(data)[:3])
    table = rj.data.load(data.train.to_frame())
    found = [design(x, cap=100).scoring.late_scale for x in (data, arrays, table)]
    assert found == [10, 10, 8]
