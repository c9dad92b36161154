"""The training environment on a thread of its own, so that its step can overlap the update."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np
from torch.overrides import TorchFunctionMode

from drqv2.accelerate.host_random import watching_host_draws
from drqv2.envs import Environment, FrameStack, Step

log = logging.getLogger(__name__)

_CLOSE_SECONDS = 5
_WATCHED_STEPS = 20


class _TorchAfterUpdate(TorchFunctionMode):
    """Holds back this thread's torch calls until the trainer waits, so no draw races the update's."""

    def __init__(self) -> None:
        super().__init__()
        self.trainer_waits = threading.Event()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.trainer_waits.wait()
        return function(*args, **(kwargs or {}))


class EnvThread:
    """An environment whose step is started and finished separately.

    Args:
        make_env: Builds the environment. All calls are made on one thread, which owns the GL context.
        stack: Turns steps into `observation`.
        overlap: If false there is no thread, and the step is taken in `finish_step`. Results are the same.

    The first few steps never overlap. If one draws from NumPy's or Python's global generator, none does,
    because timing would decide the order of its draws and the agent's.
    """

    observation: Any
    """What the agent sees now."""

    def __init__(self, make_env: Callable[[], Environment], stack: FrameStack, overlap: bool) -> None:
        self._stack, self._gate = stack, _TorchAfterUpdate()
        self._steps_to_watch, self._overlaps = _WATCHED_STEPS * overlap, overlap
        self._calls: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="env", daemon=True) if overlap else None
        if self._thread:
            self._thread.start()
        try:
            self._env: Environment = self._call(make_env)
        except BaseException:
            self._calls.put(None)
            raise

    def reset(self) -> Step:
        step = self._call(self._env.reset)
        self.observation = self._stack.observe(step, is_first=True)
        return step

    def start_step(self, action: np.ndarray) -> None:
        self._gate.trainer_waits.clear()
        if self._overlaps and not self._steps_to_watch:
            self._wait_for_step = self._start(partial(self._step, action))
        else:
            step = self._watched_step if self._steps_to_watch else self._step
            self._wait_for_step = partial(self._call, partial(step, action))

    def finish_step(self) -> Step:
        step, self.observation = self._finish(self._wait_for_step)
        return step

    def state_dict(self) -> dict[str, Any]:
        return self._call(self._env.state_dict)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._call(partial(self._env.load_state_dict, state))

    def close(self) -> None:
        """Does not wait long for an environment that is stuck."""
        closed = self._start(self._env.close)
        self._calls.put(None)
        self._finish(partial(self._thread.join, _CLOSE_SECONDS) if self._thread else closed)

    def _step(self, action: np.ndarray) -> tuple[Step, Any]:
        step = self._env.step(action)
        return step, self._stack.observe(step)

    def _watched_step(self, action: np.ndarray) -> tuple[Step, Any]:
        self._steps_to_watch -= 1
        with watching_host_draws() as has_drawn:
            result = self._step(action)
            if has_drawn():
                self._steps_to_watch, self._overlaps = 0, False
                log.warning("overlap_env is off, because the environment draws from a global generator")
        return result

    def _call(self, function: Callable[[], Any]) -> Any:
        return self._finish(self._start(function))

    def _start(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """Returns a function that waits for the result, or the exception."""
        if not self._thread:
            return function
        result: SimpleQueue[Any] = SimpleQueue()
        self._calls.put((function, result))
        return result.get

    def _finish(self, wait: Callable[[], Any]) -> Any:
        self._gate.trainer_waits.set()
        if isinstance(result := wait(), BaseException):
            raise result
        return result

    def _serve(self) -> None:
        with self._gate:
            for function, result in iter(self._calls.get, None):
                try:
                    result.put(function())
                except BaseException as error:
                    result.put(error)
