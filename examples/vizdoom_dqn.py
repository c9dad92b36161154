"""DQN on ViZDoom's 160x120 RGB screen, inside a set budget, with the game engine's memory watched too."""

import argparse

import gymnasium as gym
import vizdoom
import vizdoom.gymnasium_wrapper  # registers the environments
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from replay import MemoryMonitor
from replay.sb3 import FrameReplayBuffer


def make_game(scenario: str) -> gym.Env:
    game = gym.make(
        scenario,
        frame_skip=4,
        screen_resolution=vizdoom.ScreenResolution.RES_160X120,
        screen_format=vizdoom.ScreenFormat.RGB24,
    )
    return gym.wrappers.TransformObservation(
        game, lambda obs: obs["screen"], game.observation_space["screen"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", default="VizdoomDefendCenter-v1")
    parser.add_argument("--steps", type=int, default=1_000_000)
    args = parser.parse_args()

    env = VecFrameStack(make_vec_env(lambda: make_game(args.scenario)), 4)
    capacity = min(args.steps, 200_000)
    model = DQN(
        "CnnPolicy",
        env,
        buffer_size=capacity,
        replay_buffer_class=FrameReplayBuffer,
        replay_buffer_kwargs={"frame_stack": 4, "memory_bytes": 10**7 + 12_500 * capacity},
        seed=1,
    )
    monitor = MemoryMonitor()

    def report(*_: object) -> bool:
        if model.num_timesteps % 200 == 0:
            print(f"step {model.num_timesteps}: {monitor.measure()}")
        return True

    model.learn(args.steps, callback=report)
    print(model.replay_buffer.replay.stats())
    env.close()


if __name__ == "__main__":
    main()
