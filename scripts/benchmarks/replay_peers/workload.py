"""What every contender is given: the same settings, and the same recorded steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple, Protocol

import numpy as np

FRAME_SHAPE = (84, 84, 3)
FRAME_STACK = 3
STACK_SHAPE = (FRAME_STACK, *FRAME_SHAPE)  # channels last, which compresses best
ACTION_SHAPE = (6,)
EPISODE_STEPS = 500
DISCOUNT = 0.99


@dataclass(frozen=True)
class Workload:
    task: str
    capacity: int
    nstep: int = 3
    batch_size: int = 256


class Step(NamedTuple):
    """One step in both forms, so that no contender is charged for converting it."""

    frame: np.ndarray
    next_frame: np.ndarray
    obs: np.ndarray
    next_obs: np.ndarray
    action: np.ndarray
    reward: float
    first: bool
    last: bool  # by the time limit


class Contender(Protocol):
    def add(self, step: Step) -> None: ...

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Draw a whole batch, and return its `obs` and `next_obs`, uint8 in whatever layout is cheapest."""


def replayed_steps(recording: np.ndarray) -> Iterator[Step]:
    """The recorded episodes, over and over."""
    action = np.zeros(ACTION_SHAPE, np.float32)
    padded = np.concatenate([recording[:, :1]] * (FRAME_STACK - 1) + [recording], axis=1)
    del recording
    for stacks in cycle(padded):
        frames = stacks[FRAME_STACK - 1 :]
        for t in range(len(frames) - 1):
            obs, next_obs = (stacks[i : i + FRAME_STACK] for i in (t, t + 1))
            yield Step(frames[t], frames[t + 1], obs, next_obs, action, 1.0, t == 0, t == len(frames) - 2)
