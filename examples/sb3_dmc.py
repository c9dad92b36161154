"""Stable-Baselines3's SAC on DeepMind Control, from three stacked 100x100 images."""

import argparse

import gymnasium as gym
import numpy as np
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from drqv2.envs import make_env
from replay.sb3 import FrameReplayBuffer


class Pixels(gym.Env):
    def __init__(self, task: str) -> None:
        self.task = make_env(task, seed=0, action_repeat=2, image_size=100)
        self.observation_space = gym.spaces.Box(0, 255, self.task.frame_shape, np.uint8)
        self.action_space = gym.spaces.Box(-1, 1, self.task.action_shape, np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        if seed is not None:
            self.task.seed(seed)
        return self.task.reset().frame, {}

    def step(self, action: np.ndarray) -> tuple:
        step = self.task.step(action)
        terminated = step.discount == 0
        return step.frame, step.reward, terminated, step.last and not terminated, {}

    def close(self) -> None:
        self.task.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="walker_walk")
    parser.add_argument("--steps", type=int, default=1_000_000)
    args = parser.parse_args()

    env = VecFrameStack(make_vec_env(lambda: Pixels(args.task)), 3)
    capacity = min(args.steps, 1_000_000)
    model = SAC(
        "CnnPolicy",
        env,
        buffer_size=capacity,
        replay_buffer_class=FrameReplayBuffer,
        replay_buffer_kwargs={"frame_stack": 3, "memory_bytes": 10**7 + 7_000 * capacity},
        seed=1,
        verbose=1,
    )
    model.learn(args.steps)
    print(model.replay_buffer.replay.stats())
    env.close()


if __name__ == "__main__":
    main()
