"""A name and its value are one choice, and what is given is used as given or refused."""

import dataclasses

import jax
import numpy as np
import pytest
from conftest import QUICK
from format_4_pieces import cubic, worst
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from pytest import approx

import rul_jax as rj
from rul_jax.data import Scaling
from rul_jax.run.custom import to_json
from rul_jax.settings import PROTOCOLS
from rul_jax.sweep import as_constants

VALUES = {
    "model": {name: kind() for name, kind in rj.models.NETWORKS.items()},
    "features": {name: kind() for name, kind in rj.features.FEATURES.items()},
    "method": {name: type(method)() for name, method in rj.methods.METHODS.items()},
    "loss": rj.losses.LOSSES,
}


def design(data, **options):
    return rj.plan_sweep(rj.Settings(**options), data).designs[0]


def program_of(design):
    """All that training is a function of: the traced member, and the rest as plain values."""
    rows = rj.training.Rows(
        np.zeros((40, 3), np.float32),
        *np.zeros((2, 40), int),
        np.zeros(40, bool),
        np.arange(40),
        40,
    )
    constants = jax.tree.map(lambda x: x[0], as_constants(design.recipe, design.points))
    member = jax.make_jaxpr(
        lambda: rj.training.fit(design.recipe, constants, jax.random.key(0), rows)
    )
    return str(member())


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_name_and_its_value_plan_the_same_run(data, protocol):
    """Each shipped value in turn, among others that are drawn at random."""
    rng = np.random.default_rng(0)
    for option, name in [(option, name) for option, named in VALUES.items() for name in named]:
        names = {x: str(rng.choice(list(VALUES[x]))) for x in VALUES} | {option: name}
        values = {x: VALUES[x][names[x]] for x in names}
        others = {"protocol": protocol, "cap": rng.choice([90, 125]), "grid": {"shift": [-2, 0]}}
        by_name, by_value = (design(data, **x, **others) for x in (names, values))
        assert by_name.settings == by_value.settings
        for part in ("features", "methods", "shift", "scoring"):
            assert getattr(by_name, part) == getattr(by_value, part)
        assert_frame_equal(by_name.points, by_value.points)
        assert "custom" not in str(to_json(by_value.settings))
        if option == "model":
            assert program_of(by_name) == program_of(by_value)


@pytest.mark.parametrize(
    ("protocol", "names"),
    [
        ("literature", {"model": "cnn", "features": "window", "method": "shift", "loss": "mse"}),
        ("default", {"model": "gru", "features": "history", "method": "branch", "loss": "linex"}),
    ],
)
def test_a_name_and_its_value_train_and_save_the_same_run(data, tmp_path, protocol, names):
    options = QUICK | {"protocol": protocol, "window": 5, "cap": 100, "epochs": 2, "grid": [{}]}
    by_name = rj.run_sweep(data, **options | names | {"hidden": (4, 4)})
    values = {option: VALUES[option][name] for option, name in names.items()}
    values |= {"model": values["model"].clone(hidden=(4, 4)), "hidden": None}
    rj.save_run(rj.run_sweep(data, **options | values), tmp_path)
    by_value = rj.load_run(tmp_path)
    assert_frame_equal(by_value.table, by_name.table)
    assert by_value.settings == by_name.settings
    assert_array_equal(*(rj.predict(x, data.test, pick=0).prediction for x in (by_name, by_value)))


def test_what_a_value_is_given_wins_and_is_recorded_and_stored(data, tmp_path):
    features = rj.features.History(scaling=Scaling("all", "zscore"), time_scale=125.0)
    model = rj.models.Attention((4, 4), heads=4)
    options = QUICK | {"hidden": None, "epochs": 1, "window": 3, "cap": 60, "loss": "mse"}
    trained = rj.run_sweep(data, features=features, model=model, **options)
    rj.save_run(trained, tmp_path)
    run = rj.load_run(tmp_path)
    assert run.variants[0].design.features == features
    assert (run.settings.protocol.scaler, run.settings.model.heads) == ("zscore", 4)
    found = rj.predict(run, data.test, pick=0).set_index("unit").prediction[data.test.units]
    assert found.tolist() == approx(trained.test_ensemble[0], abs=2e-3)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"model": rj.models.MLP((8,)), "hidden": (4,)}, "hidden is given twice"),
        ({"method": rj.methods.Shift([1.0]), "grid": {"shift": [2]}}, "shifts are given twice"),
        (
            {"features": rj.features.Window(scaling=Scaling()), "scaler": "zscore"},
            "different scalings",
        ),
        ({"features": "history", "window": 10}, "use no window"),
        ({"grid": {"model": ["mlp", rj.models.MLP((8,))]}}, "two values of model are called mlp"),
    ],
)
def test_what_is_given_twice_or_in_vain_is_refused(data, options, complaint):
    with pytest.raises(rj.InputError, match=complaint):
        rj.run_sweep(data, **options)


def test_a_window_means_the_same_as_an_option_and_in_a_grid(data):
    as_option, in_grid = design(data, window=10), design(data, grid={"window": [10]})
    assert as_option.settings == in_grid.settings
    assert (as_option.features.name, as_option.recipe.window) == ("window", 10)


@pytest.mark.parametrize(("grid", "used"), [({"weight_decay": [0.1]}, 0.1), ([{}], 6)])
def test_trees_train_with_the_weight_decay_in_the_table(data, grid, used):
    found = design(data, features="trees", loss="mse", grid=grid)
    point = found.points.iloc[0]
    assert point.get("tree_weight_decay", point.weight_decay) == used

    def spy(*, weight_decay=0.3, learning_rate=1.0):
        seen.append(weight_decay)
        return rj.training.adamw(steps=1)

    seen, recipe = [], dataclasses.replace(found.recipe, optimizer=spy, steps=1)
    rows = dataclasses.replace(found, features=rj.features.Readings()).problem(data).rows(0)
    for has_trees in (True, False):
        constants = point.drop("loss").to_dict()
        rj.training.fit(recipe, constants, jax.random.key(0), rows._replace(has_trees=has_trees))
    assert seen == approx([used, point.weight_decay])


def test_a_reloaded_run_takes_some_of_its_code_and_new_metrics(data, tmp_path):
    options = QUICK | {"method": "distribution", "grid": [{}], "epochs": 3}
    trained = rj.run_sweep(data, loss=[cubic, "nasa"], **options)
    rj.save_run(trained, tmp_path)
    run = rj.load_run(tmp_path, loss=cubic, metrics={"worst": worst})
    for row in run.results.index:
        found = rj.predict(run, data.test, pick=row).set_index("unit").prediction
        assert found[data.test.units].tolist() == approx(trained.test_ensemble[row], abs=0.02)
    errors = run.members.validation - run.scoring.targets(run.truth.validation)
    assert run.table.val_worst.tolist() == approx(errors.max((1, 2, 3)), abs=1e-4)

    rj.save_run(run, tmp_path / "again")
    assert rj.load_run(tmp_path / "again").row("worst") == run.candidates.val_worst.idxmin()
    with pytest.raises(rj.InputError, match="its own loss, cubic"):
        rj.predict(tmp_path, data.test, pick=run.results.query("loss == 'cubic'").index[0])
    with pytest.raises(rj.InputError, match="loss is cubic or nasa, not worst"):
        rj.load_run(tmp_path, loss=worst)
