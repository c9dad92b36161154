from collections import Counter

import numpy as np
import pytest

from drqv2.analysis.curves import Curve
from drqv2.analysis.estimates import Summary
from drqv2.analysis.marks import learning_mark
from drqv2.analysis.published import (
    TABLE,
    Published,
    from_curves,
    read_published_curves,
    read_published_table,
)
from drqv2.analysis.verdict import Outcome, judge
from scripts.benchmarks.published_table import format_published_table

PUBLISHED = Published({100_000: Summary(300, 20, 10), 980_000: Summary(800, 20, 10)})


def level(*values, end=1_100_000):
    return [[Curve(np.array([0, end]), np.array([value, value]))] for value in values]


@pytest.fixture(scope="module")
def curves(reference):
    return read_published_curves(reference / "curves")


@pytest.mark.parametrize(
    ("returns", "outcome"),
    [
        (level(890, 900, 910), Outcome.ABOVE),
        (level(690, 700, 710), Outcome.BELOW),
        (level(700, 790, 850), Outcome.SAME),
        (level(100, 101), Outcome.FEW_SEEDS),
        (level(1, 2, 3, end=90_000), Outcome.TOO_SHORT),
    ],
)
def test_outcomes(returns, outcome):
    assert judge(returns, PUBLISHED).outcome is outcome


def test_other_settings_get_numbers_but_no_judgement():
    verdict = judge(level(890, 900, 910), PUBLISHED, "nstep=5")
    assert (verdict.outcome, verdict.note) == (Outcome.OTHER_SETTINGS, "nstep=5")
    assert verdict.comparison.difference.value == 100


def test_the_slowest_seed_sets_the_frame_and_those_left_out_are_counted():
    verdict = judge(level(1, 2, 3) + level(4, end=500_000) + level(5, end=10_000), PUBLISHED)
    assert (verdict.comparison.frame, verdict.comparison.ours.seeds) == (100_000, 4)
    assert "early" in verdict.note and "1 of 5 seeds" in verdict.note


def test_the_table_covers_the_24_tasks():
    table = read_published_table()
    ends = Counter(max(published.summaries) for published in table.values())
    assert ends == {980_000: 8, 1_000_000: 1, 2_980_000: 12, 30_000_000: 3}


@pytest.mark.slow
def test_the_table_is_what_the_curves_give(curves):
    assert format_published_table(curves) == TABLE.read_text()


def halves(curves, scale):
    outcomes = Counter()
    for published in curves.values():
        middle = len(published.returns) // 2
        ours = [[Curve(curve.x, scale * curve.y)] for (curve,) in published.returns[:middle]]
        outcomes[judge(ours, from_curves(published.returns[middle:])).outcome] += 1
    print(dict(outcomes))
    return outcomes


def test_half_of_the_published_seeds_is_like_the_other_half(curves):
    assert halves(curves, scale=1)[Outcome.SAME] >= 22


def test_the_same_seeds_with_returns_halved_are_below(curves):
    outcomes = halves(curves, scale=0.5)
    assert outcomes[Outcome.BELOW] >= 19 and not outcomes[Outcome.ABOVE]


def test_only_the_two_published_walkers_that_never_learned_are_marked(curves):
    marked = [
        (task, mark)
        for task, published in curves.items()
        for (curve,) in published.returns
        if (mark := learning_mark(curve, 250 if task == "reach_duplo" else 1000))
    ]
    assert marked == [("walker_walk", "never learned")] * 2
