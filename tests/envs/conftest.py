import pytest

from drqv2.envs import make_env


@pytest.fixture
def make():
    """`make_env` with short defaults; whatever it builds is closed after the test."""
    made = []

    def make(task_name="cartpole_swingup", **settings):
        made.append(make_env(task_name, **{"seed": 1, "action_repeat": 2} | settings))
        return made[-1]

    yield make
    for env in made:
        env.close()
