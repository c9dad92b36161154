"""Read the config that a run stored, whether this version wrote it, an earlier one, or upstream."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from drqv2.config import flatten
from drqv2.config.settings import SETTINGS, Invocation
from drqv2.envs.tasks import is_external
from drqv2.errors import UserError
from drqv2.runs.folder import RunFolder

# Upstream's agent has these built in.
_UPSTREAM_PARTS = {"encoder": "drqv2.agent.Encoder", "augmentation": "drqv2.agent.RandomShift"}
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")


def upgrade_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored config with the settings that did not exist when it was written."""
    values = copy.deepcopy(dict(stored))
    values.setdefault("old_images", is_external(str(values.get("task_name"))))
    for key, setting in SETTINGS.items():
        group, _, name = key.rpartition(".")
        node = values.setdefault(group, {}) if group else values
        if not isinstance(node, dict):
            raise UserError(f"{group} must be a group of settings, not {node!r}")
        if setting.default is not ...:
            node.setdefault(name, copy.deepcopy(setting.default))
    if isinstance(agent := values.get("agent"), dict):
        for key in ("obs_shape", "action_shape"):  # upstream's placeholders
            agent.pop(key, None)
        if agent.get("_target_") == "drqv2.DrQV2Agent":
            agent |= {key: {"_target_": name} for key, name in _UPSTREAM_PARTS.items() if key not in agent}
    return {key: value for key, value in values.items() if key not in Invocation.model_fields}


def read_run_config(folder: str | Path) -> dict[str, Any]:
    """Return the upgraded config of a run folder, this trainer's or upstream's."""
    run = RunFolder(Path(folder))
    path = run.config if run.config.is_file() else run.first_config
    if not path.is_file():
        raise UserError(f"{folder} is not a run folder: it has neither config.yaml nor .hydra/config.yaml")
    try:
        values = yaml.safe_load(path.read_bytes())
        if not isinstance(values, dict) or "task_name" not in values:
            raise UserError("it names no task_name")
        if path == run.first_config:  # only upstream's is unresolved; a "${" in ours is the user's text
            for _ in range(3):  # a reference may lead to another
                values = _resolved(values, flatten(values))
        return upgrade_config(values)
    except (UserError, OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise UserError(f"{path} is not a run's config: {' '.join(str(error).split())}") from error


def _resolved(node: Any, flat: Mapping[str, Any]) -> Any:
    """Replace each ${key}. Resolvers such as ${oc.env:} stay text, since the file may be a stranger's."""
    if isinstance(node, dict):
        return {key: _resolved(value, flat) for key, value in node.items()}
    if not isinstance(node, str):
        return node
    if whole := _REFERENCE.fullmatch(node):
        return flat.get(whole[1], node)
    return _REFERENCE.sub(lambda part: str(flat.get(part[1], part[0])), node)
