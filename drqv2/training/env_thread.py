"""The training environment on a thread of its own, so that its step can overlap the update."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import numpy as np

from drqv2.envs import Environment, Step

T = TypeVar("T")


class EnvThread:
    """Every call goes to that one thread, which owns the GL context. Without `overlap` there is no thread."""

    def __init__(self, make: Callable[[], Environment], overlap: bool) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="environment") if overlap else None
        self._env = self._start(make)()

    def start_step(self, action: np.ndarray) -> Callable[[], Step]:
        """Returns a function that waits for the result."""
        return self._start(partial(self._env.step, action))

    def reset(self) -> Step:
        return self._start(self._env.reset)()

    def state_dict(self) -> dict[str, Any]:
        return self._start(self._env.state_dict)()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._start(partial(self._env.load_state_dict, state))()

    def close(self) -> None:
        self._start(self._env.close)()
        if self._thread:
            self._thread.shutdown()

    def _start(self, call: Callable[[], T]) -> Callable[[], T]:
        return self._thread.submit(call).result if self._thread else call
