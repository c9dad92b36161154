"""Which settings make an experiment what it is, and how to read those of a stored run."""

import copy
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf

from drqv2.config.composition import compose, hydra_context, resolve
from drqv2.config.declaration import Role, flatten, is_within
from drqv2.config.settings import SETTINGS
from drqv2.envs.tasks import PAPER_TASKS, TASKS
from drqv2.errors import UserError

# The agent's own copy is the one that counts.
_NAMESAKES = ("lr", "feature_dim", "stddev_schedule")


def role_of(key: str) -> Role:
    """A key of the agent's or of the user's own is assumed to change what is learned."""
    if key in ("agent.device", "agent.use_tb") or is_within(key, "measured"):
        return "operational"
    return SETTINGS[key].role if key in SETTINGS else "learning"


def is_operational(key: str) -> bool:
    return role_of(key) == "operational"


@cache
def _composed(*overrides: str) -> dict[str, Any]:
    return compose(overrides)


def with_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config with the keys that did not exist when it was written, by upstream or by this code."""
    filled = copy.deepcopy(_composed() | dict(values))
    for group in ("demos", "replay", "snapshot"):
        filled[group] = _composed()[group] | filled[group]
    if filled["agent"].get("_target_") == _composed()["agent"]["_target_"]:
        filled["agent"] = copy.deepcopy(_composed()["agent"]) | filled["agent"]
    for key in ("obs_shape", "action_shape"):  # upstream's placeholders
        filled["agent"].pop(key, None)
    return filled


def learning_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys of a resolved config that change what is learned, the task and the seed aside."""
    flat = flatten(with_defaults(values))
    skipped = {"seed", "task_name", *(key for key in _NAMESAKES if f"agent.{key}" in flat)}
    settings = {key: value for key, value in flat.items() if key not in skipped and not is_operational(key)}
    if settings["precision"] == "auto":  # the default of earlier releases, whose runs must stay comparable
        settings["precision"] = "fp32"
    if isinstance(schedule := settings.get("agent.stddev_schedule"), str):
        settings["agent.stddev_schedule"] = schedule.replace(" ", "")
    return {key: int(v) if isinstance(v, float) and v.is_integer() else v for key, v in settings.items()}


def drm_settings(task_name: str) -> dict[str, Any]:
    """The dotted keys that `agent=drm` changes on this task."""
    task = [f"task_name={task_name}"] if task_name in TASKS else []
    drm, plain = flatten(_composed(*task, "agent=drm")), flatten(_composed(*task))
    return {key: value for key, value in drm.items() if plain.get(key) != value}


def paper_config(task_name: str) -> dict[str, Any] | None:
    return copy.deepcopy(_composed(f"task={task_name}")) if task_name in PAPER_TASKS else None


def read_run_config(folder: str | Path) -> dict[str, Any]:
    """The resolved config of a run folder, this trainer's or upstream's."""
    for path in (Path(folder) / "config.yaml", Path(folder) / ".hydra" / "config.yaml"):
        if not path.is_file():
            continue
        try:
            with hydra_context():
                # Upstream's has interpolations. Ours is resolved, so a "${" in it is the user's text.
                plain = yaml.safe_load(path.read_bytes())
                if not isinstance(plain, dict) or "task_name" not in plain:
                    raise UserError("it names no task_name")
                if path.parent.name == ".hydra":
                    plain = resolve(cast(DictConfig, OmegaConf.load(path)))
                return with_defaults(plain)
        except (UserError, OSError, UnicodeError) as error:
            raise UserError(f"{path} is not a run's config: {error}") from error
    raise UserError(f"{folder} is not a run folder: it has neither config.yaml nor .hydra/config.yaml")
