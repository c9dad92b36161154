import pytest

from drqv2.runs.diagnosis import Diagnosis, Examination

CONFIG = {"agent": {"num_expl_steps": 1000}}
HEALTHY = {"batch_reward": 3, "actor_ent": -0.2, "changing_pixels": 0.3, "dead_features": 0.5}
HEALTHY |= {"action_saturation": 0.5, "action_spread": 0.8, "critic_dormant": 0.3}
PINNED = {"action_saturation": 1, "action_spread": 0}


def rows(changes, first=2000, last=30_000):
    """Healthy but for `changes` from step `first` to `last`."""
    return [
        {"frame": 4 * step, "step": step} | HEALTHY | (changes if first <= step <= last else {})
        for step in range(250, 30_001, 250)
    ]


def diagnosis(rows, **config):
    return str(Examination(CONFIG | config, rows).diagnosis)


@pytest.mark.parametrize(
    ("changes", "name", "steps"),
    [
        (PINNED | {"changing_pixels": 0}, "blank image", 1000),
        (PINNED | {"batch_reward": 0}, "no reward", 5000),
        (PINNED | {"dead_features": 1}, "dead encoder", 1000),
        (PINNED | {"critic_dormant": 0.96}, "dormant critic", 2000),
        (PINNED, "saturated actions", 15_000),
    ],
)
def test_a_symptom_is_named_once_it_has_lasted_and_withdrawn_when_it_goes(changes, name, steps):
    every = rows(changes)
    assert diagnosis(every) == diagnosis(every[::-1]) == f"{name} since frame 8,000"
    assert diagnosis([row for row in every if row["step"] <= 2000 + steps]) == diagnosis(every)
    assert diagnosis([row for row in every if row["step"] < 2000 + steps]) == "None"
    assert diagnosis(rows(changes, last=29_000)) == "None"


@pytest.mark.parametrize(
    ("changes", "config"),
    [
        ({"action_saturation": 1}, {}),  # bang-bang control
        ({"critic_dormant": 0.95}, {}),
        (PINNED, {"agent": {"perturb_every_steps": 100_000}}),
        ({"changing_pixels": 0, "dead_features": 1}, {"proprio": True}),
        ({"batch_reward": 0, "actor_ent": 0.1}, {}),
        ({"batch_reward": 0}, {"agent": {"num_expl_steps": 26_000}}),
        ({"batch_reward": 0}, {"offline": True}),
        (dict.fromkeys(HEALTHY, float("nan")), {}),
    ],
)
def test_a_run_that_can_still_learn_is_not_dead(changes, config):
    assert diagnosis(rows(changes), **config) == "None"


def test_rows_and_agents_without_some_columns_are_judged_by_the_others():
    some_without_updates = rows({"batch_reward": 0})
    for row in some_without_updates[1::4]:
        del row["batch_reward"], row["actor_ent"]
    assert diagnosis(some_without_updates) == "no reward since frame 8,000"
    bare = [
        {key: row[key] for key in ("frame", "step", "changing_pixels")}
        for row in rows({"changing_pixels": 0})
    ]
    assert diagnosis([*bare, {"changing_pixels": 1}]) == "blank image since frame 8,000"


def test_a_diagnosis_is_stored_as_plain_values():
    found = Examination(CONFIG, rows(PINNED)).diagnosis
    assert Diagnosis.from_dict(found.as_dict()) == found
    for damaged in (
        None,
        [],
        {"symptom": "new", "since_frame": 1},
        {"symptom": "no reward", "since_frame": "?"},
    ):
        assert Diagnosis.from_dict(damaged) is None
