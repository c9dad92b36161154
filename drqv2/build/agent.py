"""A config's agent: plain, or ready to train."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import nn

from drqv2 import targets
from drqv2.accelerate.wrapper import Accelerated, Mode, accelerated, move_to_device
from drqv2.agent import Agent, DrQV2Agent
from drqv2.agent.strong_augmentation import RandomOverlay
from drqv2.build.environment import env_spec
from drqv2.config import Config
from drqv2.envs.backgrounds import check_clips, choose_clip, find_clips, play_clip
from drqv2.errors import UserError
from drqv2.resources.hardware import Hardware
from drqv2.runs.weights import find_part, load_initial_weights
from drqv2.validation import Positive, check, nearest

_METHODS = ("state_dict", "act", "update", "load_state_dict", "policy_state_dict", "load_policy_state_dict")
_NOT_SETTINGS = {"obs_shape", "action_shape", "views", "proprio_dim", "settings"}


def make_agent(config: Config, device: str, precision: str | None = None) -> Agent:
    """The config's agent with new weights, on `device`. With a `precision` to train in, it is wrapped."""
    targets.extend_import_path(config.import_paths)
    agent_class, spec = targets.find_class(config.agent["_target_"], _METHODS), env_spec(config)
    node: dict[str, Any] = dict(config.agent)
    if given := sorted(node.keys() & {"obs_shape", "action_shape"}):
        raise UserError(f"agent.{given[0]} follows from the task and its images, and cannot be set")
    node.update(obs_shape=spec.obs_shape(config.frame_stack), action_shape=spec.action_shape)
    if "device" in node:
        node["device"] = device
    # An agent with upstream's constructor takes no encoder or augmentation, so it is not given the defaults.
    for key in ("encoder", "augmentation"):
        is_default = node.get(key, {}).get("_target_", "").startswith("drqv2.") and len(node[key]) == 1
        if is_default and targets.rejection(agent_class, {key: None}):
            del node[key]
    for setting, key, value, default in (
        ("camera", "views", config.views, 1),
        ("proprio", "proprio_dim", spec.proprio_dim, 0),
    ):
        if value != default:
            if targets.rejection(agent_class, {key: value}):
                raise UserError(
                    f"{setting} needs an agent that takes {key}, as {agent_class.__name__} does not"
                )
            node[key] = value
    _refuse_unknown_keys(node)
    if precision and issubclass(agent_class, DrQV2Agent):
        agent_class = accelerated(agent_class, precision)
    agent = targets.factory(node, agent_class)()
    if "device" in node and isinstance(agent, nn.Module):
        move_to_device(agent, device)
    return agent


def has_users_code(config: Config) -> bool:
    """Whether the agent, or any part of it, is not one of this project's."""
    return targets.names_users_code(config.agent)


def make_learner(
    config: Config,
    hardware: Hardware,
    state: Mapping[str, Any] | None = None,
    watch: Callable[[Agent], None] = lambda _: None,
) -> Agent:
    """The agent that trains: on its device, with `state` or `init_from` loaded, compiled or captured.

    `watch` is called before the agent does anything that a resume would not repeat, and again at the end.
    """
    agent = make_agent(config, str(hardware.device), hardware.precision)
    if hasattr(agent, "accelerate"):  # a whole agent of the user's own
        agent.accelerate(compile=config.compile, precision=hardware.precision)
    if state is not None:
        agent.load_state_dict(state)
    elif config.init_from:
        parts = load_initial_weights(agent, config)
        if isinstance(agent, DrQV2Agent):
            watch(agent)
            agent.after_init_from(parts)
    if state is None:
        _read_overlays(agent, config.seed)
    for name in config.freeze:
        find_part(agent, name, "freeze").requires_grad_(False).eval()

    mode = _graph_mode(config, hardware)
    if isinstance(agent, Accelerated):
        agent.use_graphs(mode)
    elif mode in ("capture", "auto") and hasattr(agent, "capture_steps"):
        agent.capture_steps()
    watch(agent)
    return agent


def _read_overlays(agent: Agent, seed: int) -> None:
    """Fill each overlay with images drawn from its folder. A video gives one from anywhere in it."""
    for folder, photos in _overlays(agent):
        files, random = find_clips(folder), np.random.default_rng(seed)
        for photo in photos:
            with closing(play_clip(files, random, len(photo))) as clip:
                photo.copy_(torch.tensor(next(clip)))


def _overlays(agent: Agent) -> list[tuple[str, torch.Tensor]]:
    modules = agent.modules() if isinstance(agent, nn.Module) else []
    overlays = [each for each in modules if isinstance(each, RandomOverlay)]
    return [(each.folder, each.photos) for each in overlays if each.folder is not None]


def _graph_mode(config: Config, hardware: Hardware) -> Mode:
    if config.compile:
        return "compile"
    if config.capture == "auto":
        return "auto" if hardware.is_cuda else "eager"
    return "capture" if config.capture else "eager"


def checked_agent(config: Config, check_init: bool) -> Agent:
    """An agent that may have no storage, after checking the settings that depend on its class and shapes."""
    # Meta tensors take no memory, but a user's code may read its tensors, or keep them in its module.
    agent = make_agent(config, "cpu" if has_users_code(config) else "meta")
    check(Positive, getattr(agent, "update_every_steps", None), "agent.update_every_steps")
    for setting, is_set, method in (
        ("compile=true", config.compile, "accelerate"),
        ("precision=bf16", config.precision == "bf16", "accelerate"),
        ("capture=true", config.capture is True, "capture_steps"),
    ):
        if is_set and not (isinstance(agent, DrQV2Agent) or hasattr(agent, method)):
            raise UserError(
                f"{setting} needs the agent's {method} method, which {type(agent).__name__} lacks"
            )
    for name in config.freeze:
        weights = list(find_part(agent, name, "freeze").parameters())
        if not any(weight.requires_grad for weight in weights):
            raise UserError(f"freeze names {name}, which no gradient moves; a target follows its network")
    if check_init and config.init_from:
        load_initial_weights(agent, config, check_only=True)
    for folder, photos in _overlays(agent) if check_init else []:  # only the files that this seed will read
        files, random = find_clips(folder), np.random.default_rng(config.seed)
        check_clips(sorted({choose_clip(files, random)[0] for _ in range(len(photos))}))
    return agent


def _refuse_unknown_keys(agent_node: Mapping[str, Any]) -> None:
    """Name the nearest real key, among a project class's own and those that it passes on to its parents."""
    for path, node in targets.target_nodes(agent_node, "agent"):
        if str(node["_target_"]).startswith("drqv2."):
            classes = set(targets.find_class(node["_target_"]).__mro__) - set(nn.Module.__mro__)
            known = {key for each in classes for key in inspect.signature(each).parameters}
            if unknown := [key for key in node if key not in (*known, "_target_", "_partial_")]:
                hint = nearest(unknown[0], sorted(known - _NOT_SETTINGS), f"{path}.")
                raise UserError(f"there is no setting {path}.{unknown[0]}; try {hint}")
