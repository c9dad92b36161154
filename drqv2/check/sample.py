"""Real steps of a run's environment, for the comparisons and the timings to work on."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from drqv2.build.environment import make_environment
from drqv2.config import Config
from drqv2.data import DeviceReplay
from drqv2.envs import Step
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import Plan
from replay import ReplayBuffer

_STEPS = 200


@dataclass(frozen=True)
class Sample:
    """A run's settings, and a few hundred random steps in its environment.

    Attributes:
        episodes: Each is a list of an action and the step that it led to. A reset has a zero action.
        step_seconds: How long each step took.
    """

    config: Config
    hardware: Hardware
    plan: Plan
    episodes: list[list[tuple[np.ndarray, Step]]]
    step_seconds: list[float]

    @classmethod
    def record(cls, config: Config, hardware: Hardware, plan: Plan) -> "Sample":
        rng, episodes, seconds = np.random.default_rng(config.seed), [], list[float]()
        steps = max(_STEPS, config.nstep, config.replay.window)
        with closing(make_environment(config, for_training=True)) as env:
            while len(seconds) < steps:
                episode = [(np.zeros(env.action_shape, np.float32), env.reset())]
                while not episode[-1][1].last:
                    action, start = rng.uniform(-1, 1, env.action_shape).astype(np.float32), perf_counter()
                    step = env.step(action)
                    seconds.append(perf_counter() - start)
                    episode.append((action, step._replace(last=step.last or len(episode) == steps)))
                episodes.append(episode)
        return cls(config, hardware, plan, episodes, seconds)

    @contextmanager
    def replay(self, *, cache: bool, workers: int = 0) -> Iterator[DeviceReplay]:
        """A small replay that holds the episodes. Every one draws the same batches."""
        planned = self.plan.layout.settings
        capacity = max(len(self.step_seconds), planned.max_episode_steps)
        small: dict[str, Any] = {
            "memory_bytes": 2**62,
            "directory": None,
            "save_to": None,
            "min_episode_steps": 1,
        }
        settings = replace(
            planned, capacity=capacity, num_workers=workers, batch_size=self.config.batch_size, **small
        )
        with (
            ReplayBuffer(**asdict(settings)) as buffer,
            closing(DeviceReplay(buffer, self.hardware.device, cache=cache)) as replay,
        ):
            for (_, first), *steps in self.episodes:
                replay.start_episode(first)
                for action, step in steps:
                    replay.add(action, step)
            yield replay
