import numpy as np
import pytest

from drqv2.envs import PAPER_TASKS, FrameStack


def share_of_different_pixels(ours, theirs):
    assert ours.shape == theirs.shape
    return np.mean(np.abs(ours.astype(int) - theirs) > 8)


@pytest.mark.parametrize("task_name", PAPER_TASKS)
@pytest.mark.slow
def test_matches_upstream(reference, make, task_name):
    with np.load(reference / "env_steps.npz") as file:
        expected = {key.partition("/")[2]: file[key] for key in file if key.startswith(f"{task_name}/")}
    env, stack = make(task_name), FrameStack(3)

    assert share_of_different_pixels(stack.reset(env.reset().frame)[:3], expected["first_frame"]) < 0.02
    rewards = []
    for action in expected["actions"]:
        step = env.step(action)
        observation = stack.push(step.frame)
        rewards.append(step.reward)

    assert share_of_different_pixels(observation, expected["last_obs"]) < 0.02
    np.testing.assert_allclose(rewards, expected["rewards"].ravel(), atol=1e-5)
    np.testing.assert_allclose(env.physics.data.qpos, expected["last_qpos"], atol=1e-5)
