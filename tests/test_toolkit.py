"""What a researcher brings: arrays, protocols, metrics and methods; and takes away: a model."""

import dataclasses

import jax
import numpy as np
import pytest
from conftest import GRID, QUICK, capped, exported
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import rul_jax as rj
from rul_jax.report import figures, tables


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors, dtype=float), axis=-1))


def score(errors):
    return np.expm1(np.maximum(-errors / 13, errors / 10), dtype=float).sum(-1)


@pytest.fixture(scope="module")
def windows(data):
    return rj.data.windows(data, window=5, scale="conditions", cap=np.inf)


def test_windows_end_at_their_labels_row(data):
    X, y, units, X_test, y_test = rj.data.windows(data, window=5, sensors="all", scale=None, cap=90)
    own = data.train.per_row(data.train.units) == "2"
    assert_array_equal(X[units == "2"][0], data.train.readings[own][:5])
    assert_array_equal(y[units == "2"], np.minimum(data.train.rul[own][4:], 90))
    assert_array_equal(X_test[:, -1], data.test.readings[data.test.last])
    assert_array_equal(y_test, np.minimum(data.test.left, 90))


def test_arrays_are_used_exactly_as_given(windows, tmp_path):
    X, y, units, X_test, y_test = windows
    shuffled = np.random.default_rng(0).permutation(len(y))
    arrays = rj.data.from_arrays(X[shuffled], y[shuffled], units[shuffled], test=(X_test, y_test))
    rj.run_sweep(arrays, tmp_path, grid={"late_scale": [10]}, **QUICK)
    run = rj.load_run(tmp_path)

    assert (run.scoring.cap, run.scoring.scales) == (np.inf, {"early_scale": 13, "late_scale": 10})
    assert run.members.validation.max() > 140
    assert rmse(run.model(0)(X_test) - y_test) == approx(run.table.test_rmse[0], rel=1e-4)
    # Each validation label is one of its unit's own, and is predicted from that very row.
    unit, fold = run.units.validation[0], run.units.fold[0]
    rows = [np.flatnonzero((units == unit) & (y == label))[0] for label in run.truth.validation[0]]
    assert_allclose(run.model(0, fold=fold)(X[rows]), run.members.validation[0, 0, 0], atol=2e-3)
    with pytest.raises(rj.InputError, match="prepared arrays"):
        rj.predict(run, "today.csv")
    for option in ({"features": "history"}, {"scaler": "zscore"}):
        with pytest.raises(rj.InputError, match="used as given"):
            rj.run_sweep(arrays, **option)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (([[1.0], [np.nan]], [1, 2], [1, 2]), "X has a missing or infinite value at row 1"),
        (([[1.0], [2]], [1, -2], [1, 2]), "y is negative at row 1"),
        (([[1.0], [2]], [1, 2, 3], [1, 2]), r"y has shape \(3,\), but X has 2 rows"),
        (([[1.0], [2]], [1, 2], [1]), "units has shape"),
        (([[1.0], [2]], [1, 2], [1, None]), "no id at row 1"),
        (([1.0, 2], [1, 2], [1, 2]), "X needs an axis of rows"),
        (([["a"], ["b"]], [1, 2], [1, 2]), "not an array of numbers"),
    ],
)
def test_bad_arrays(arguments, complaint):
    with pytest.raises(rj.InputError, match=complaint):
        rj.data.from_arrays(*arguments)


def test_runs_become_units_and_every_test_row_is_scored():
    features, targets = [np.ones((3, 4, 2)), np.zeros((2, 4, 2))], [[2, 1, 0], [1, 0]]
    data = rj.data.from_runs(features, targets, test=(features, targets))
    assert data.train.lengths.tolist() == [3, 2]
    assert data.test.rul[data.test.scored].tolist() == [2, 1, 0, 1, 0]
    with pytest.raises(rj.InputError, match="differ in shape"):
        rj.data.from_runs([np.ones((3, 4, 2)), np.ones((2, 5, 2))], targets)


@pytest.mark.parametrize("method", ["branch", "train"])
def test_rare_early_failures_move_the_prediction_to_the_losss_minimiser(optimised, method):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=100_000)
    y = rng.normal(50 + 40 * group, 6)
    y[np.flatnonzero(group)[::500]] = 5
    tried = np.linspace(60, 95, 141)
    mean_loss = jax.vmap(
        lambda p: rj.losses.nasa(p + 0 * y, y, late_scale=7).mean(where=group == 1)
    )
    best = tried[mean_loss(tried).argmin()]
    assert best == approx(71.6, abs=0.5)

    arrays = rj.data.from_arrays(np.eye(2)[group], y, np.arange(len(y)) % 199)
    options = {"grid": {"late_scale": [7]}, "method": method, "seeds": 1}
    said = rj.run_sweep(arrays, **options).model(1)(np.eye(2))[1]
    assert said == approx(best, abs=1 if method == "branch" else 4)
    if method == "train":  # and this is what clipping does to it
        assert (
            rj.run_sweep(arrays, clip_gradients=1.0, **options).model(1)(np.eye(2))[1] > best + 10
        )


@pytest.fixture(scope="module")
def literature(tmp_path_factory):
    data, out = rj.data.simulate(30, 12, sensors=5, conditions=1), tmp_path_factory.mktemp("paper")
    options = {"window": 8, "grid": {"late_scale": [10]}, "epochs": 20, "hidden": [16]}
    rj.run_sweep(data, out, protocol="literature", **options)
    return data, out, rj.load_run(out)


def test_the_literature_protocol_reports_single_models_trained_on_all_units(literature):
    data, _, run = literature
    X, _, _, X_test, y_test = rj.data.windows(data, window=8)
    assert run.table.method.tolist() == ["train", "train"]
    assert run.variants[0].design.recipe.steps == np.ceil(20 * len(X) / 256)

    said = np.array([run.model(1, seed=seed)(X_test) for seed in range(3)])
    assert_allclose(said, run.members.test[1, 0], atol=2e-3)
    table = run.test_table().query("loss == 'nasa'")
    assert table.seed.tolist() == [0, 1, 2]
    assert_allclose(table.test_rmse, rmse(said - y_test), rtol=1e-4)
    assert_allclose(table.test_score, score(said - y_test), rtol=1e-3)
    assert run.table.test_rmse[1] == approx(table.test_rmse.mean())
    stated = f"{table.test_rmse.mean():.2f} {tables.number(table.test_rmse.std())}"
    assert stated in " ".join(rj.summarise(run).split())


def test_with_no_validation_units_there_are_no_picks(literature, cli, refused):
    data, out, run = literature
    assert (run.picks, run.gain, len(run.frontier)) == ({}, None, 0)
    assert "no picks" in cli("report", out)
    assert "no picks" in (out / "report.html").read_text()
    assert "no picks" in refused("sensitivity", out)
    for call in (run.model, run.pick, lambda: rj.decide(run, rj.Costs(10, 1))):
        with pytest.raises(rj.InputError, match="no picks"):
            call()
    assert not rj.predict(run, data.test, pick=1).lower_bound.any()


def test_only_whole_windows_are_trained_on_if_padding_is_off(data):
    folds = rj.data.split_units(data.train, 0)
    rows = rj.sweep.Problem(data, folds, rj.features.Window(), skip=29).rows(0)
    assert set(rows.pool.tolist()) == set(np.flatnonzero(data.train.age >= 29))


def test_a_test_table_averages_each_seeds_folds(run):
    errors = run.members.test[3] - np.minimum(run.truth.test, 125)
    assert_allclose(run.test_table().query("row == 3").test_rmse, rmse(errors).mean(0), rtol=1e-6)


def test_own_metrics_are_the_axes_through_to_picks_and_figure(data, tmp_path):
    def cost(predictions, targets):
        return np.where(predictions > targets + 5, 100.0, np.abs(predictions - targets))

    metrics = {"cost": cost, "again": rj.metrics.rmse}
    rng = np.random.default_rng(0)
    design = [{"early_scale": a, "late_scale": b} for a, b in rng.uniform(3, 25, (6, 2))]
    rj.run_sweep(data, tmp_path, grid=design, metrics=metrics, axes=("cost", "mae"), **QUICK)
    run = rj.load_run(tmp_path)

    results = run.results
    assert_allclose(results[["val_again", "test_again"]], results[["val_rmse", "test_rmse"]])
    assert results.val_cost[2] == approx(cost(run.members.validation[2], capped(run)).mean())
    assert results.test_cost[2] == approx(
        cost(run.test_ensemble[2], run.truth.test.clip(max=125)).mean()
    )
    assert (run.picks["cost"], run.picks["mae"]) == (
        results.val_cost.idxmin(),
        results.val_mae.idxmin(),
    )
    assert run.row() == run.picks["cost"] != run.picks["mae"]
    points = results[["val_cost", "val_mae"]].to_numpy()
    assert results.on_frontier.tolist() == ((points[:, None] >= points).all(2).sum(1) == 1).tolist()
    (axes,) = figures.frontier(run).axes
    assert_allclose(axes.collections[0].get_offsets(), points)
    assert "cost" in axes.get_xlabel()


def test_a_method_is_one_value(data, tmp_path):
    class Cautious(rj.methods.Method):
        name = "cautious"

        def __call__(self, sweep, points):
            trained = rj.methods.Train()(sweep, points)
            return rj.methods.Outcome(
                trained.rows.assign(method=self.name),
                jax.tree.map(lambda values: 0.9 * values, trained.predictions),
                {self.name: trained.stages["train"]},
            )

        def readout(self, recipe, row, stage):
            return lambda said: 0.9 * said[..., 0]

    rj.run_sweep(data, tmp_path, method=Cautious(), grid={"late_scale": [10]}, **QUICK)
    with pytest.raises(rj.InputError, match="own method, cautious"):
        rj.load_run(tmp_path).model()
    run = rj.load_run(tmp_path, method=Cautious())
    assert run.results.method.tolist() == ["cautious"] * 2
    model = run.model()
    assert_allclose(model(model.inputs(data.test)), run.test_ensemble[run.row()], atol=2e-3)


def test_the_parts_give_what_the_easy_call_does(data, run):
    problem = rj.sweep.Problem(data, rj.data.split_units(data.train, 3), rj.features.History())
    head = rj.training.PointHead((rj.losses.mse, rj.losses.nasa))
    recipe = rj.training.Recipe(
        rj.models.as_backbone(rj.models.MLP((16,))),
        run.variants[0].design.recipe.steps,
        head,
        batch=128,
    )
    sweep = rj.sweep.Sweep(problem, recipe, seeds=2)
    outcome = rj.methods.Branch()(sweep, rj.sweep.grid_points(recipe, GRID))
    predictions = rj.methods.combine([outcome], sweep.scoring).predictions
    found = rj.scoring.evaluate(predictions, problem.truth, sweep.scoring)
    assert_allclose(found, run.table.loc[:6, found.columns], rtol=1e-4)


@pytest.mark.parametrize("method", ["branch", "shift", "distribution"])
def test_a_model_is_pure_and_exports(data, run, method):
    row = run.table.index[run.table.method == method][-1]
    model = run.model(row)
    assert_allclose(exported(model)(model.inputs(data.test)), run.test_ensemble[row], atol=0.02)

    one = run.model(row, fold=2, seed=1)
    said = jax.jit(one.apply)(one.params, one.inputs(data.test))
    assert_allclose(said, run.members.test[row, 2, 1], atol=0.02)
    with pytest.raises(rj.InputError, match="this model takes"):
        model(one.inputs(data.test))  # one fold's features would mislead the other folds


def test_the_limit_pick(run):
    most = run.results.val_late.nsmallest(3).max()
    allowed = run.results[run.results.val_late <= most]

    def limited(max_late):
        return dataclasses.replace(run, scoring=dataclasses.replace(run.scoring, max_late=max_late))

    assert limited(most).picks["limit"] == allowed.val_rmse.idxmin() != run.picks["rmse"]
    assert "no limit pick, because no point has val_late at most 0.0" in rj.summarise(limited(0.0))


@pytest.mark.parametrize("factor", [0.001, 30])
def test_labels_of_quite_another_size_need_their_scales(windows, factor):
    X, y, units, *_ = windows
    arrays, late = rj.data.from_arrays(X, factor * y, units), 0.08 * factor * float(y.max())
    with pytest.raises(rj.InputError, match=f"may not apply.*late_scale={late:.4g}"):
        rj.design_sweep(rj.Settings(late_scale=late), arrays)
    design = rj.design_sweep(rj.Settings(early_scale=1.3 * late, late_scale=late), arrays)
    assert design.points.late_scale.median() == approx(1.1 * late)
    assert design.points.linear_beyond.median() == approx(5 * late)


@pytest.mark.parametrize("cap", [None, 300])
def test_nothing_jumps_with_the_highest_label(windows, cap):
    X, y, units, *_ = windows

    def points(highest, **scales):
        arrays = rj.data.from_arrays(X, y * highest / y.max(), units, cap=cap)
        return rj.design_sweep(rj.Settings(**scales), arrays).points

    scales = {} if cap else {"early_scale": 13, "late_scale": 10}
    assert points(600).equals(points(601, **scales))


def test_a_cap_that_the_labels_already_have_is_noticed(windows):
    X, y, units, *_ = windows
    noticed = rj.data.from_arrays(X, y.clip(max=110), units)
    given = rj.data.from_arrays(X, y, units, cap=110)
    ours, theirs = (rj.run_sweep(x, loss="mse", **QUICK) for x in (noticed, given))
    assert ours.table.val_late[0] == theirs.table.val_late[0] > 0.4
    assert ours.members.validation.max() == 110
    assert "The labels stop at 110" in rj.summarise(ours)
    assert rj.data.from_arrays(X, y.clip(max=110), units, cap=np.inf).default_cap() == np.inf
    # Equal lives, and several rows a cycle, also repeat the highest label.
    for labels in (y, np.tile(np.arange(99.0, -1, -1).repeat(3), 9)):
        ids = np.arange(len(labels)) // 300
        assert rj.data.from_arrays(labels[:, None], labels, ids).cap is None
