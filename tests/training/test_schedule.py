import pytest
from hypothesis import given
from hypothesis import strategies as st

from drqv2.training.schedule import Schedule


def updates(schedule, steps, together=1):
    taken = []
    while schedule.step < steps:
        taken += schedule.take_updates(together - schedule.step % together)
        schedule.advance()
    return taken


def schedule(every=2, first=3, **more):
    return Schedule(2, first_update_step=first, total_steps=10, update_every_steps=every, **more)


@pytest.mark.parametrize(
    ("every", "expected"),
    [
        (2, [4, 6]),
        (3, [3, 6]),
        (0.25, [3] * 4 + [4] * 4 + [5] * 4 + [6] * 4),
        (1.5, [3, 4, 6]),
        (0.4, [3, 3, 4, 4, 4, 5, 5, 6, 6, 6]),
    ],
)
def test_the_steps_of_the_updates(every, expected):
    assert updates(schedule(every), 7) == expected


@given(
    st.sampled_from([0.1, 1 / 3, 0.5, 1, 2, 2.5, 7]),
    st.integers(0, 20),
    st.sampled_from([2, 3, 4, 6]),
    st.integers(0, 60),
)
def test_neither_several_environments_nor_a_resume_change_the_updates(every, first, envs, stop):
    before, after = schedule(every, first), schedule(every, first)
    taken = updates(before, stop, envs)
    after.load_state_dict(before.state_dict())
    assert taken + updates(after, 60, envs) == updates(schedule(every, first), 60)


@pytest.mark.parametrize("start", [0, 3, 4])
def test_evaluations_fall_on_multiples_and_on_the_end(start):
    resumed, due = schedule(eval_every_steps=4), []
    resumed.load_state_dict(resumed.state_dict() | {"step": start})
    for step in range(start, 11):
        due += [step] * resumed.evaluation_is_due
        resumed.advance()
    assert due == [step for step in (0, 4, 8, 10) if step >= start]
