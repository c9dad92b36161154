"""The agent's observation: the last few images."""

import numpy as np


class FrameStack:
    """Turns (height, width, 3) images into (size * 3, height, width) observations, oldest first.

    Every observation is a new array, so the caller may keep it.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._images: list[np.ndarray] = []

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
