"""Refusals, before training, of environments that would fail later or disturb one another."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from drqv2 import targets
from drqv2.build.environment import background_folders, environment_factory, wrapper_nodes
from drqv2.config import Config
from drqv2.envs import Environment
from drqv2.envs.backgrounds import check_clips, find_clips
from drqv2.envs.tasks import is_external
from drqv2.errors import UserError
from drqv2.resources.randomness import own_randomness

_STEPS_COMPARED = 5


def check_wrappers(config: Config) -> None:
    """Import every wrapper, and read every background. Needs no renderer."""
    targets.extend_import_path(config.import_paths)
    for node in wrapper_nodes(config):
        targets.factory(node)
    for folder in background_folders(config):
        check_clips(find_clips(folder))


def check_environments(config: Config, shares_process: bool = False) -> None:
    """Build each environment that evaluation will. With `shares_process`, it will run beside training's."""
    for _, node in targets.target_nodes([config.env, config.train_wrappers]):
        if config.num_envs > 1 and (target := str(node["_target_"])).startswith("__main__."):
            raise UserError(
                f"with num_envs above 1, other processes must import {target}; move it to a module"
            )
    make_plain = environment_factory(config, for_training=False)
    with own_randomness(config.seed):
        if config.camera is not None:
            make_plain().close()
        for condition in config.eval_conditions:
            environment_factory(config, for_training=False, condition=condition)().close()
        if not (shares_process and config.eval_every_frames and is_external(config.task_name)):
            return
        if not config.offline and _is_disturbed(environment_factory(config, for_training=True), make_plain):
            raise UserError(
                f"two instances of {config.task_name} in one process disturb each other, so evaluation would "
                "spoil training's episodes; set eval_process=true, with your classes in a module"
            )


def _is_disturbed(make_env: Callable[[], Environment], make_other: Callable[[], Environment]) -> bool:
    """Whether an episode that repeats by itself changes when another instance is built, played and closed."""

    def play_other() -> None:
        with own_randomness(1), closing(make_other()) as other:
            other.seed(1)
            other.reset()
            other.step(np.full(other.action_shape, -0.5, np.float32))

    with closing(make_env()) as env:
        state = env.state_dict()
        if (alone := _play(env, state)) != _play(env, state):
            return False
        try:
            return _play(env, state, play_other) != alone
        except UserError:
            raise
        except Exception:  # such as a simulator that the other one closed
            return True


def _play(
    env: Environment, state: dict[str, Any], after_reset: Callable[[], None] = lambda: None
) -> list[Any]:
    with own_randomness(0):
        env.load_state_dict(state)
        steps = [env.reset()]
        after_reset()
        while not steps[-1].last and len(steps) <= _STEPS_COMPARED:
            steps.append(env.step(np.full(env.action_shape, 0.5, np.float32)))
    return [(step.frame.tobytes(), step.reward, step.last) for step in steps]
