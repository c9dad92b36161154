"""A config's environment, and its spec."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from drqv2 import targets
from drqv2.config import Config
from drqv2.envs import (
    SCENES,
    Environment,
    EnvSpec,
    action_size,
    bytes_per_frame,
    choose_renderer,
    make_env,
)
from drqv2.envs.absl_logging import quiet_logging
from drqv2.envs.backgrounds import DECODER_BYTES
from drqv2.envs.external.gym import pickle_registration, register
from drqv2.envs.scenes import has_folder
from drqv2.envs.spec import MESH_BYTES, MUJOCO_BYTES
from drqv2.envs.tasks import find_task, is_external
from drqv2.errors import UserError

Condition = str | Mapping[str, Any]  # an entry of `eval_conditions`

_SHORTEST_EPISODE = 10  # on average, where a wrapper or the task may end episodes early
_MUJOCO_LIBRARY_BYTES = MUJOCO_BYTES[0] - MUJOCO_BYTES[1]


def environment_factory(
    config: Config, *, for_training: bool, condition: Condition | None = None
) -> Callable[[], Environment]:
    """Return a picklable `make_environment`, which also works in a process that has imported nothing."""
    registration = os.getpid(), pickle_registration(config.task_name)
    return partial(_make_registered, *registration, config, for_training=for_training, condition=condition)


def _make_registered(first_pid: int, registration: bytes, config: Config, **options: Any) -> Environment:
    if registration and os.getpid() != first_pid:
        targets.extend_import_path(config.import_paths)
        register(registration)
    return make_environment(config, **options)


def make_environment(
    config: Config, *, for_training: bool, condition: Condition | None = None
) -> Environment:
    """Build the config's environment. The wrappers of a condition go outside `eval_wrappers`."""
    targets.extend_import_path(config.import_paths)
    options: dict[str, Any] = {"episode_frames": config.time_limit, "kwargs": config.env["kwargs"]}
    for key in ("seed", "action_repeat", "image_size", "camera", "proprio", "old_images"):
        options[key] = getattr(config, key)
    if target := config.env.get("_target_"):
        keys = {key: value for key, value in config.env.items() if key != "kwargs"} | options.pop("kwargs")
        choose_renderer()  # the factory's module may import dm_control, which then fixes its renderer
        with quiet_logging():
            options["factory"] = targets.factory(keys, targets.find_env_factory(target), complete=True)
    elif "max_episode_steps" in options["kwargs"]:
        options["episode_frames"] = config.episode_frames
    nodes = config.train_wrappers if for_training else config.eval_wrappers
    wrappers = map(targets.factory, [*nodes, *(condition_nodes(condition) if condition else ())])
    return make_env(config.task_name, wrappers=list(wrappers), **options)


def condition_nodes(condition: Condition) -> list[dict[str, Any]]:
    """Return the wrappers of an entry of `eval_conditions`."""
    return [SCENES[condition]] if isinstance(condition, str) else condition["wrappers"]


def wrapper_nodes(config: Config) -> list[dict[str, Any]]:
    """Return the wrappers of training, of evaluation and of every condition."""
    conditions = [node for each in config.eval_conditions for node in condition_nodes(each)]
    return [*config.train_wrappers, *config.eval_wrappers, *conditions]


def background_folders(config: Config) -> list[str]:
    return [node["folder"] for node in wrapper_nodes(config) if has_folder(node)]


def env_spec(config: Config) -> EnvSpec:
    """The spec of a measured config, without its extras. Needs no simulator."""
    trial, steps = config.measured.get("env", {}), config.episode_steps
    shortest = min(_SHORTEST_EPISODE, steps) if config.train_wrappers else steps
    more = DECODER_BYTES if background_folders(config) else 0
    if is_external(config.task_name):
        shortest = min(_SHORTEST_EPISODE, max(1, trial["shortest_episode"] // 2))
        # `first` leaves out MuJoCo's libraries if this process had loaded them before the trial.
        first, further = trial["memory_bytes"]
        first = max(first, further + _MUJOCO_LIBRARY_BYTES * trial["uses_mujoco"])
    else:
        first, further = MUJOCO_BYTES
        more += MESH_BYTES.get(find_task(config.task_name).domain, 0)
    return EnvSpec(
        frame_shape=(config.image_size, config.image_size, 3 * config.views),
        action_shape=tuple(trial["action_shape"]) if trial else (action_size(config.task_name),),
        episode_steps=steps,
        min_episode_steps=shortest,
        compressed_bytes=allowance(config) or trial.get("image_bytes"),
        is_sampled=bool(trial) and not allowance(config),
        proprio_dim=trial["proprio_dim"] if config.proprio else 0,
        memory_bytes=(first + more, further + more),
    )


def allowance(config: Config) -> int | None:
    """The table's size of a compressed image, if the run's images are those that were measured for it."""
    is_as_measured = config.image_size == 84 and config.camera is None and not config.train_wrappers
    return bytes_per_frame(config.task_name) if is_as_measured else None


def stored_extras(config: Config) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    """The shapes and dtypes of what the replay stores beside each image. May start the environment."""
    extras = {"proprio": np.zeros(env_spec(config).proprio_dim, np.float32)} if config.proprio else {}
    if names := config.replay.extra_fields:
        with closing(make_environment(config, for_training=True)) as env:
            found = env.reset().extras
        if missing := set(names) - found.keys():
            raise UserError(
                f"replay.extra_fields asks for {min(missing)!r}, but there are only {sorted(found)}"
            )
        extras |= {name: np.asarray(found[name]) for name in names}
    return {name: (value.shape, value.dtype) for name, value in extras.items()}
