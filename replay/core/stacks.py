"""Observations that are sliding stacks of frames: taking them apart, and putting them together again.

Stable-Baselines3's saves name `replay.core.stacks.StackLayout`, so this module must keep its path.
"""

import numpy as np


class StackLayout:
    """Observations of `shape` that hold `count` frames, oldest first, one after another along `axis`.

    By default that is the last axis if it is the shortest of three, and otherwise the first.
    """

    def __init__(self, shape: tuple[int, ...], count: int, axis: int | None = None) -> None:
        if axis is None:
            axis = 2 if len(shape) == 3 and shape[2] < min(shape[:2]) else 0
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"stack_axis={axis} is not an axis of observations of shape {shape}")
        if not isinstance(count, int | np.integer) or count < 1 or shape[axis] % count:
            raise ValueError(
                f"axis {axis} of observations of shape {shape} cannot hold frame_stack={count!r}"
            )
        self.shape, self.count, self.axis = shape, count, axis % len(shape)
        before, channels, after = shape[: self.axis], shape[axis] // count, shape[self.axis + 1 :]
        self._split_shape = (*before, count, channels, *after)
        # A frame is stored with its channels last, where colour compresses best.
        self.frame_shape = (*before, *after, channels)
        others = [i + 1 for i in range(len(shape) + 1) if i not in (self.axis, self.axis + 1)]
        self._order = (0, self.axis + 1, *others, self.axis + 2)

    def frames(self, observations: np.ndarray) -> np.ndarray:
        """A batch of observations as (batch, count, *frame_shape). For a contiguous batch it is a view."""
        return observations.reshape(-1, *self._split_shape).transpose(self._order)


def without_padding(stack: np.ndarray) -> np.ndarray:
    """The stack, with a run of equal frames at its start cut down to one."""
    while len(stack) > 1 and np.array_equal(stack[0], stack[1]):
        stack = stack[1:]
    return stack
