"""Loading dm_control's tasks. Choose the renderer before importing this module."""

import math
from typing import Any

import numpy as np

from drqv2.envs.absl_logging import quiet_logging
from drqv2.envs.tasks import MANIPULATION, Task

with quiet_logging():
    from dm_control.mujoco.engine import Camera
    from dm_control.rl.control import PhysicsError
    from mujoco import FatalError

__all__ = ["Camera", "FatalError", "PhysicsError", "load_simulator"]


def load_simulator(task: Task, random: np.random.RandomState, observed: bool = False) -> Any:
    """Return the task as a dm_env environment without a time limit. `random` is its only generator.

    Unless `observed`, a manipulation task does not compute its low-dimensional observations.
    """
    with quiet_logging():
        if task.domain != MANIPULATION:
            from dm_control import suite

            return suite.load(task.domain, task.name, {"random": random, "time_limit": math.inf})

        from dm_control import composer
        from dm_control.manipulation.shared import registry

        # The "features" variant is the same scene as "vision", without a render after every control step.
        scene = registry.get_constructor(f"{task.name}_features")()
        for observable in scene.observables.values():
            observable.enabled = observed and observable.enabled
        simulator = composer.Environment(scene, random_state=random)
        if hasattr(scene, "_initial_order"):
            # Reassembly shuffles this in place, which would make an episode depend on the ones before it.
            simulator.add_extra_hook("initialize_episode", lambda *_: scene._initial_order.sort())
        return simulator
