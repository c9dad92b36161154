import pytest

from drqv2.analysis.command import load_study
from drqv2.analysis.health_figure import health_figure
from drqv2.analysis.tables import build_tables
from tests.analysis.folders import rising, write_run

METRIC = "my $\\frac$ loss"


def columns(pinned_from):
    def at(frame):
        is_pinned = frame >= pinned_from
        health = {"action_saturation": 1 if is_pinned else 0.3, "action_spread": 0 if is_pinned else 0.5}
        return {"step": frame // 2, "batch_reward": 1, **health, METRIC: 1 / frame}

    return at


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("seeds")
    write_run(root / "healthy", seed=1, training=columns(float("inf")))
    write_run(root / "slow", seed=2, returns=rising(25), training=columns(float("inf")))
    write_run(root / "dead", seed=3, returns=rising(25), training=columns(40_000))
    write_run(root / "older", seed=4)
    return load_study([root])


def test_the_panel_has_every_seed_and_the_users_metrics_and_marks_only_the_dead(study):
    figure = health_figure(study, "walker_walk")
    plots = {axes.get_title(): axes for axes in figure.axes}
    assert list(plots) == [
        *("evaluation return", "episode_reward", "batch_reward", "action_saturation", "action_spread", METRIC)
    ]
    for title, seeds in (("evaluation return", 4), (METRIC, 3)):
        (marked,) = (line for line in plots[title].lines if line.get_color() == "black")
        assert (len(plots[title].lines), marked.get_xdata()[0]) == (seeds + 1, 40_000)
    assert "seed 3, saturated actions since frame 40,000" in [t.get_text() for t in figure.legends[0].texts]


def test_the_tables_tell_a_dead_seed_from_a_slow_one(study):
    tables = build_tables(study, [])
    assert [row["marks"] for row in tables["runs"]] == [
        *([], ["never learned"], ["dead: saturated actions", "never learned"], [])
    ]
    (dead,) = tables["dead_runs"]
    assert (dead["seed"], dead["since_frame"]) == ("3", 40_000) and "lower lr" in dead["remedy"]
