"""What an environment yields."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

# A DeepMind Control task under Mesa's software renderer. Most of an instance is its shadow map.
MUJOCO_BYTES = (200_000_000, 120_000_000)
MESH_BYTES = {"dog": 370_000_000, "manipulation": 100_000_000}  # on top, in each instance of these domains


@dataclass(frozen=True)
class EnvSpec:
    """The shapes and lengths from which the agent, the replay and the memory plan are built.

    Attributes:
        frame_shape: One uint8 image, (height, width, colours).
        action_shape: One action, with each component in [-1, 1].
        episode_steps: The most steps that an episode has.
        min_episode_steps: The fewest that episodes have on average. Each episode stores a reset image.
        compressed_bytes: The measured size of a compressed image, or None if there is no measurement.
        is_sampled: Whether `compressed_bytes` comes from this run's own sample, and not from the table.
        proprio_dim: The length of the low-dimensional observation, or 0.
        memory_bytes: What a process's first instance takes, its libraries included, and each further one.
        extras: The shape and dtype of each entry of `Step.extras` that the replay stores.
    """

    frame_shape: tuple[int, int, int]
    action_shape: tuple[int, ...]
    episode_steps: int
    min_episode_steps: int
    compressed_bytes: int | None = None
    is_sampled: bool = False
    proprio_dim: int = 0
    memory_bytes: tuple[int, int] = MUJOCO_BYTES
    extras: Mapping[str, tuple[tuple[int, ...], np.dtype]] = field(default_factory=dict)

    def obs_shape(self, frame_stack: int) -> tuple[int, int, int]:
        """The shape of the agent's observation: stacked images, channels first."""
        height, width, colours = self.frame_shape
        return (frame_stack * colours, height, width)
