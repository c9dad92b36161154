"""Time the collection of real frames with one environment and with several, beside AsyncVectorEnv.

Ours is the real trainer with a stand-in that queues 3 ms an update. Gymnasium's side only steps.
"""

import argparse
import os
from contextlib import closing
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import gymnasium
import numpy as np
from benchmark_speed import in_own_process, spread

from drqv2.build.environment import make_environment
from drqv2.config import Config, compose

EPISODE_FRAMES, EPISODES = 100, 4  # of each environment, after one that is not timed


class AsGymnasium(gymnasium.Env):
    def __init__(self, task: str) -> None:
        config = Config.from_values(compose([f"task={task}", f"episode_frames={EPISODE_FRAMES}"]))
        self.env = make_environment(config, for_training=True)
        self.observation_space = gymnasium.spaces.Box(0, 255, self.env.frame_shape, np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, self.env.action_shape)

    def reset(self, **_: Any) -> Any:
        return self.env.reset().frame, {}

    def step(self, action: np.ndarray) -> Any:
        step = self.env.step(action)
        return step.frame, step.reward, False, step.last, {"frames": step.frames}


def ours(task: str, envs: int, variables: dict[str, str]) -> float:
    from speed.measurements import SCRIPTS, run_trainer, time_spent

    os.environ.update(variables)
    start, stop = (count * envs * EPISODE_FRAMES for count in (2, 2 + EPISODES))
    settings = [f"task={task}", f"num_envs={envs}", f"episode_frames={EPISODE_FRAMES}", "num_seed_frames=0"]
    stand_in = ["agent._target_=speed.fast_machine.QueuingAgent", f"import_paths=['{SCRIPTS}']", "threads=1"]
    machine = ["device=cpu", "replay.device_cache=true", "eval_every_frames=null"]
    seconds, _ = time_spent(run_trainer([*settings, *stand_in, *machine, f"num_train_frames={stop}"]), start)
    return (stop - start) / seconds


def theirs(task: str, envs: int, variables: dict[str, str]) -> float:
    os.environ.update(variables)
    options = {"shared_memory": True, "context": "spawn", "autoreset_mode": "SameStep"}
    with closing(gymnasium.vector.AsyncVectorEnv([partial(AsGymnasium, task)] * envs, **options)) as vector:
        vector.reset()
        action = np.zeros(vector.action_space.shape, np.float32)
        for episodes in (1, EPISODES):
            start = perf_counter()
            for _ in range(episodes):
                while not vector.step(action)[3].all():
                    pass
        return envs * EPISODES * EPISODE_FRAMES / (perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="walker_walk")
    parser.add_argument("--envs", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    task, envs = arguments.task, arguments.envs
    one_thread = {"LP_NUM_THREADS": "0"}  # otherwise Mesa spreads even one environment over the cores
    sides = {
        "num_envs=1": partial(ours, task, 1, {}),
        "num_envs=1, LP_NUM_THREADS=0": partial(ours, task, 1, one_thread),
        f"num_envs={envs}": partial(ours, task, envs, {}),
        "AsyncVectorEnv": partial(theirs, task, envs, {}),
        "AsyncVectorEnv, LP_NUM_THREADS=0": partial(theirs, task, envs, one_thread),
    }
    rounds = [[in_own_process(side) for side in sides.values()] for _ in range(arguments.rounds)]
    rates = dict(zip(sides, map(list, zip(*rounds, strict=True)), strict=True))
    print(f"{task}: frames a second, as medians (and ranges) of {arguments.rounds} interleaved rounds")
    for name, each in rates.items():
        print(f"{name:<36}{spread(each):<26}{median(each) / median(rates['num_envs=1']):.2f}x")


if __name__ == "__main__":
    main()
