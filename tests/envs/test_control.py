import gc
import json
from functools import partial

import numpy as np
import pytest

from drqv2.envs import ColorTint, FrameStack, Wrapper
from drqv2.errors import DivergenceError, UserError

HEAVY = {"Physics", "Camera", "MjData", "MjModel", "MjrContext", "EGLContext", "OSMesaContext"}


def play(env):
    """One episode under a fixed action."""
    steps = [env.reset()]
    while not steps[-1].last:
        steps.append(env.step(np.full(env.action_shape, 0.5, np.float32)))
    return steps


def fingerprint(steps):
    return [(s.frame.tobytes(), s.reward, s.extras["physics_state"].tobytes()) for s in steps]


@pytest.mark.slow
def test_repeats_sum_rewards_and_stop_at_the_time_limit(make):
    single = play(make("cartpole_balance", action_repeat=1, episode_frames=5))
    repeated = play(make("cartpole_balance", action_repeat=3, episode_frames=5))

    assert [(s.frames, s.last, s.discount) for s in repeated] == [(0, False, 1), (3, False, 1), (2, True, 1)]
    rewards = [step.reward for step in single]
    assert [step.reward for step in repeated] == pytest.approx([0, sum(rewards[1:4]), sum(rewards[4:])])
    np.testing.assert_array_equal(repeated[-1].frame, single[-1].frame)


@pytest.mark.parametrize(
    ("task_name", "asked", "frames"),
    [("cartpole_swingup", None, 1000), ("cartpole_swingup", 1300, 1300), ("reach_duplo", 260, 260)],
)
@pytest.mark.slow
def test_episode_length(make, task_name, asked, frames):
    assert (
        sum(step.frames for step in play(make(task_name, action_repeat=600, episode_frames=asked))) == frames
    )


def test_a_true_termination_keeps_its_zero_discount(make):
    env = make("lqr_lqr_2_1", episode_frames=10)
    env.reset()
    env.physics.data.qpos[:] = 0  # at rest at the origin, the regulator's job is done
    env.physics.forward()
    step = env.step(np.zeros(1))
    assert (step.last, step.discount, step.frames) == (True, 0, 1)
    with pytest.raises(RuntimeError, match="reset"):
        env.step(np.zeros(1))


@pytest.mark.slow
def test_actions_span_the_actuators_ranges(make):
    env = make("quadruped_walk", action_repeat=1)
    env.reset()
    for sign, limits in zip((-1, 1), env.physics.model.actuator_ctrlrange.T, strict=True):
        env.step(np.full(12, sign))
        np.testing.assert_allclose(env.physics.data.ctrl, limits, atol=1e-6)


def test_kept_cameras_give_dm_controls_pixels_in_arrays_of_their_own(make):
    env = make("walker_walk", camera="back", image_size=64)
    first = env.reset().frame
    before = first.copy()
    video = env.render()
    frame = env.step(np.ones(6)).frame

    np.testing.assert_array_equal(first, before)
    np.testing.assert_array_equal(frame, env.physics.render(64, 64, "back"))
    assert frame.flags.c_contiguous and frame.shape == env.frame_shape == (64, 64, 3)
    assert video.shape == (256, 256, 3)


@pytest.mark.slow
def test_images_larger_than_the_models_framebuffer(make):
    env = make(image_size=700)
    frame = env.reset().frame
    assert frame.shape == (700, 700, 3) and frame[:10].any() and frame[:, -10:].any()
    assert env.render(900)[:10, -10:].any()
    np.testing.assert_array_equal(env.frame(), frame)


@pytest.mark.parametrize("camera", [7, -1, "nope", True])
def test_bad_camera_lists_the_choices(make, camera):
    with pytest.raises(UserError, match=r"0 \(fixed\), 1 \(lookatcart\)"):
        make(camera=camera)


@pytest.mark.parametrize("key", ["action_repeat", "image_size", "episode_frames"])
def test_sizes_must_be_positive(make, key):
    with pytest.raises(UserError, match=key):
        make(**{key: 0})


def test_divergence_is_named(make):
    env = make()
    env.reset()
    with pytest.raises(DivergenceError, match="action is not finite"):
        env.step(np.array([np.nan]))
    env.physics.data.qvel[:] = 1e30
    with pytest.raises(DivergenceError, match="physics diverged"):
        env.step(np.zeros(1))


@pytest.mark.parametrize("task_name", ["reacher_hard", "reach_duplo"])
@pytest.mark.slow
def test_state_and_seed_decide_what_follows(make, task_name):
    settings = {"episode_frames": 2, "wrappers": [ColorTint]}
    env, fresh = make(task_name, **settings), make(task_name, seed=2, **settings)
    first = fingerprint(play(env))
    state = json.loads(json.dumps(env.state_dict()))  # only plain values survive this
    second = fingerprint(play(env))
    assert first != second

    fresh.load_state_dict(state)
    assert fingerprint(play(fresh)) == second
    fresh.seed(1)
    assert fingerprint(play(fresh)) == first


@pytest.mark.slow
def test_shuffled_bricks_do_not_remember_earlier_episodes(make):
    env = make("reassemble_5_bricks_random_order")
    first = env.reset().frame
    env.seed(1)
    np.testing.assert_array_equal(env.reset().frame, first)


@pytest.mark.slow
def test_rebuilt_models_are_released(make):
    env = make("reach_duplo")

    def alive():
        env.reset()
        gc.collect()
        return sorted(name for thing in gc.get_objects() if (name := type(thing).__name__) in HEAVY)

    assert alive() == alive() != []


class CountEpisodes(Wrapper):
    saved_attributes = ("draws",)

    def __init__(self, env):
        super().__init__(env)
        self.draws = []

    def begin_episode(self):
        self.draws.append(self.rng.random())


@pytest.mark.slow
def test_wrappers_keep_their_own_state_and_random_streams(make):
    env, fresh = (make(wrappers=[CountEpisodes, CountEpisodes]) for _ in range(2))
    env.reset()
    state = env.state_dict()
    env.reset()
    fresh.load_state_dict(state)
    fresh.reset()
    assert fresh.draws == env.draws != env.env.draws == fresh.env.draws


@pytest.mark.slow
def test_tint_changes_the_pixels_and_reports_itself(make):
    plain, tinted = make().reset(), make(wrappers=[partial(ColorTint, strength=0.5)]).reset()
    np.testing.assert_allclose(tinted.frame, np.minimum(plain.frame * tinted.extras["tint"], 255), atol=1.01)
    assert (tinted.frame != plain.frame).mean() > 0.5
    with pytest.raises(UserError, match="strength"):
        make(wrappers=[partial(ColorTint, strength=2)])


def test_frame_stack_is_channels_first_and_oldest_first():
    frames = np.random.default_rng(0).integers(256, size=(4, 5, 6, 3), dtype=np.uint8)
    stack = FrameStack(3)
    observations = [stack.reset(frames[0]), *map(stack.push, frames[1:])]
    for observation, held in zip(observations, ([0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]), strict=True):
        np.testing.assert_array_equal(observation, frames[held].transpose(0, 3, 1, 2).reshape(9, 5, 6))
