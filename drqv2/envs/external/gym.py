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


class Registration:
    """Carries this process's registration of a Gymnasium ID to another process, which never ran the script.

    Classes and functions of the script itself are pickled with their code.
    """

    def __init__(self, task_name: str) -> None:
        self._id = task_name.removeprefix(GYM) if task_name.startswith(GYM) else None
        self._pickled = b""

    def __getstate__(self) -> dict[str, Any]:
        if self._pickled or not (self._id and "gymnasium" in sys.modules):
            return vars(self)
        import cloudpickle
        from gymnasium.envs.registration import load_env_creator, registry

        specs = [spec for name, spec in registry.items() if self._id in (name, name.rpartition("-v")[0])]
        for index, spec in enumerate(specs):
            if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
                specs[index] = replace(spec, entry_point=load_env_creator(spec.entry_point))
        try:
            return {"_id": self._id, "_pickled": cloudpickle.dumps(specs)}
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise UserError(
                f"{self._id} cannot be sent to another process ({error}); "
                f"register it in a module, and write task=gym/MODULE:{self._id}"
            ) from error

    def install(self) -> None:
        """Register the ID, if this object came from another process."""
        if self._pickled:
            choose_renderer()  # unpickling may import MuJoCo, which then fixes its renderer
            from gymnasium import registry

            registry.update({spec.id: spec for spec in pickle.loads(self._pickled)})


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
        hint = f" If a module registers it, write task=gym/MODULE:{env_id}" * is_unknown
        raise UserError(f"Gymnasium cannot make {env_id}: {' '.join(str(error).split())}{hint}") from error

    renderer = getattr(env.unwrapped, "mujoco_renderer", None)
    if renderer and not renderer.viewer and kwargs.keys().isdisjoint(("width", "height")):
        # Its default of 480x480 takes far longer to draw, and would only be shrunk.
        framebuffer = renderer.model.vis.global_
        renderer.width = renderer.height = framebuffer.offwidth = framebuffer.offheight = image_size
    return env
