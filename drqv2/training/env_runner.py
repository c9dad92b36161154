"""What runs beside the loop, on a thread or in a process: one training environment. It needs no torch."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, Protocol

import numpy as np

from drqv2.envs import Environment, Step
from drqv2.resources.randomness import cpu_random_state, set_random_state


class EnvRunner:
    """An environment, with a state that includes the global generators that it may draw from."""

    def __init__(self, make_env: Callable[[], Environment]) -> None:
        self.env = make_env()

    def reset(self) -> Step:
        return self.env.reset()

    def step(self, action: np.ndarray) -> Step:
        return self.env.step(action)

    def state_dict(self) -> dict[str, Any]:
        """All that decides the next episode, given its actions. Call it between episodes."""
        # It is kept through that episode, in which the environment may change what it handed out.
        return {"env": deepcopy(self.env.state_dict()), "random": cpu_random_state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.env.load_state_dict(deepcopy(state["env"]))
        set_random_state(state["random"])

    def close(self) -> None:
        self.env.close()


class BackgroundEnv(Protocol):
    """Calls an `EnvRunner`'s methods in the background, one at a time."""

    def submit(self, method: str, *arguments: Any) -> None:
        """Start a call."""

    def wait(self) -> None:
        """Wait until the call is no longer running."""

    def result(self) -> Any:
        """Wait for the call, and return what it returned or raise what it raised."""

    def shares_draws(self) -> bool:
        """Whether the steps since the last reset may have drawn from a generator that the agent can use."""
