"""A sum tree with many children to a node, so that NumPy walks it in a few calls for a whole batch."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

_FAN_OUT, _LARGEST_TOP = 16, 4096
_JUST_UNDER_ONE = 1 - 2.0**-48  # rounding must not carry a draw past a node's last child


def level_sizes(leaves: int) -> list[int]:
    """The nodes in each level, from the leaves up."""
    if leaves <= _LARGEST_TOP:
        return [leaves]
    parents = -(-leaves // _FAN_OUT)
    return [parents * _FAN_OUT, *level_sizes(parents)]


class SumTree:
    """Draws leaves in proportion to their values. `levels` are float64 arrays of `level_sizes`.

    A node is always summed afresh from its children, so the tree depends on its leaves and not on their past.
    """

    def __init__(self, levels: Sequence[np.ndarray]) -> None:
        self.leaves, self._levels = levels[0], levels
        self._families = [(level.reshape(-1, _FAN_OUT), above) for level, above in pairwise(levels)]

    def set(self, at: np.ndarray, values: np.ndarray | float) -> None:
        self.leaves[at] = values
        for children, parents in self._families:
            at = at // _FAN_OUT
            parents[at] = children.take(at, axis=0).sum(axis=1)

    def rebuild(self) -> None:
        """Call after writing to `leaves` directly."""
        for children, parents in self._families:
            parents[: len(children)] = children.sum(axis=1)

    def draw(self, random: np.random.Generator, count: int, used: int) -> np.ndarray | None:
        """`count` independent leaves, or None if all are 0. Only the first `used` may be above 0."""
        # The walk starts where a tree of `used` leaves would, so that a larger tree draws the same ones.
        families = self._families[: len(level_sizes(used)) - 1]
        running = self._levels[len(families)][:_LARGEST_TOP].cumsum()
        if not running[-1]:
            return None
        # A new number for each level loses no precision, however much the values differ.
        top, *lower = random.random((1 + len(families), count)) * _JUST_UNDER_ONE
        at = running.searchsorted(top * running[-1], side="right")
        for (children, _), share in zip(reversed(families), lower, strict=True):
            running = children.take(at, axis=0).cumsum(axis=1)
            at = at * _FAN_OUT + (running > (share * running[:, -1])[:, None]).argmax(axis=1)
        return at
