"""The interface of an environment."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from drqv2.errors import DivergenceError

VIDEO_SIZE = 256


class PhysicsDivergenceError(DivergenceError):
    """The simulation became unstable. The episode is over, but `reset()` starts another."""


class Step(NamedTuple):
    """The result of a reset or an action. The arrays belong to the caller."""

    frame: np.ndarray  # uint8 (height, width, 3), or with several cameras (height, width, 3 * cameras)
    reward: float
    discount: float  # 0 at a true termination; a time limit leaves it at 1
    last: bool
    extras: dict[str, np.ndarray]  # such as "physics_state", "proprio" and "success", and what wrappers add
    frames: int  # simulator control steps taken; 0 after a reset


class Environment(Protocol):
    """A task seen through a camera. Create, use and close it on one thread, which owns its GL context."""

    @property
    def action_shape(self) -> tuple[int, ...]:
        """The shape of one action."""

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The shape of one image: (height, width, 3)."""

    def reset(self) -> Step: ...

    def step(self, action: np.ndarray) -> Step:
        """Take an action in [-1, 1]. Raises `PhysicsDivergenceError` if the physics diverges."""

    def seed(self, seed: int) -> None:
        """Make the episodes from the next reset on depend on `seed` alone."""

    def render(self, size: int = 256) -> np.ndarray:
        """Return an image for videos: (size, size, 3), uint8."""

    def state_dict(self) -> dict[str, Any]:
        """Return the plain Python values that determine all later episodes. Call it between episodes."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def close(self) -> None: ...
