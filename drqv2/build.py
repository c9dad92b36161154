"""Building what a config names with `_target_`: the agent, its parts, and the environments' wrappers."""

import inspect
import sys
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from drqv2.config.schema import Config
from drqv2.envs import Environment, action_size, make_env
from drqv2.errors import UserError

if TYPE_CHECKING:
    from drqv2.agent import Agent

_AGENT_METHODS = ("act", "update", "load_state_dict", "policy_state_dict", "load_policy_state_dict")


def make_agent(config: Config, device: str) -> "Agent":
    _extend_import_path(config)
    agent_class = _find_class(config.agent["_target_"], _AGENT_METHODS)
    node: dict[str, Any] = config.agent | {
        "obs_shape": config.obs_shape,
        "action_shape": (action_size(config.task_name),),
    }
    if "device" in node:
        node["device"] = device
    # An agent with upstream's constructor is not handed the default parts, which it has no place for.
    for key in ("encoder", "augmentation"):
        is_default = node.get(key, {}).get("_target_", "").startswith("drqv2.") and len(node[key]) == 1
        if is_default and _rejection(agent_class, {key: None}):
            del node[key]
    return _factory(node)()


def make_environment(config: Config, *, for_training: bool) -> Environment:
    _extend_import_path(config)
    env = make_env(
        config.task_name,
        seed=config.seed,
        action_repeat=config.action_repeat,
        image_size=config.image_size,
        camera=config.camera,
        episode_frames=config.episode_frames,
        wrappers=[
            _factory(node) for node in (config.train_wrappers if for_training else config.eval_wrappers)
        ],
    )
    shapes = {
        "frame_shape": (config.image_size, config.image_size, 3),
        "action_shape": (action_size(config.task_name),),
    }
    for name, planned in shapes.items():
        if (shape := tuple(getattr(env, name))) != planned:
            env.close()
            raise UserError(
                f"a wrapper changes {name} from {planned} to {shape}, which the memory plan and the agent "
                "cannot follow; crop or convert images in agent.encoder, and actions in the agent"
            )
    return env


def check_camera(config: Config) -> None:
    """Only the simulator knows its cameras, so this needs a renderer."""
    if config.camera is not None:
        make_environment(config, for_training=False).close()


def check_wrappers(config: Config) -> None:
    _extend_import_path(config)
    for node in config.train_wrappers + config.eval_wrappers:
        _factory(node)


def _extend_import_path(config: Config) -> None:
    sys.path += [path for path in (*config.import_paths, str(Path.cwd())) if path not in sys.path]


def _factory(node: Mapping[str, Any]) -> "partial[Any]":
    """The node's class with its keys applied. Nodes within it become factories too."""
    target = _find_class(node["_target_"])
    keys = {
        key: _factory(value) if isinstance(value, Mapping) and "_target_" in value else value
        for key, value in node.items()
        if key not in ("_target_", "_partial_")
    }
    if cause := _rejection(target, keys):
        raise UserError(f"{node['_target_']} {cause}")
    return partial(target, **keys)


def _rejection(target: type, keys: Mapping[str, Any]) -> str | None:
    try:
        inspect.signature(target).bind_partial(**keys)
    except TypeError as error:
        return str(error)
    return None


def _find_class(target: str, methods: tuple[str, ...] = ()) -> type:
    module, _, name = str(target).rpartition(".")
    try:
        found = getattr(import_module(module), name, None) if module and module[0] != "." else None
    except ModuleNotFoundError as error:
        raise UserError(
            f"cannot import _target_ {target}: {error}; add its folder to import_paths or PYTHONPATH"
        ) from error
    if not isinstance(found, type):
        raise UserError(f"_target_ {target} does not name a class")
    # Asking for state_dict also keeps the config inside a stranger's snapshot from naming just anything.
    if missing := [method for method in ("state_dict", *methods) if not hasattr(found, method)]:
        raise UserError(f"_target_ {target} has no {missing[0]} method")
    return found
