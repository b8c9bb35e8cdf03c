"""The intervals of gains, and the sizes of studies, against simulated truth."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from rul_jax import analysis
from rul_jax.analysis import Side, VarianceComponents, gains, measure_gain, uncertainty
from rul_jax.results.inference import Choice, assess_gain
from rul_jax.results.splits import Cases, Split, Units
from rul_jax.scoring import Scoring, Truth

SIZES = (10, 15, 20, 30, 50, 100)


@pytest.fixture
def rng(monkeypatch):
    for module in (uncertainty, gains):
        monkeypatch.setattr(module, "RESAMPLES", 400)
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
    found = [analysis.paired_gain(ours, theirs + 0.1) for ours, theirs in pairs]
    assert 0.91 <= np.mean([holds(gain, 0.1) for gain in found]) <= 0.98


@pytest.mark.parametrize("units", [10, 30, 100])
def test_one_candidate_has_the_power_of_the_paired_test(rng, units):
    detected, by_student = 0, 0
    for _ in range(400):
        ours, theirs = simulated(rng, 2, units=units, by_seed=0)
        theirs += 2 / np.sqrt(units)
        gain = measure_gain(Side(ours[None]), Side(theirs[None]))
        detected += bool(gain.interval) and gain.verdict == "better"
        by_student += stats.ttest_rel(theirs.mean(0), ours.mean(0)).pvalue < 0.05
    assert 0.6 < by_student / 400 < 0.85
    assert detected >= 0.9 * by_student


@pytest.mark.parametrize("units", [15, 100])
def test_the_best_of_many_claims_no_gain_where_there_is_none(rng, units):
    honest, naive = [], []
    for _ in range(200):
        models, baseline = np.split(simulated(rng, 65, units=units), [64])
        honest.append(analysis.selected_gain(models, baseline))
        naive.append(analysis.paired_gain(models[models.mean((1, 2)).argmin()], baseline[0]))
    assert np.mean([gain.low > 0 for gain in naive]) > 0.2
    assert np.mean([holds(gain, 0) for gain in honest]) >= 0.9
    # An interval that is merely wide would pass that, so hold its width to the estimates' spread.
    spread = 2 * 1.96 * np.std([gain.estimate for gain in honest])
    assert np.mean([gain.high - gain.low for gain in honest]) < 2 * spread


def test_a_real_gain_among_many_is_found(rng):
    figures = simulated(rng, 65)
    figures[7] -= 0.5
    gain = analysis.selected_gain(figures[:64], figures[64:])
    assert 0 < gain.low < 0.5 < gain.high


def test_gains_in_rmse_and_with_unequal_seeds(rng):
    def squared(sd, seeds):
        return (rng.normal(0, sd, (seeds, 60, 8)) ** 2).mean(2)

    found = [analysis.paired_gain(squared(6, 1), squared(10, 4), np.sqrt) for _ in range(300)]
    assert 0.92 <= np.mean([holds(gain, 4) for gain in found]) <= 0.99


def test_lives_of_one_machine_count_as_one(rng):
    machines = np.repeat(np.arange(20), 5)
    together, apart = [], []
    for _ in range(200):
        sides = [Side(5 + rng.normal(size=20)[None, None, machines]) for _ in range(2)]
        together.append(holds(measure_gain(*sides, groups=machines).interval, 0))
        apart.append(holds(measure_gain(*sides).interval, 0))
    assert np.mean(apart) < 0.75 < 0.92 < np.mean(together)


def test_bundles_of_very_many_units_give_the_same_interval(rng):
    values = np.sort(rng.exponential(size=52_000))  # in order, which must not matter
    bundles = uncertainty.bundled(np.arange(len(values)))
    totals, rows = np.bincount(bundles, values), np.bincount(bundles)
    (found,) = analysis.mean_intervals(totals[None, None], rows[None])
    assert len(totals) == 5000
    assert found.estimate == approx(values.mean())
    assert found.high - found.low == approx(2 * 1.96 * stats.sem(values), rel=0.12)


def test_many_intervals_hold_together(rng):
    def all_hold(level):
        pairs = [simulated(rng, 2, units=30) for _ in range(10)]
        found = [measure_gain(Side(a[None]), Side(b[None]), level=level) for a, b in pairs]
        return all(holds(gain.interval, 0) for gain in found if gain.interval)

    assert np.mean([all_hold(0.95) for _ in range(60)]) < 0.85
    assert np.mean([all_hold(1 - 0.05 / 10) for _ in range(100)]) >= 0.92


def test_the_share_of_units_won_holds_under_any_tail(rng):
    found = []
    for _ in range(300):
        size, is_won = rng.pareto(0.7, 40), rng.random(40) < 0.7
        sides = [Side((1 + size * side)[None, None]) for side in (~is_won, is_won)]
        found.append(measure_gain(*sides))
    assert np.mean([holds(gain.wins, 0.7) for gain in found]) >= 0.92
    assert np.mean([gain.interval is None for gain in found]) > 0.5


def test_the_share_of_units_won_allows_for_the_seeds(rng):
    def side():
        return Side(10 + rng.normal(0, 0.5, (1, 3, 1)) + rng.normal(0, 1, (1, 3, 100)))

    assert np.mean([holds(measure_gain(side(), side()).wins, 0.5) for _ in range(200)]) >= 0.9


CUTS = (np.arange(16) + 0.5) / 16
SCORING = Scoring(cap=100, early_scale=10.4, late_scale=8)


LIVES = {
    "light": lambda rng, count: rng.uniform(170, 230, count),
    "between": lambda rng, count: 200 * rng.weibull(11, count),
    "heavy": lambda rng, count: 200 * rng.weibull(4, count),
}


def split_of(predictions, rul, exposure=0.0):
    ids, flat = np.indices(rul.shape)[0].ravel(), rul.ravel()
    cases = Cases.of_validation(Truth(flat, []), Units.from_ids(ids, flat, 0 * ids, []), SCORING)
    return Split(predictions.reshape(*predictions.shape[:2], 1, -1), cases, SCORING, exposure)


def fleet(rng, count, tail):
    """Models that see a unit's wear ever more clearly, and at first expect the usual life."""
    life = LIVES[tail](rng, count)
    rul = life[:, None] * (1 - CUTS)
    by_age = np.maximum(190 - life[:, None] * CUTS, 0)
    guess = CUTS * rul + (1 - CUTS) * by_age + rng.normal(0, 5, (count, 1))
    # Candidates trade a constant against a share of the prediction, and baselines only move.
    moves, shrinks = np.mgrid[-4:4:5j, 0:0.08:4j].reshape(2, -1, 1, 1, 1)
    noisy = guess + rng.normal(0, 2, (2, count, 16))
    predictions = np.clip(noisy * (1 - shrinks) + moves, 0, 100)
    exposure = analysis.short_life_exposure(life, SCORING.cap, SCORING.late_scale)
    return split_of(predictions, rul, exposure)


@pytest.mark.parametrize("tail", LIVES)
def test_the_verdict_over_simulated_fleets(rng, tail):
    truth = fleet(rng, 20_000, tail).metrics.score.mean((1, 2))
    shifts, candidates = np.arange(0, 20, 4), np.flatnonzero(np.arange(20) % 4)
    stated, naive = [], []
    for number in range(210):
        split = fleet(rng, SIZES[number % len(SIZES)], tail)
        scores = split.metrics.score
        ours, theirs = (rows[scores[rows].mean((1, 2)).argmin()] for rows in (candidates, shifts))
        found = assess_gain(Choice(split, candidates), Choice(split, shifts), "score")
        true_gain = truth[theirs] - truth[ours]
        naive.append(holds(analysis.selected_gain(scores[candidates], scores[shifts]), true_gain))
        if found.gain.interval:
            stated.append(holds(found.gain.interval, true_gain))
        else:
            assert found.reason
    if tail == "heavy":
        assert np.mean(naive) < 0.9
        assert stated.count(False) <= 0.05 * 210  # no more than a true 95% interval would miss
    else:
        assert len(stated) >= (0.9 if tail == "light" else 0.3) * 210
        assert np.mean(stated) >= 0.9


@pytest.mark.parametrize(("units", "factor"), [(10, 3**0.75), (30, 1)])
def test_only_the_score_of_a_small_sample_is_widened(rng, units, factor):
    rul = np.linspace(20, 80, 16) * np.ones((units, 1))
    split = split_of(rul + rng.normal(0, 3, (2, 3, units, 16)), rul)
    for metric, expected in {"score": factor, "mae": 1}.items():
        found = assess_gain(Choice(split, [0]), Choice(split, [1]), metric).gain.interval
        plain = analysis.paired_gain(*split.by_unit(metric))
        assert found.high - found.low == approx(expected * (plain.high - plain.low))


@pytest.mark.parametrize("by_seed", [0, 0.1])
def test_the_size_that_power_asks_for_detects_four_times_in_five(rng, by_seed):
    detected = []
    for _ in range(250):
        pilot = simulated(rng, 2, seeds=5, units=60, by_seed=by_seed)
        spread = measure_gain(Side(pilot[:1]), Side(pilot[1:])).spread
        units, seeds = analysis.size_to_detect(spread, 0.15, seeds=5)
        ours, theirs = simulated(rng, 2, seeds, units, by_seed)
        detected.append(analysis.paired_gain(ours, theirs + 0.15).low > 0)
    assert 0.7 <= np.mean(detected) <= 0.9


def test_sizes_and_shares_against_known_answers():
    assert (
        analysis.size_to_detect(VarianceComponents(1, 0, 0), 0.2).units == 199
    )  # Cohen's table, d = 0.2
    assert analysis.size_to_detect(VarianceComponents(1, 0, 0), 0.2, chance=0.9).units == 265
    wilson = stats.binomtest(31, 50).proportion_ci(method="wilson")
    assert analysis.share_interval(0.62, 50)[1:] == approx(wilson)
