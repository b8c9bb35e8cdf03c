"""The intervals of gains, and the sizes of studies, against simulated truth."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import rul_jax as rj
from rul_jax import analysis
from rul_jax.analysis import VarianceComponents, measure_gain
from rul_jax.analysis.bootstrap import Candidates, Contrast, _hall

MEAN = np.exp(0.5) + 1  # of `simulated`


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def simulated(rng, models, seeds=3, units=100, by_seed=0.03):
    """Skewed scores, with a large shared effect of the unit and a small one of the seed."""
    shared = rng.lognormal(0, 1, units)
    own = rng.gamma(4, 0.25, (models, 1, units)) + rng.normal(0, by_seed, (models, seeds, 1))
    return shared + own + rng.normal(0, 0.2, (models, seeds, units))


def holds(interval, truth):
    return interval.low <= truth <= interval.high


@pytest.mark.parametrize(("units", "by_seed"), [(10, 0.03), (100, 0.03), (100, 0.3)])
def test_paired_intervals_cover_at_their_stated_rate(rng, units, by_seed):
    pairs = [simulated(rng, 2, units=units, by_seed=by_seed) for _ in range(400)]
    found = [measure_gain(ours, theirs + 0.1) for ours, theirs in pairs]
    assert 0.91 <= np.mean([holds(gain.interval, 0.1) for gain in found]) <= 0.98
    assert 0.91 <= np.mean([holds(gain.share, 0.1 / (MEAN + 0.1)) for gain in found]) <= 0.98


@pytest.mark.parametrize("units", [20, 30, 100])
def test_with_light_tails_the_verdict_has_the_power_of_the_paired_test(rng, units):
    detected, by_student = 0, 0
    for _ in range(400):
        ours, theirs = (
            rng.normal(5, 1, units)
            + rng.normal(0, 0.5, (2, 1, units))
            + rng.normal(0, 0.2, (2, 3, units))
        )
        theirs += 2 / np.sqrt(units)
        detected += measure_gain(ours, theirs).verdict == "better"
        by_student += stats.ttest_rel(theirs.mean(0), ours.mean(0)).pvalue < 0.05
    assert 0.6 < by_student / 400 < 0.85
    assert detected >= 0.9 * by_student


@pytest.mark.parametrize("units", [10, 30, 100])
def test_the_difference_has_that_power_under_a_skewed_effect_of_the_unit(rng, units):
    """Its share has less here, since such an effect makes the ratio itself uncertain."""
    detected, by_student = 0, 0
    for _ in range(400):
        ours, theirs = simulated(rng, 2, units=units, by_seed=0)
        theirs += 2 / np.sqrt(units)
        detected += Contrast(theirs, ours).interval().low > 0
        by_student += stats.ttest_rel(theirs.mean(0), ours.mean(0)).pvalue < 0.05
    assert detected >= 0.9 * by_student


@pytest.mark.parametrize("units", [20, 100])
def test_the_best_of_many_claims_no_gain_where_there_is_none(rng, units):
    honest, naive, folds = [], [], np.arange(units) % 5
    for _ in range(200):
        models, (baseline,) = np.split(simulated(rng, 65, units=units), [64])
        means = models.mean(1)
        by_fold = (means @ (folds[:, None] != np.arange(5))).argmin(0)
        held_out = np.take_along_axis(models, by_fold[folds][None, None], 0)[0]
        among = Candidates(means, means, 0 * means), Candidates.lone(baseline)
        honest.append(measure_gain(held_out, baseline, among=among).share)
        naive.append(measure_gain(models[means.mean(1).argmin()], baseline).share)
    assert np.mean([gain.low > 0 for gain in naive]) > 0.2
    assert np.mean([holds(gain, 0) for gain in honest]) >= 0.9
    # An interval that is merely wide would pass that, so hold its width to the estimates' spread.
    spread = 2 * 1.96 * np.std([gain.estimate for gain in honest])
    assert np.mean([gain.high - gain.low for gain in honest]) < 2 * spread


def test_the_interval_is_the_bootstrap_t_of_a_plain_loop(rng):
    top, bottom = rng.lognormal(0, 0.4, (2, 400))

    def log_ratio(top, bottom):
        influence = top / top.mean() - bottom / bottom.mean()
        return np.log(top.mean() / bottom.mean()), stats.sem(influence)

    estimate, error = log_ratio(top, bottom)
    draws = np.array([log_ratio(top[i], bottom[i]) for i in rng.integers(400, size=(3000, 400))])
    ends = estimate - error * np.quantile((draws[:, 0] - estimate) / draws[:, 1], [0.975, 0.025])
    assert Contrast(top[None], bottom[None], 0).interval() == approx(
        [estimate, *ends], abs=error / 5
    )


@pytest.mark.parametrize("skewness", [-0.6, 0, 0.3])
def test_halls_quantiles_invert_his_cubic(skewness):
    t = _hall(np.array([-2.0, 2.0]), skewness)
    assert t + skewness * t**2 / 3 + skewness**2 * t**3 / 27 + skewness / 6 == approx([-2, 2])


def test_gains_in_rmse_and_with_unequal_seeds(rng):
    def squared(sd, seeds):
        return (rng.normal(0, sd, (seeds, 60, 8)) ** 2).mean(2)

    found = [measure_gain(squared(6, 1), squared(10, 4), power=0.5) for _ in range(300)]
    assert 0.92 <= np.mean([holds(gain.interval, 4) for gain in found]) <= 0.99
    assert 0.92 <= np.mean([holds(gain.share, 0.4) for gain in found]) <= 0.99


def test_a_large_gain_has_the_narrow_interval_of_its_ratio(rng):
    size = rng.lognormal(0, 1, (1, 100))
    share = measure_gain(size * rng.gamma(25, 0.01, 100), size).share
    assert 0.72 < share.low < 0.75 < share.high < 0.78


def test_a_metric_that_may_be_zero_or_negative_has_a_difference_and_no_share(rng):
    ours, theirs = rng.normal([[[-1]], [[1]]], 1, (2, 1, 40))
    for gain in (measure_gain(ours, theirs), measure_gain(0 * ours, theirs**2, power=0.5)):
        assert (gain.share, gain.verdict) == (None, "better")
    assert measure_gain(theirs**2, theirs**2).share == (0, 0, 0)


def test_lives_of_one_machine_count_as_one(rng):
    machines = np.repeat(np.arange(20), 5)
    together, apart = [], []
    for _ in range(200):
        sides = 5 + rng.normal(size=(2, 1, 20))[..., machines]
        together.append(holds(measure_gain(*sides, groups=machines).share, 0))
        apart.append(holds(measure_gain(*sides).share, 0))
    assert np.mean(apart) < 0.75 < 0.92 < np.mean(together)


def test_bundles_of_very_many_units_give_the_same_interval(rng):
    values = np.sort(rng.exponential(size=(1, 52_000)))  # in order, which must not matter
    found = Contrast(values, 0 * values).interval()
    assert found.estimate == approx(values.mean())
    assert found.high - found.low == approx(2 * 1.96 * stats.sem(values[0]), rel=0.06)


def test_many_intervals_hold_together(rng):
    def all_hold(level):
        pairs = [simulated(rng, 2, units=30) for _ in range(10)]
        return all(holds(measure_gain(*pair, level=level).share, 0) for pair in pairs)

    assert np.mean([all_hold(0.95) for _ in range(60)]) < 0.85
    assert np.mean([all_hold(1 - 0.05 / 10) for _ in range(100)]) >= 0.92


def test_the_intervals_of_score_hold_for_normal_errors(rng):
    errors = np.linspace(-120, 120, 24001)
    density = stats.norm.pdf(errors, 0, 15) / 100
    clipped = errors.clip(-50, 50)
    score = density @ np.expm1(np.maximum(-clipped / 13, clipped / 10))
    truth = pd.Series({"mean_nasa_score": score, "rmse": 15, "bias": 0, "late_share": 0.5})
    held = []
    for _ in range(20):
        models = pd.DataFrame(rng.normal(200, 15, (100, 25))).add_prefix("model ")
        found = rj.score(models.assign(target=200.0), target="target").metrics
        found = found.set_index("metric").loc[truth.index]
        held.append(found.low.le(truth[found.index]) & found.high.ge(truth[found.index]))
    assert pd.concat(held).groupby("metric").mean().between(0.93, 0.985).all()


@pytest.mark.parametrize("by_seed", [0, 0.1])
def test_the_size_that_power_asks_for_detects_four_times_in_five(rng, by_seed):
    detected = []
    for _ in range(250):
        spread = measure_gain(*simulated(rng, 2, seeds=5, units=60, by_seed=by_seed)).spread
        units, seeds = analysis.size_to_detect(spread, -np.log(0.95), seeds=5)
        ours, theirs = simulated(rng, 2, seeds, units, by_seed)
        detected.append(measure_gain(ours - 0.05 * MEAN, theirs).verdict == "better")
    assert 0.7 <= np.mean(detected) <= 0.9


def test_sizes_and_shares_against_known_answers():
    spread = VarianceComponents(1, 0, 0)
    assert analysis.size_to_detect(spread, 0.2).units == 199  # Cohen's table, d = 0.2
    assert analysis.size_to_detect(spread, 0.2, chance=0.9).units == 265
    wilson = stats.binomtest(31, 50).proportion_ci(method="wilson")
    assert analysis.share_interval(0.62, 50)[1:] == approx(wilson)
