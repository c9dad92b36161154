"""The agent's observation: the last few images."""

import numpy as np


class FrameStack:
    """Turns (height, width, 3) frames into (size * 3, height, width) observations, oldest first.

    Every observation is a new array, so the caller may keep it.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._frames: list[np.ndarray] = []

    def reset(self, frame: np.ndarray) -> np.ndarray:
        """Start an episode: its first frame fills the whole stack."""
        self._frames = [_channels_first(frame)] * self.size
        return np.concatenate(self._frames)

    def push(self, frame: np.ndarray) -> np.ndarray:
        if not self._frames:
            raise RuntimeError("FrameStack.push() needs a reset() first")
        self._frames = [*self._frames[1:], _channels_first(frame)]
        return np.concatenate(self._frames)


def _channels_first(frame: np.ndarray) -> np.ndarray:
    return frame.transpose(2, 0, 1).copy()
