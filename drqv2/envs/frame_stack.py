"""The agent's observation: the last few images."""

from typing import NamedTuple

import numpy as np

from drqv2.envs.interface import Step
from drqv2.errors import UserError


class Observation(NamedTuple):
    """What `Agent.act` gets in place of the pixels alone, if the run has `proprio`."""

    pixels: np.ndarray
    proprio: np.ndarray  # float32 (proprio_dim,)


class FrameStack:
    """Turns (height, width, 3) images into (size * 3, height, width) observations, oldest first.

    Every observation is a new array, so the caller may keep it.
    """

    def __init__(self, size: int, proprio: bool = False) -> None:
        self.size, self.proprio = size, proprio
        self._images: list[np.ndarray] = []

    def observe(self, step: Step, is_first: bool = False) -> np.ndarray | Observation:
        """The agent's observation after this step."""
        pixels = (self.reset if is_first else self.push)(step.frame)
        if self.proprio and "proprio" not in step.extras:
            raise UserError("a wrapper dropped Step.extras['proprio'], which the proprio setting needs")
        return Observation(pixels, step.extras["proprio"]) if self.proprio else pixels

    def reset(self, frame: np.ndarray) -> np.ndarray:
        """Start an episode: its first image fills the whole stack."""
        self._images = [_channels_first(frame)] * self.size
        return np.concatenate(self._images)

    def push(self, frame: np.ndarray) -> np.ndarray:
        """Add an image, drop the oldest, and return the observation."""
        if not self._images:
            raise RuntimeError("FrameStack.push() needs a reset() first")
        self._images = [*self._images[1:], _channels_first(frame)]
        return np.concatenate(self._images)


def _channels_first(image: np.ndarray) -> np.ndarray:
    return image.transpose(2, 0, 1).copy()
