"""Which settings make an experiment what it is."""

import copy
from collections.abc import Mapping
from functools import cache
from typing import Any

from drqv2.config.composition import compose
from drqv2.config.declaration import Role, flatten, is_within
from drqv2.config.settings import SETTINGS
from drqv2.envs.tasks import PAPER_TASKS, TASKS, has_still_camera

# The agent's own copy is the one that counts.
_NAMESAKES = ("lr", "feature_dim", "stddev_schedule")


def role_of(key: str) -> Role:
    """A key of the agent's or of the user's own is assumed to change what is learned."""
    if key in ("agent.device", "agent.use_tb") or is_within(key, "measured"):
        return "operational"
    return SETTINGS[key].role if key in SETTINGS else "learning"


@cache
def _composed(*overrides: str) -> dict[str, Any]:
    return compose(overrides)


def learning_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys of a resolved config that change what is learned, the task and the seed aside."""
    flat = flatten(values)
    skipped = {"seed", "task_name", *(key for key in _NAMESAKES if f"agent.{key}" in flat)}
    settings = {
        key: each for key, each in flat.items() if key not in skipped and role_of(key) != "operational"
    }
    if settings["precision"] == "auto":  # the default of earlier releases, whose runs must stay comparable
        settings["precision"] = "fp32"
    settings["old_images"] = has_still_camera(values)  # elsewhere it all but never changes the images
    if isinstance(schedule := settings.get("agent.stddev_schedule"), str):
        settings["agent.stddev_schedule"] = schedule.replace(" ", "")
    return {key: int(v) if isinstance(v, float) and v.is_integer() else v for key, v in settings.items()}


def agent_settings(agent: str, task_name: str) -> dict[str, Any]:
    """The dotted keys that choosing an agent, as in `agent=drm`, changes on this task."""
    task = [f"task_name={task_name}"] if task_name in TASKS else []
    own, plain = flatten(_composed(*task, f"agent={agent}")), flatten(_composed(*task))
    return {key: value for key, value in own.items() if plain.get(key) != value}


def paper_config(task_name: str) -> dict[str, Any] | None:
    return copy.deepcopy(_composed(f"task={task_name}")) if task_name in PAPER_TASKS else None
