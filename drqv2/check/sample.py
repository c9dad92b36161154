"""The run that is being checked, and real steps of its environment for the comparisons to work on."""

import copy
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from drqv2.build.environment import make_environment
from drqv2.config import Config
from drqv2.data import DeviceReplay
from drqv2.envs import Step
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import Plan
from replay import ReplayBuffer

_STEPS, _SHORTEST_PERIOD = 200, 10


@dataclass(frozen=True)
class Setup:
    """A run's settings, resolved for this machine."""

    config: Config
    hardware: Hardware
    plan: Plan

    def shortened(self, steps: int, periods: int) -> dict[str, Any]:
        """The settings of a run of `periods`, of which the first holds the seed steps.

        In a period each environment takes at least `steps` steps, and ends an episode.
        """
        config, values = self.config, copy.deepcopy(self.config.values)
        steps = max(steps, _SHORTEST_PERIOD, config.nstep, config.replay.window)
        period = steps * config.num_envs * config.action_repeat
        values |= {"num_seed_frames": period, "num_train_frames": periods * period}
        values |= {"episode_frames": min(steps, self.plan.spec.episode_steps) * config.action_repeat}
        values |= {"num_eval_episodes": 1, "eval_process": False, "eval_workers": "auto"}
        values |= {"use_tb": False, "save_video": False, "save_train_video": False, "loggers": []}
        values |= {"replay_buffer_num_workers": self.plan.layout.settings.num_workers}
        values["replay"] |= {"dir": None, "memory_gb": None, "device_cache": self.plan.device_cache}
        values["snapshot"] |= {"every_frames": period, "replay": "keep", "replay_dir": None}
        values["env"]["kwargs"].pop("max_episode_steps", None)
        if "num_expl_steps" in values["agent"]:
            values["agent"]["num_expl_steps"] = steps
        return values


@dataclass(frozen=True)
class Sample(Setup):
    """A run's settings, and a few hundred random steps in its environment.

    Attributes:
        episodes: Each is a list of an action and the step that it led to. A reset has a zero action.
    """

    episodes: list[list[tuple[np.ndarray, Step]]]

    @classmethod
    def record(cls, config: Config, hardware: Hardware, plan: Plan) -> Self:
        rng, episodes = np.random.default_rng(config.seed), list[list[tuple[np.ndarray, Step]]]()
        steps = max(_STEPS, config.nstep, config.replay.window)
        with closing(make_environment(config, for_training=True)) as env:
            while sum(len(episode) - 1 for episode in episodes) < steps:
                episode = [(np.zeros(env.action_shape, np.float32), env.reset())]
                while not episode[-1][1].last:
                    step = env.step(action := rng.uniform(-1, 1, env.action_shape).astype(np.float32))
                    episode.append((action, step._replace(last=step.last or len(episode) == steps)))
                episodes.append(episode)
        return cls(config, hardware, plan, episodes)

    @contextmanager
    def replay(self, *, cache: bool, workers: int = 0) -> Iterator[DeviceReplay]:
        """A small replay that holds the episodes. Every one draws the same batches."""
        longest = max(map(len, self.episodes))
        settings = replace(
            self.plan.layout.settings,
            capacity=sum(map(len, self.episodes)),
            max_episode_steps=longest,
            min_episode_steps=1,
            batch_size=self.config.batch_size,
            num_workers=workers,
            num_envs=1,
            memory_bytes=2**62,
            directory=None,
            save_to=None,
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
