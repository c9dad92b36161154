import pickle
from functools import partial

import numpy as np
import pytest
import torch

pytest.importorskip("stable_baselines3")

import gymnasium as gym
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from replay import ReplayShrunkWarning
from replay.sb3 import FrameReplayBuffer

STACK = 3
DISCRETE, CONTINUOUS = spaces.Discrete(2), spaces.Box(-1, 1, (2,), np.float64)


class Noise(gym.Env):
    """Frames and rewards that never repeat, in episodes of 1 to 9 steps that end in either way."""

    def __init__(self, shape=(12, 13, 3), action_space=DISCRETE):
        self.observation_space, self.action_space = spaces.Box(0, 255, shape, np.uint8), action_space

    def frame(self):
        return self.np_random.integers(4, size=self.observation_space.shape, dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(1, 10)
        return self.frame(), {}

    def step(self, action):
        self.left -= 1
        terminated = bool(self.left == 0 and self.np_random.integers(2))
        return self.frame(), self.np_random.normal(), terminated, bool(self.left == 0 and not terminated), {}


def vec_stacked(n_envs, **options):
    return VecFrameStack(DummyVecEnv([partial(Noise, **options)] * n_envs), STACK)


def gym_stacked(n_envs, padding, **options):
    return DummyVecEnv(
        [lambda: FrameStackObservation(Noise(**options), STACK, padding_type=padding)] * n_envs
    )


STACKINGS = {
    "channels last": vec_stacked,
    "channels first": partial(vec_stacked, shape=(3, 12, 13)),
    "transposed": lambda n_envs: VecTransposeImage(vec_stacked(n_envs, action_space=CONTINUOUS)),
    "vector": partial(vec_stacked, shape=(40,), action_space=spaces.MultiDiscrete([3, 4])),
    "gymnasium reset": partial(gym_stacked, padding="reset"),
    "gymnasium zero": partial(gym_stacked, padding="zero", shape=(12, 13)),
    "gymnasium custom": partial(gym_stacked, padding=np.full((12, 13, 3), 7, np.uint8)),
}


def make(kind, env, size, **options):
    if kind is FrameReplayBuffer:
        options = {"frame_stack": STACK, "min_episode_steps": 1, "seed": 0, **options}
    return kind(size, env.observation_space, env.action_space, "cpu", env.num_envs, **options)


def transitions(env, steps, seed=0):
    """The arguments of `add`, as the off-policy algorithms make them."""
    env.seed(seed)
    env.action_space.seed(seed)
    obs = env.reset()
    for _ in range(steps):
        actions = np.array([env.action_space.sample() for _ in range(env.num_envs)])
        new_obs, rewards, dones, infos = env.step(actions)
        next_obs = np.array([i.get("terminal_observation", o) for i, o in zip(infos, new_obs, strict=True)])
        yield obs, next_obs, actions, rewards, dones, infos
        obs = new_obs


def feed(steps, *buffers):
    for step in steps:
        for buffer in buffers:
            buffer.add(*step)


def everything(buffer, normalizer=None):
    """Each transition that the buffer returns, by the bytes of its observation."""
    np.random.seed(0)
    samples = buffer.sample(1500, normalizer)
    found = {obs.tobytes(): row for row, obs in enumerate(samples.observations.numpy())}
    return {key: [None if field is None else field[row] for field in samples] for key, row in found.items()}


def assert_same(ours, theirs, may_lack=(), normalizer=None):
    found, expected = everything(ours, normalizer), everything(theirs, normalizer)
    assert found.keys() <= expected.keys()
    assert expected.keys() - found.keys() <= {obs.tobytes() for step in may_lack for obs in step[0]}
    for key, fields in found.items():
        torch.testing.assert_close(fields, expected[key])
    assert (ours.size(), ours.pos, ours.full) == (theirs.size(), theirs.pos, theirs.full)


@pytest.mark.parametrize("stacking", STACKINGS)
@pytest.mark.parametrize(
    ("n_envs", "shared", "own"),
    [
        (1, {}, {}),
        (2, {"handle_timeout_termination": False}, {"batch_size": 7}),
        (3, {"n_steps": 4, "gamma": 0.9}, {"memory_bytes": 10**6}),
    ],
    ids=["plain", "timeouts terminate", "n-step compressed"],
)
def test_same_transitions_as_stable_baselines3(stacking, n_envs, shared, own):
    env = STACKINGS[stacking](n_envs)
    ours = make(FrameReplayBuffer, env, 50, **shared, **own)
    theirs = make(NStepReplayBuffer if "n_steps" in shared else ReplayBuffer, env, 50, **shared)
    steps = list(transitions(env, 170))
    for start, end in ((0, 1), (1, 15)):
        feed(steps[start:end], ours, theirs)
        assert_same(ours, theirs)
    feed(steps[15:], ours, theirs)
    # Once the buffer has wrapped, its oldest steps have lost frames of their stacks.
    assert_same(ours, theirs, may_lack=steps[-theirs.buffer_size :][:STACK])


def test_workers_and_a_gamma_of_zero():
    env, shared = vec_stacked(2), {"n_steps": 2, "gamma": 0.0}
    ours = make(FrameReplayBuffer, env, 50, num_workers=2, memory_bytes=10**6, **shared)
    theirs = make(NStepReplayBuffer, env, 50, **shared)
    feed(transitions(env, 20), ours, theirs)
    assert_same(ours, theirs)
    ours.reset()


def test_each_reward_is_normalised_before_the_sum():
    env, shared = vec_stacked(2), {"n_steps": 3, "gamma": 0.9}
    ours, theirs = make(FrameReplayBuffer, env, 50, **shared), make(NStepReplayBuffer, env, 50, **shared)
    feed(transitions(env, 20), ours, theirs)
    assert_same(ours, theirs, normalizer=VecNormalize(env, norm_obs=False, clip_reward=0.5))


@pytest.mark.parametrize(("padding", "reset_frames"), [("reset", 1), ("zero", 2)])
def test_each_frame_is_stored_once(padding, reset_frames):
    env = gym_stacked(1, padding)
    buffer, steps = make(FrameReplayBuffer, env, 100), list(transitions(env, 60))
    feed(steps, buffer)
    episodes = 1 + sum(step[4][0] for step in steps[:-1])
    row_bytes = 12 * 13 * 3 + buffer.replay.layout.row_bytes
    assert buffer.replay.stats().used_bytes == (60 + reset_frames * episodes) * row_bytes


def test_resets_without_done_and_pickling_in_mid_episode():
    env = vec_stacked(2)
    ours, theirs = make(FrameReplayBuffer, env, 80, memory_bytes=10**6), make(ReplayBuffer, env, 80)
    for seed in (10, 20, 30):
        steps = list(transitions(env, 12, seed))
        feed(steps[:5], ours, theirs)
        ours = pickle.loads(pickle.dumps(ours))
        feed(steps[5:], ours, theirs)
    assert_same(ours, theirs)


def test_samples_outlive_the_next_call_and_reset_empties():
    env = vec_stacked(1)
    buffer = make(FrameReplayBuffer, env, 50)
    feed(transitions(env, 20), buffer)
    first = buffer.sample(32)
    kept = first.observations.clone()
    buffer.sample(32)
    buffer.reset()
    assert torch.equal(first.observations, kept)
    assert buffer.size() == 0
    with pytest.raises(RuntimeError, match="nothing to sample"):
        buffer.sample(1)


def test_a_budget_that_runs_out_warns_and_stays_correct():
    env = vec_stacked(2)
    budget = make(FrameReplayBuffer, env, 100, memory_bytes=10**6).replay.layout.budget_for(40)
    ours, theirs = make(FrameReplayBuffer, env, 100, memory_bytes=budget), make(ReplayBuffer, env, 100)
    with pytest.warns(ReplayShrunkWarning, match="memory_bytes"):
        feed(transitions(env, 50), ours, theirs)
    found, expected = everything(ours), everything(theirs)
    assert 0 < len(found) < len(expected)
    torch.testing.assert_close(list(found.values()), [expected[key] for key in found])


@pytest.mark.parametrize("wrong", [{"frame_stack": 9}, {"stack_axis": 0}])
def test_other_stacks_are_refused_and_nothing_is_stored(wrong):
    env = vec_stacked(2)
    buffer = make(FrameReplayBuffer, env, 50, **wrong)
    with pytest.raises(ValueError, match="not sliding stacks"):
        feed(transitions(env, 1), buffer)
    assert buffer.size() == 0


def test_a_bad_reward_in_one_environment_stores_nothing_of_any():
    env, options = vec_stacked(2), {"n_steps": 3, "gamma": 0.9}
    ours, theirs = make(FrameReplayBuffer, env, 50, **options), make(NStepReplayBuffer, env, 50, **options)
    for obs, next_obs, actions, rewards, *rest in transitions(env, 12):
        with pytest.raises(ValueError, match="reward must be finite"):
            ours.add(obs, next_obs, actions, np.array([1, np.nan]), *rest)
        feed([(obs, next_obs, actions, rewards, *rest)], ours, theirs)
    assert_same(ours, theirs)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"observation_space": spaces.Dict(image=Noise().observation_space)}, "Dict observations"),
        ({"observation_space": spaces.Box(0, 1, (9, 12, 13))}, "float32 observations"),
        ({"optimize_memory_usage": True}, "optimize_memory_usage"),
        ({"n_sampled_goal": 4}, "n_sampled_goal"),
        ({"n_steps": 3}, "gamma"),
        ({"gamma": float("nan")}, "gamma"),
        ({"frame_stack": 4}, "frame_stack=4"),
        ({"frame_stack": 0}, "frame_stack=0"),
        ({"stack_axis": 3}, "stack_axis=3"),
        ({"memory_bytes": 10}, "budget"),
    ],
)
def test_refusals(changes, named):
    usual = {
        "observation_space": vec_stacked(1).observation_space,
        "action_space": DISCRETE,
        "frame_stack": 3,
    }
    with pytest.raises(ValueError, match=named):
        FrameReplayBuffer(50, **usual | changes)


def test_the_arrays_of_the_parent_class_are_refused_by_name():
    with pytest.raises(AttributeError, match=r"'observations'.*sample\(\)"):
        _ = make(FrameReplayBuffer, vec_stacked(1), 50).observations


class Light(gym.Env):
    """The screen is dark or bright, and the agent is paid for saying which."""

    observation_space = spaces.Box(0, 255, (36, 36, 1), np.uint8)

    def __init__(self, discrete):
        self.action_space = DISCRETE if discrete else spaces.Box(0, 1, (1,))

    def show(self):
        self.bright = self.np_random.integers(2)
        return np.full(self.observation_space.shape, 255 * self.bright, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        reward = -abs(np.asarray(action).item() - self.bright)
        return self.show(), reward, False, False, {}


def light_model(algorithm, **options):
    env = DummyVecEnv([lambda: gym.wrappers.TimeLimit(Light(discrete=algorithm is DQN), 25)] * 2)
    return algorithm(
        "CnnPolicy",
        VecFrameStack(env, 2),
        buffer_size=200,
        replay_buffer_class=FrameReplayBuffer,
        replay_buffer_kwargs={"frame_stack": 2, "memory_bytes": 10**6},
        policy_kwargs={"net_arch": [32], "features_extractor_kwargs": {"features_dim": 32}},
        **{"gamma": 0.1, "batch_size": 16, "learning_rate": 1e-3, "train_freq": 1, "seed": 0, **options},
        device="cpu",
    )


@pytest.mark.parametrize("algorithm", [DQN, SAC, TD3])
@pytest.mark.slow
def test_agents_learn_the_values_of_actions_through_it(algorithm):
    model = light_model(algorithm, learning_starts=200, gradient_steps=30).learn(220)
    screens = torch.tensor([0.0, 255.0]).reshape(2, 1, 1, 1).expand(2, 2, 36, 36)
    if algorithm is DQN:
        say_dark, say_bright = model.q_net(screens).T
    else:
        say_dark, say_bright = (model.critic(screens, torch.full((2, 1), a))[0][:, 0] for a in (-1.0, 1.0))
    in_the_dark, in_the_light = (say_bright - say_dark).tolist()  # on their way from 0 to -1 and 1
    assert in_the_dark < -0.1
    assert in_the_light > 0.1


@pytest.mark.slow
def test_save_load_and_go_on(tmp_path):
    model = light_model(DQN).learn(120)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = DQN.load(tmp_path / "model", env=model.get_env(), device="cpu")
    assert loaded.replay_buffer._replay is None  # loading a model reserves nothing
    loaded.load_replay_buffer(tmp_path / "buffer")
    torch.testing.assert_close(loaded.replay_buffer.sample(64), model.replay_buffer.sample(64))
    loaded.learn(40, reset_num_timesteps=False)
    assert loaded.replay_buffer.size() == 80


def test_the_models_seed_decides_the_batches():
    first, second = (light_model(DQN).learn(120).policy.state_dict() for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
