"""The run that is being checked, with the short runs and small replays that stand for it."""

import copy
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from drqv2.build.environment import make_environment
from drqv2.config import Config
from drqv2.data import DeviceReplay
from drqv2.envs import Step
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import Plan
from replay import ReplayBuffer

_STEPS, _SHORTEST_PERIOD = 200, 10

Episode = list[tuple[np.ndarray, Step]]  # each action with the step that it led to; a reset's action is zero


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

    @cached_property
    def episodes(self) -> list[Episode]:
        """A few hundred random steps in the run's environment."""
        config, episodes, rng = self.config, list[Episode](), np.random.default_rng(self.config.seed)
        steps = max(_STEPS, config.nstep, config.replay.window)
        with closing(make_environment(config, for_training=True)) as env:
            while sum(len(episode) - 1 for episode in episodes) < steps:
                episode = [(np.zeros(env.action_shape, np.float32), env.reset())]
                while not episode[-1][1].last:
                    step = env.step(action := rng.uniform(-1, 1, env.action_shape).astype(np.float32))
                    episode.append((action, step._replace(last=step.last or len(episode) == steps)))
                episodes.append(episode)
        return episodes

    @contextmanager
    def replay(self, *, cache: bool, workers: int = 0) -> Iterator[DeviceReplay]:
        """A small replay that holds the episodes. Every one draws the same batches."""
        settings = replace(
            self.plan.layout.settings,
            capacity=sum(map(len, self.episodes)),
            max_episode_steps=max(map(len, self.episodes)),
            min_episode_steps=1,
            batch_size=self.config.batch_size,
            num_workers=workers,
            num_envs=1,
            memory_bytes=None,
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
