"""Making a registered Gymnasium environment that gives images."""

import pickle
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from drqv2.envs.external.images import RENDER, find_images
from drqv2.envs.external.simulators import named
from drqv2.envs.rendering import choose_renderer
from drqv2.envs.tasks import GYM
from drqv2.errors import UserError


def pickle_registration(task_name: str) -> bytes:
    """Return this process's registration of a task's ID, for a process that never ran the user's script.

    The script's own classes are pickled with their code. If that fails, the other process finds no such ID.
    """
    if not (task_name.startswith(GYM) and "gymnasium" in sys.modules):
        return b""
    import cloudpickle
    from gymnasium.envs.registration import load_env_creator, registry

    env_id = task_name.removeprefix(GYM)
    specs = {name: spec for name, spec in registry.items() if env_id in (name, name.rpartition("-v")[0])}
    try:
        for name, spec in specs.items():
            if str(spec.entry_point).startswith("__main__:"):
                creator: Any = load_env_creator(str(spec.entry_point))
                specs[name] = replace(spec, entry_point=creator)
        return cloudpickle.dumps(specs)
    except (pickle.PicklingError, AttributeError, TypeError, RuntimeError):
        return b""


def register(pickled: bytes) -> None:
    choose_renderer()  # unpickling may import MuJoCo, which then fixes its renderer
    from gymnasium import registry

    registry.update(pickle.loads(pickled))


def make_gym(env_id: str, kwargs: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
    """`gymnasium.make`, with `render_mode="rgb_array"` if it may be needed. `settings` are `make_env`'s."""
    image_size, episode_frames, camera = (settings[key] for key in ("image_size", "episode_frames", "camera"))
    try:
        import gymnasium
    except ModuleNotFoundError as error:
        raise UserError(f"task=gym/{env_id} needs the gym extra, or: pip install gymnasium") from error

    if episode_frames and "max_episode_steps" in kwargs:
        raise UserError("episode_frames and env.kwargs.max_episode_steps both set the time limit; give one")
    options: dict[str, Any] = {"max_episode_steps": episode_frames, **kwargs}
    try:
        env = gymnasium.make(env_id, **options)
        observations = named(env.observation_space.sample())
        has_image = (
            find_images(observations, settings["old_images"]) and RENDER not in np.ravel(camera).tolist()
        )
        if not (has_image or env.render_mode) and "rgb_array" in env.metadata.get("render_modes", ()):
            env.close()
            options["render_mode"] = "rgb_array"
            env = gymnasium.make(env_id, **options)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        is_unknown = isinstance(error, gymnasium.error.UnregisteredEnv) and ":" not in env_id
        hint = f" Register it in a module, and write task=gym/MODULE:{env_id}" * is_unknown
        raise UserError(f"Gymnasium cannot make {env_id}: {' '.join(str(error).split())}{hint}") from error

    renderer = getattr(env.unwrapped, "mujoco_renderer", None)
    if renderer and not renderer.viewer and kwargs.keys().isdisjoint(("width", "height")):
        # Its default of 480x480 takes far longer to draw, and would only be shrunk.
        framebuffer = renderer.model.vis.global_
        renderer.width = renderer.height = framebuffer.offwidth = framebuffer.offheight = image_size
    return env
