import math

import numpy as np
import pytest
from scipy import stats

from drqv2.analysis.estimates import mean_interval, ratio_interval, summarise, welch_interval


def test_the_mean_interval_matches_a_t_table():
    margin = 2.7764 * math.sqrt(2.5 / 5)
    assert mean_interval(summarise([1, 2, 3, 4, 5])) == pytest.approx((3, 3 - margin, 3 + margin), abs=1e-4)


def test_welch_matches_scipy():
    ours, theirs = [880, 910, 640, 955], [700, 720, 690, 705, 731, 650, 712]
    expected = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    assert welch_interval(summarise(ours), summarise(theirs))[1:] == pytest.approx(tuple(expected))


def test_a_ratios_interval_covers_the_true_ratio_95_times_in_100():
    random = np.random.default_rng(0)
    plain = random.normal(800, 80, (1000, 5))
    shifted = 0.4 * plain + random.normal(0, 60, plain.shape)
    intervals = [ratio_interval(*pair) for pair in zip(shifted, plain, strict=True)]
    assert np.mean([low < 0.4 < high for _, low, high in intervals]) == pytest.approx(0.95, abs=0.02)


def test_seeds_that_all_agree_give_an_interval_of_no_width():
    assert welch_interval(summarise([1000] * 3), summarise([1000] * 4)) == (0, 0, 0)


def test_one_seed_gives_no_interval():
    one = summarise([5])
    for estimate in (mean_interval(one), welch_interval(one, summarise([1, 2]))):
        assert math.isfinite(estimate.value) and math.isnan(estimate.low) and math.isnan(estimate.high)
