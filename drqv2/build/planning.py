"""From a config to its plan, by way of what must be measured first."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial

from drqv2.build.agent import checked_agent
from drqv2.build.environment import allowance, env_spec, make_environment, stored_extras
from drqv2.build.environment_checks import check_wrappers
from drqv2.config import Config
from drqv2.data.demonstrations import survey
from drqv2.envs import EnvSpec, choose_renderer
from drqv2.envs.tasks import is_external
from drqv2.errors import UserError
from drqv2.loggers.tracking import tracker_factory
from drqv2.resources.activations import activation_bytes
from drqv2.resources.hardware import Hardware
from drqv2.resources.plan import AgentBytes, Plan, make_plan
from drqv2.resources.trial import try_environment
from drqv2.runs.state_copy import state_bytes
from replay.persistence.checkpoint import Checkpoint

log = logging.getLogger(__name__)

_RAW_BYTES_WORTH_A_TRIAL = 1e9  # a smaller buffer reserves its raw size, which no image can exceed


def measure(config: Config) -> Config:
    """The config with what only its environment and its demonstrations can say. Each is measured once."""
    if "env" not in config.measured and _needs_trial(config):
        config = _with(config, env=try_environment(partial(make_environment, config, for_training=True)))
    if config.snapshot.best_by == "success" and not config.measured["env"]["reports_success"]:
        problem = f"snapshot.best_by=success, but {config.task_name} reports no success or is_success"
        if not (is_external(config.task_name) or config.eval_wrappers):
            raise UserError(problem)
        log.warning(f"{problem} in a short trial; until it does, the return chooses the best policy")
    if config.demos.path and "demos" not in config.measured:
        found = survey(config, _full_spec(config))
        if found["longest_episode"] < config.nstep and not is_external(config.task_name):
            raise UserError(f"no episode in demos.path={config.demos.path} has nstep={config.nstep} steps")
        config = _with(config, demos=found)
    return config


def plan_run(
    config: Config,
    hardware: Hardware,
    min_capacity: int = 0,
    check_init: bool = True,
    saved_replay: Checkpoint | None = None,
) -> Plan:
    """Check the agent, the wrappers and the trackers, and plan the run or its resume from `saved_replay`."""
    check_wrappers(config)
    config = measure(config)
    agent = checked_agent(config, check_init)
    for node in config.loggers:
        tracker_factory(node)
    spec, hidden_dim = _full_spec(config), config.agent.get("hidden_dim", 1024)
    activations = activation_bytes(agent, spec.obs_shape(config.frame_stack), config.batch_size, hidden_dim)
    sizes = AgentBytes(state_bytes(agent.state_dict()), state_bytes(agent.policy_state_dict()), activations)
    return make_plan(config, spec, hardware, sizes, min_capacity, (saved_replay or {}).get("grown", (0, 0)))


def _full_spec(config: Config) -> EnvSpec:
    return replace(env_spec(config), extras=stored_extras(config))


def _with(config: Config, **measured: object) -> Config:
    return Config.from_values(config.values | {"measured": config.measured | measured})


def _needs_trial(config: Config) -> bool:
    if is_external(config.task_name) or config.proprio or config.snapshot.best_by == "success":
        return True
    transitions = min(config.replay_buffer_size, config.train_steps or config.replay_buffer_size)
    raw_bytes = transitions * 3 * config.views * config.image_size**2
    if (
        config.offline
        or allowance(config)
        or config.replay.codec == "raw"
        or raw_bytes < _RAW_BYTES_WORTH_A_TRIAL
    ):
        return False
    with suppress(UserError):  # a login node may have no renderer, and then plans for the raw size
        return bool(choose_renderer())
    return False
