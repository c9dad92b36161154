"""What an environment yields, known without starting it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from drqv2.envs.allowances import bytes_per_frame
from drqv2.envs.tasks import action_size, default_episode_frames

_SHORTEST_WRAPPED_EPISODE = 10


@dataclass(frozen=True)
class EnvSpec:
    """The shapes and lengths from which the agent, the replay and the memory plan are built.

    Attributes:
        frame_shape: One uint8 image, (height, width, colours).
        action_shape: One action, with each component in [-1, 1].
        episode_steps: The most steps that an episode has.
        min_episode_steps: The fewest that episodes have on average. Each episode stores a reset image.
        compressed_bytes: The measured size of a compressed image, or None if there is no measurement.
        extras: The shape and dtype of each entry of `Step.extras` that the replay stores.
    """

    frame_shape: tuple[int, int, int]
    action_shape: tuple[int, ...]
    episode_steps: int
    min_episode_steps: int
    compressed_bytes: int | None = None
    extras: Mapping[str, tuple[tuple[int, ...], np.dtype]] = field(default_factory=dict)

    def obs_shape(self, frame_stack: int) -> tuple[int, int, int]:
        """The shape of the agent's observation: stacked images, channels first."""
        height, width, colours = self.frame_shape
        return (frame_stack * colours, height, width)


def task_spec(
    task_name: str,
    *,
    action_repeat: int,
    image_size: int = 84,
    camera: int | str | None = None,
    episode_frames: int | None = None,
    wrapped: bool = False,
) -> EnvSpec:
    """Return the spec of the environment that `make_env` builds.

    With `wrapped`, it allows for wrappers that change the images and end episodes early.
    """
    steps = math.ceil((episode_frames or default_episode_frames(task_name)) / action_repeat)
    is_as_measured = image_size == 84 and camera is None and not wrapped
    return EnvSpec(
        frame_shape=(image_size, image_size, 3),
        action_shape=(action_size(task_name),),
        episode_steps=steps,
        min_episode_steps=min(_SHORTEST_WRAPPED_EPISODE, steps) if wrapped else steps,
        compressed_bytes=bytes_per_frame(task_name) if is_as_measured else None,
    )
