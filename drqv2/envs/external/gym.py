"""Making a registered Gymnasium environment that gives images."""

from collections.abc import Mapping
from typing import Any

from drqv2.envs.external.images import is_image
from drqv2.envs.external.simulators import named
from drqv2.errors import UserError


def make_gym(env_id: str, kwargs: Mapping[str, Any], image_size: int, episode_frames: int | None) -> Any:
    """`gymnasium.make`, with `render_mode="rgb_array"` if there is no image among the observations."""
    try:
        import gymnasium
    except ModuleNotFoundError as error:
        raise UserError(f"task=gym/{env_id} needs the gym extra, or: pip install gymnasium") from error

    if episode_frames and "max_episode_steps" in kwargs:
        raise UserError("episode_frames and env.kwargs.max_episode_steps both set the time limit; give one")
    options: dict[str, Any] = {"max_episode_steps": episode_frames, **kwargs}
    try:
        env = gymnasium.make(env_id, **options)
        has_image = any(map(is_image, named(env.observation_space.sample()).values()))
        if not (has_image or env.render_mode) and "rgb_array" in env.metadata.get("render_modes", ()):
            env.close()
            options["render_mode"] = "rgb_array"
            env = gymnasium.make(env_id, **options)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise UserError(f"Gymnasium cannot make {env_id}: {' '.join(str(error).split())}") from error

    renderer = getattr(env.unwrapped, "mujoco_renderer", None)
    if renderer and not renderer.viewer and kwargs.keys().isdisjoint(("width", "height")):
        # Its default of 480x480 takes far longer to draw, and would only be shrunk.
        framebuffer = renderer.model.vis.global_
        renderer.width = renderer.height = framebuffer.offwidth = framebuffer.offheight = image_size
    return env
