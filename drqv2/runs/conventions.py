"""The settings that give episodes and weights their meaning, and how two runs differ in them."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from drqv2.config import flatten
from drqv2.envs.tasks import FACTORY, TASKS, has_still_camera


def conventions(values: Mapping[str, Any]) -> dict[str, Any]:
    """What a config's observations, actions and rewards mean, by the dotted keys that a user would type."""
    task, camera = values["task_name"], values["camera"]
    if camera is None and task in TASKS:
        camera = TASKS[task].camera
    return {
        **({} if task.startswith(FACTORY) else {"task": task}),  # a factory's task is only a label
        **flatten(values["env"], "env."),
        **({"env.kwargs.camera_id": -1} if has_still_camera(values) else {}),
        **{key: values[key] for key in ("action_repeat", "frame_stack", "image_size", "proprio")},
        "camera": camera,
    }


def made_with(values: Mapping[str, Any], wrappers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The record that an episode file keeps of the config and the wrappers that it was played with."""
    return json.loads(json.dumps(conventions(values) | {"wrappers": list(wrappers)}, default=str))


def differences(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> list[str]:
    return [key for key in {**theirs, **ours} if theirs.get(key) != ours.get(key)]


def group(key: str) -> str:
    """The top-level setting that holds a dotted key."""
    return key.partition(".")[0]


def as_overrides(values: Mapping[str, Any], keys: Iterable[str]) -> str:
    """These settings as they are typed in a shell."""
    return " ".join(
        shlex.quote(f"{'++' * _is_optional(key)}{key}={_typed(values[key])}")
        if key in values
        else f"(no {key})"
        for key in keys
    )


def how_to_allow(keys: Iterable[str], allowed: Sequence[str]) -> str:
    return as_overrides({"allow_mismatch": sorted({*allowed, *map(group, keys)})}, ["allow_mismatch"])


def _is_optional(key: str) -> bool:
    """Whether cfgs/config.yaml may lack the key, so that Hydra needs a plus sign to set it."""
    return key.startswith(("env.", "agent.encoder."))


def _typed(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_typed, value))}]"
    return value if isinstance(value, str) else json.dumps(value)
