"""The checked settings of a run: the rules that involve several, and the values that follow from them."""

import copy
import math
from collections.abc import Mapping
from typing import Any, Self

from pydantic import PrivateAttr

from drqv2.config.declaration import is_within
from drqv2.config.settings import SETTINGS, Invocation, Settings
from drqv2.envs import canonical_task_name, default_episode_frames
from drqv2.envs.tasks import FACTORY, GYM, TASKS, is_external
from drqv2.errors import UserError
from drqv2.validation import Model, check, is_text

DRQV2 = ("drqv2.DrQV2Agent", "drqv2.agent.DrQV2Agent")
_TEXT_KEYS = (
    *(key for key, setting in SETTINGS.items() if is_text(setting.kind)),
    *("task", "preset", "sweep", "hydra.run", "hydra.sweep", "hydra.sweeper.params", "hydra.searchpath"),
    *("hydra.job.name", "hydra.job.env_set", "hydra.job.env_copy"),
    *(f"hydra.launcher.{key}" for key in ("name", "partition", "account", "qos", "constraint", "exclude")),
    *(f"hydra.launcher.{key}" for key in ("comment", "gres", "setup")),
)


def is_text_key(key: str) -> bool:
    """Whether a dotted key holds a name or a path, which stays as typed even if it looks like a number."""
    return any(is_within(key, group) for group in _TEXT_KEYS)


def task_name_of(values: Mapping[str, Any]) -> str:
    """The task's name in logs and reports. With `env._target_`, `task_name` is only a label."""
    name, env = str(values["task_name"]), values.get("env")
    if not (target := isinstance(env, dict) and env.get("_target_")):
        return canonical_task_name(name)
    if name.startswith(GYM):
        raise UserError(f"task={name} and env._target_={target} both choose the environment; give only one")
    return FACTORY + (str(target) if name in TASKS else name.removeprefix(FACTORY))


class Config(Settings):
    """The checked settings of one run. Build it with `from_values`; docs/settings.md describes each field."""

    _values: dict[str, Any] = PrivateAttr()

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Check a resolved config, and fill in defaults. Raises `UserError` naming the first wrong key."""
        own = {key: copy.deepcopy(each) for key, each in values.items() if key not in Invocation.model_fields}
        for key, field in cls.model_fields.items():
            if own.get(key, "???" if field.is_required() else None) == "???":
                raise UserError(
                    f"{key} is not set; a file of your own can inherit it, with "
                    "`defaults: [config, _self_]` or, in task/, `defaults: [walker_walk, _self_]`"
                )
        config = check(cls, own | {"task_name": task_name_of(own)})
        config._values = own | {key: dict(each) if isinstance(each, Model) else each for key, each in config}
        config._check_together()
        return config

    @property
    def values(self) -> dict[str, Any]:
        """The same as plain values, with any keys of the user's own: what is stored with a run."""
        return self._values

    @property
    def agent_device(self) -> str:
        return self.agent.get("device", self.device)

    @property
    def obs_shape(self) -> tuple[int, int, int]:
        return (3 * self.views * self.frame_stack, self.image_size, self.image_size)

    @property
    def views(self) -> int:
        return len(self.camera) if isinstance(self.camera, list) else 1

    @property
    def measured(self) -> dict[str, Any]:
        """What was measured of the environment and the demonstrations. Snapshots keep it."""
        return self.values.get("measured", {})

    @property
    def time_limit(self) -> int | None:
        """An episode's most frames, or None for an external task that has not been measured."""
        if is_external(self.task_name):
            return self.episode_frames or self.measured.get("env", {}).get("episode_frames")
        return self.episode_frames or default_episode_frames(self.task_name)

    @property
    def episode_steps(self) -> int:
        return math.ceil((self.time_limit or 1) / self.action_repeat)

    @property
    def demo_batch_size(self) -> int:
        if self.offline:
            return self.batch_size
        return round(self.demos.fraction * self.batch_size) if self.demos.path else 0

    @property
    def seed_steps(self) -> int:
        return 0 if self.offline else self.num_seed_frames // self.action_repeat

    @property
    def train_steps(self) -> int | None:
        return self.num_train_frames and self.num_train_frames // self.action_repeat

    @property
    def eval_every_steps(self) -> int | None:
        return self.eval_every_frames and self.eval_every_frames // self.action_repeat

    @property
    def saves_replay(self) -> bool:
        return self.save_snapshot and self.snapshot.replay != "never" and not self.offline

    def _check_together(self) -> None:
        if self.compile and self.capture is True:
            raise UserError("compile=true and capture=true are two ways to run the update; choose one")
        if self.eval_process is False and self.eval_workers not in ("auto", 1):
            raise UserError(
                f"eval_workers={self.eval_workers} needs processes, which eval_process=false forbids; "
                "add eval_process=true"
            )
        if self.task_name.startswith(FACTORY) and "_target_" not in self.env:
            raise UserError(f"task={self.task_name} needs +env._target_=module.function")
        if self.env["kwargs"] and not is_external(self.task_name):
            raise UserError(f"env.kwargs is for task=gym/ID, and {self.task_name} is DeepMind Control's")
        if self.old_images and not is_external(self.task_name):
            raise UserError(
                f"old_images is for gym/ID and factories, and {self.task_name} is DeepMind Control's"
            )
        if self.offline and not self.demos.path:
            raise UserError("offline=true needs demos.path, the episodes to learn from")
        if self.replay.window_images and not self.replay.window:
            raise UserError("replay.window_images=true needs replay.window, the number of steps")
        if self.demos.path and not self.offline and not 0 < self.demo_batch_size < self.batch_size:
            raise UserError(
                f"demos.fraction={self.demos.fraction} of batch_size={self.batch_size} leaves no room for "
                "the demonstrations, or none for the agent's own steps"
            )
        steps = self.episode_steps
        if self.replay_buffer_size < steps and not self.offline:
            raise UserError(
                f"replay_buffer_size={self.replay_buffer_size} cannot hold one episode of {steps} steps"
            )
        if self.nstep > steps and not is_external(self.task_name):
            raise UserError(f"nstep={self.nstep} is longer than an episode of {steps} steps")
        for key in ("num_train_frames", "eval_every_frames"):
            if (frames := getattr(self, key)) and frames < self.action_repeat:
                raise UserError(f"{key}={frames} is less than one step of action_repeat={self.action_repeat}")
