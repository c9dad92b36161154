"""Pickles and models that the first release wrote."""

import pickle

import numpy as np
import pytest
from stable_baselines3 import DQN

from tests.replay.format_1.make import HERE, Counter, filled_buffer


def test_a_pickled_buffer_gives_the_batches_of_a_new_one():
    with pickle.loads((HERE / "buffer.pickle").read_bytes()) as stored, filled_buffer() as new:
        assert len(stored) == len(new) == 10
        assert all(map(np.array_equal, stored.sample(), new.sample()))


# The later one is the same buffer, as commit 34c2bbf saved it. It names StackLayout by another path.
@pytest.mark.parametrize("name", ["model_buffer.pickle", "later_model_buffer.pickle"])
def test_a_saved_model_and_its_buffer_go_on_learning(name):
    model = DQN.load(HERE / "model.zip", Counter(), learning_starts=0)
    model.load_replay_buffer(HERE / name)
    batch = model.replay_buffer.sample(16)
    assert model.replay_buffer.size() == 20
    assert np.array_equal(batch.rewards[:, 0], batch.next_observations[:, 1, 0, 0])
    assert model.learn(8, reset_num_timesteps=False).replay_buffer.size() == 28
