"""Writes this folder's files. They were made with the commit that released format 1, and must not change."""

import pickle
from pathlib import Path

import gymnasium
import numpy as np
from stable_baselines3 import DQN

from replay import ReplayBuffer
from replay.sb3 import FrameReplayBuffer

HERE = Path(__file__).parent


class Counter(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (2, 4, 4), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros((2, 4, 4), np.uint8), {}

    def step(self, action):
        self.count += 1
        stack = np.stack([np.full((4, 4), self.count - age, np.uint8) for age in (1, 0)])
        return stack, float(self.count), self.count == 5, False, {}


def filled_buffer():
    buffer = ReplayBuffer(12, (4, 4, 3), (1,), batch_size=8, codec="compressed", memory_bytes=10**5)
    for episode in range(4):
        buffer.start_episode(np.full((4, 4, 3), 10 * episode, np.uint8))
        for step in range(1, 6):
            buffer.add(np.full((4, 4, 3), 10 * episode + step, np.uint8), [step / 10], step, 1.0, step == 5)
    return buffer


if __name__ == "__main__":
    (HERE / "buffer.pickle").write_bytes(pickle.dumps(filled_buffer()))
    options = {"buffer_size": 50, "policy_kwargs": {"net_arch": [2]}}
    options |= {"replay_buffer_class": FrameReplayBuffer, "replay_buffer_kwargs": {"frame_stack": 2}}
    model = DQN("MlpPolicy", Counter(), **options).learn(20)
    model.save(HERE / "model.zip")
    model.save_replay_buffer(HERE / "model_buffer.pickle")
