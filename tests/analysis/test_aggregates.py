"""The aggregates against SciPy, through which rliable computes them."""

import math

import numpy as np
import pytest
from scipy import stats

from drqv2.analysis import aggregates
from drqv2.analysis.aggregates import AGGREGATES, bootstrap, interquartile_mean


def improvement(*tasks):
    half = len(tasks) // 2
    pairs = zip(tasks[:half], tasks[half:], strict=True)
    wins = [
        stats.mannwhitneyu(a, b, axis=-1, method="asymptotic")[0] / a.shape[-1] / b.shape[-1]
        for a, b in pairs
    ]
    return np.mean(wins, axis=0)


DEFINITIONS = {
    "iqm": lambda *tasks: stats.trim_mean(np.concatenate(tasks, -1), 0.25, -1),
    "median": lambda *tasks: np.median(np.mean(tasks, -1), 0),
    "mean": lambda *tasks: np.mean(tasks, (0, -1)),
    "optimality_gap": lambda *tasks: 1000 - np.minimum(tasks, 1000).mean((0, -1)),
}


def scores(tasks, seeds, seed=5):
    random = np.random.default_rng(seed)
    return list(random.normal(random.uniform(300, 1000, (tasks, 1)), 120, (tasks, seeds)).round(-1))


def scipy_interval(tasks, statistic):
    found = stats.bootstrap(tasks, lambda *each, axis: statistic(*each), method="percentile", random_state=0)
    return tuple(found.confidence_interval)


def test_the_iqm_trims_whole_runs():
    assert bootstrap(interquartile_mean, [[0, 100, 900]]).value == pytest.approx(1000 / 3)


@pytest.mark.parametrize("name", AGGREGATES)
def test_aggregates_and_their_intervals_match_scipy(name):
    for shape in ((1, 1), (1, 5), (2, 3), (3, 3), (7, 1), (5, 7)):
        tasks = scores(*shape)
        estimate = bootstrap(AGGREGATES[name], tasks)
        assert estimate.value == pytest.approx(DEFINITIONS[name](*tasks))
    assert estimate[1:] == pytest.approx(scipy_interval(tasks, DEFINITIONS[name]), abs=4)


def test_the_probability_of_improvement_is_mann_whitneys():
    ours, theirs = scores(3, 6), [task - 50 for task in scores(3, 8)]
    estimate = bootstrap(aggregates.probability_of_improvement, ours, theirs)
    assert estimate.value == pytest.approx(improvement(*ours, *theirs))
    assert estimate[1:] == pytest.approx(scipy_interval([*ours, *theirs], improvement), abs=0.02)
    assert bootstrap(aggregates.probability_of_improvement, ours, ours).value == 0.5


def test_a_profile_counts_the_runs_strictly_above():
    assert bootstrap(aggregates.fraction_above(500), [[400, 500, 600, 700], [900, 100]]).value == 0.5


def test_tasks_weigh_the_same_whatever_their_seeds():
    for statistic in (interquartile_mean, aggregates.mean, aggregates.median):
        assert bootstrap(statistic, [[100] * 10, [0] * 2]).value == pytest.approx(50)


def test_the_bootstrap_resamples_within_tasks_only_and_needs_two_seeds():
    assert bootstrap(interquartile_mean, [[100] * 4, [900] * 4]) == pytest.approx((500, 500, 500))
    assert math.isnan(bootstrap(interquartile_mean, [[5], [1, 2]]).low)
