"""A config's agent: plain, or ready to train."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drqv2 import targets
from drqv2.agent import Agent
from drqv2.build.environment import env_spec
from drqv2.config import Config
from drqv2.config.schema import flatten
from drqv2.errors import UserError
from drqv2.resources.hardware import Hardware
from drqv2.runs.weights import Weights, find_part

log = logging.getLogger(__name__)

_METHODS = ("state_dict", "act", "update", "load_state_dict", "policy_state_dict", "load_policy_state_dict")


def make_agent(config: Config, device: str) -> Agent:
    targets.extend_import_path(config.import_paths)
    agent_class, spec = targets.find_class(config.agent["_target_"], _METHODS), env_spec(config)
    node: dict[str, Any] = dict(config.agent)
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
    try:
        return targets.factory(node, agent_class)()
    except TypeError as error:  # a subclass passes the keys that it does not know on to its parent
        if unknown := [key for key in node if f"unexpected keyword argument '{key}'" in str(error)]:
            raise UserError(f"{node['_target_']} has no setting agent.{unknown[0]}") from error
        raise


def make_learner(config: Config, hardware: Hardware, state: Mapping[str, Any] | None = None) -> Agent:
    """The agent that trains: on its device, with `state` or `init_from` loaded, compiled or captured."""
    agent = make_agent(config, str(hardware.device))
    if hasattr(agent, "accelerate"):
        agent.accelerate(compile=config.compile, precision=hardware.precision)
    if state is not None:
        agent.load_state_dict(state)
    elif config.init_from:
        weights = Weights.read(Path(config.init_from))
        parts = weights.fitting_parts(agent, config.init_parts)
        for name in parts:
            getattr(agent, name).load_state_dict(weights.parts[name])
        log.info(f"Starting with the {', '.join(parts)} of {weights.path}, from its step {weights.step:,}")
    for name in config.freeze:
        find_part(agent, name, "freeze").requires_grad_(False).eval()
    wants_capture = hardware.is_cuda and not config.compile if config.capture == "auto" else config.capture
    if wants_capture and hasattr(agent, "capture_steps"):
        agent.capture_steps()
    return agent


def checked_agent(config: Config, check_init: bool) -> Agent:
    """An agent that may have no storage, after checking the settings that depend on its class and shapes."""
    # Meta tensors take no memory, but a user's code may read its tensors, or keep them in its module.
    names = (str(value) for key, value in flatten(config.agent).items() if key.endswith("_target_"))
    agent = make_agent(config, "meta" if all(name.startswith("drqv2.") for name in names) else "cpu")
    for setting, is_set, method in (
        ("compile=true", config.compile, "accelerate"),
        ("precision=bf16", config.precision == "bf16", "accelerate"),
        ("capture=true", config.capture is True, "capture_steps"),
    ):
        if is_set and not hasattr(agent, method):
            raise UserError(
                f"{setting} needs the agent's {method} method, which {type(agent).__name__} lacks"
            )
    for name in config.freeze:
        weights = list(find_part(agent, name, "freeze").parameters())
        if not any(weight.requires_grad for weight in weights):
            raise UserError(f"freeze names {name}, which no gradient moves; a target follows its network")
    if check_init and config.init_from:
        Weights.read(Path(config.init_from)).fitting_parts(agent, config.init_parts)
    return agent
