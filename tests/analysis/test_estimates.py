import math

import numpy as np
import pytest
from scipy import stats

from drqv2.analysis.estimates import (
    interquartile_mean,
    iqm_difference,
    iqm_interval,
    mean_interval,
    summarise,
    welch_interval,
)


def test_the_mean_interval_matches_a_t_table():
    margin = 2.7764 * math.sqrt(2.5 / 5)
    assert mean_interval(summarise([1, 2, 3, 4, 5])) == pytest.approx((3, 3 - margin, 3 + margin), abs=1e-4)


def test_welch_matches_scipy():
    ours, theirs = [880, 910, 640, 955], [700, 720, 690, 705, 731, 650, 712]
    expected = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    assert welch_interval(summarise(ours), summarise(theirs))[1:] == pytest.approx(tuple(expected))


def test_seeds_that_all_agree_give_an_interval_of_no_width():
    assert welch_interval(summarise([1000] * 3), summarise([1000] * 4)) == (0, 0, 0)


def test_one_seed_gives_no_interval():
    one = summarise([5])
    for estimate in (mean_interval(one), welch_interval(one, summarise([1, 2])), iqm_interval([[5], [1, 2]])):
        assert math.isfinite(estimate.value) and math.isnan(estimate.low) and math.isnan(estimate.high)


def test_the_iqm_is_the_mean_of_the_middle_half():
    assert interquartile_mean([[0, 3, 1000, 5], [4, 1, 8, 9]]) == pytest.approx((3 + 4 + 5 + 8) / 4)
    assert interquartile_mean([[0, 6, 60]]) == pytest.approx((0 * 1 + 6 * 4 + 60 * 1) / 6)


def test_tasks_weigh_the_same_whatever_their_seeds():
    assert interquartile_mean([[100] * 10, [0] * 2]) == pytest.approx(50)


def test_the_bootstrap_resamples_within_tasks_only():
    assert iqm_interval([[100] * 4, [900] * 4]) == pytest.approx((500, 500, 500))


def test_the_bootstrap_matches_scipy():
    random = np.random.default_rng(5)
    samples = [random.normal(centre, 80, 8) for centre in (300, 500, 600, 250, 400, 450)]

    def trimmed(*tasks, axis):
        return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    def difference(*tasks, axis):
        return trimmed(*tasks[:3], axis=axis) - trimmed(*tasks[3:], axis=axis)

    for ours, data, statistic in (
        (iqm_interval(samples), samples, trimmed),
        (iqm_difference(samples[:3], samples[3:]), samples, difference),
    ):
        expected = stats.bootstrap(data, statistic, method="percentile", random_state=random)
        assert ours.value == pytest.approx(statistic(*data, axis=0))
        assert ours[1:] == pytest.approx(tuple(expected.confidence_interval), abs=4)
