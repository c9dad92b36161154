"""Stable-Baselines3's DQN on Atari, with 3-step returns from four environments."""

import argparse

import ale_py
import gymnasium as gym
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from replay.sb3 import FrameReplayBuffer

GAMMA = 0.99


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="Breakout")
    parser.add_argument("--steps", type=int, default=10_000_000)
    args = parser.parse_args()

    gym.register_envs(ale_py)
    env = VecFrameStack(make_atari_env(f"{args.game}NoFrameskip-v4", n_envs=4, seed=1), 4)
    capacity = min(args.steps, 1_000_000)
    model = DQN(
        "CnnPolicy",
        env,
        buffer_size=capacity,
        learning_starts=capacity // 10,
        train_freq=1,
        gamma=GAMMA,
        replay_buffer_class=FrameReplayBuffer,
        replay_buffer_kwargs={
            "frame_stack": 4,
            "n_steps": 3,
            "gamma": GAMMA,
            "memory_bytes": 10**7 + 1_000 * capacity,
        },
        seed=1,
        verbose=1,
    )
    model.learn(args.steps, log_interval=100)
    print(model.replay_buffer.replay.stats())
    env.close()


if __name__ == "__main__":
    main()
