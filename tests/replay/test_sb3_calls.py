"""The Stable-Baselines3 class beside the stock buffer, on generated calls."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("stable_baselines3")

from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from replay.sb3 import FrameReplayBuffer

PIXELS = spaces.Box(0, 255, (2, 3, 3), np.uint8)
ACTIONS = [
    spaces.Discrete(3),
    spaces.MultiDiscrete([3, 3]),
    spaces.MultiBinary(2),
    spaces.Box(-1, 1, (2,), np.float64),
]
FORMS = [
    lambda x: x,
    lambda x: x.tolist(),
    lambda x: x.astype(np.float64),
    lambda x: x[None],
    lambda x: x[0] if len(x) == 1 else x,
]


def rows(samples):
    fields = [field.flatten(1).double() for field in samples[:5]]
    return {tuple(row) for row in torch.cat(fields, dim=1).tolist()}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data(), st.sampled_from(ACTIONS), st.integers(1, 2), st.booleans())
def test_every_call_that_the_stock_buffer_takes_gives_the_same_transitions(data, actions, n_envs, timeouts):
    arguments = (100, PIXELS, actions, "cpu", n_envs, False, timeouts)
    stock, ours = ReplayBuffer(*arguments), FrameReplayBuffer(*arguments, frame_stack=2)
    actions.seed(0)
    random = np.random.default_rng(0)
    for _ in range(data.draw(st.integers(1, 4))):
        frames = random.integers(256, size=(n_envs, 3, 3, 3), dtype=np.uint8)
        obs, next_obs, reward, done = (
            data.draw(st.sampled_from(FORMS))(value)
            for value in (
                frames[:, :2],
                frames[:, 1:],
                random.normal(size=n_envs),
                random.random(n_envs) < 0.5,
            )
        )
        action = np.array([actions.sample() for _ in range(n_envs)])
        action = data.draw(st.sampled_from([action, action.astype(float), action.reshape(-1)]))
        infos = [data.draw(st.sampled_from([{}, {"TimeLimit.truncated": True}])) for _ in range(n_envs)]
        for buffer in (stock, ours):
            buffer.add(obs, next_obs, action, reward, done, infos)
        assert (ours.size(), ours.pos, ours.full) == (stock.size(), stock.pos, stock.full)
    assert rows(ours.sample(300)) == rows(stock.sample(300))
    for theirs, mine in zip(stock.sample(0)[:5], ours.sample(0)[:5], strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
    ours.reset()
