"""One training environment on a thread of its own, so that its step can overlap the update."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from torch.overrides import TorchFunctionMode

from drqv2.envs import Environment
from drqv2.resources.randomness import host_draws_since_now
from drqv2.training.env_runner import EnvRunner

log = logging.getLogger(__name__)

_CLOSE_SECONDS = 5
_WATCHED_STEPS = 20


class _TorchAfterUpdate(TorchFunctionMode):
    """Holds back the environment's torch calls until the trainer waits, so no draw races the update's."""

    def __init__(self) -> None:
        super().__init__()
        self.trainer_waits, self.was_called = threading.Event(), False

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.trainer_waits.wait()
        self.was_called = True
        return function(*args, **(kwargs or {}))


class EnvThread:
    """A `BackgroundEnv` in this process. All calls are made on one thread, which owns the GL context.

    Without `overlap` there is no thread, and `result` makes the call. Results are the same.

    The first few steps never overlap. If one draws from NumPy's or Python's global generator, none does,
    because timing would decide the order of its draws and the agent's. A user's agent may draw from them too,
    so then every step is watched together with its update, and the overlap ends at the first draw of either.

    Args:
        seed_steps: The steps before the first update, if the agent is a user's. The first few come after.
    """

    def __init__(
        self, make_env: Callable[[], Environment], overlap: bool, seed_steps: int | None = None
    ) -> None:
        self._gate = _TorchAfterUpdate()
        self._steps_to_watch, self._overlaps = (_WATCHED_STEPS + (seed_steps or 0)) * overlap, overlap
        self._watches_agent = seed_steps is not None
        self._calls: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[Any]] | None] = SimpleQueue()
        self._has_drawn = host_draws_since_now()
        self._thread = threading.Thread(target=self._serve, name="env", daemon=True) if overlap else None
        if self._thread:
            self._thread.start()
        try:
            self._runner: EnvRunner = self._call(partial(EnvRunner, make_env))
        except BaseException:
            self._calls.put(None)
            raise

    def submit(self, method: str, *arguments: Any) -> None:
        call = partial(getattr(self._runner, method), *arguments)
        has_drawn = method == "step" and self._overlaps and self._watches_agent and host_draws_since_now()
        if method == "step" and self._overlaps and not self._steps_to_watch:
            self._gate.trainer_waits.clear()
            self._wait = self._start(call)
        elif method == "step" and self._steps_to_watch:
            self._wait = partial(self._watched_step, call)
        else:
            self._wait = partial(self._reset if method == "reset" else self._call, call)
        if has_drawn:
            self._wait = partial(self._watched_with_update, self._wait, has_drawn)

    def wait(self) -> None:
        """Returns at once: a call that does not overlap has not begun."""

    def result(self) -> Any:
        return self._finish(self._wait)

    def shares_draws(self) -> bool:
        return self._gate.was_called or self._has_drawn()

    def close(self) -> None:
        """Does not wait long for an environment that is stuck."""
        closed = self._start(self._runner.close)
        self._calls.put(None)
        self._finish(partial(self._thread.join, _CLOSE_SECONDS) if self._thread else closed)

    def _reset(self, reset: Callable[[], Any]) -> Any:
        step = self._call(reset)
        self._has_drawn, self._gate.was_called = host_draws_since_now(), False
        return step

    def _watched_step(self, step: Callable[[], Any]) -> Any:
        self._steps_to_watch -= 1
        has_drawn, result = host_draws_since_now(), self._call(step)
        if has_drawn():
            self._steps_to_watch, self._overlaps = 0, False
            log.warning("overlap_env is off, because the environment draws from a global generator")
        return result

    def _watched_with_update(self, wait: Callable[[], Any], has_drawn: Callable[[], bool]) -> Any:
        overlapped, result = not self._steps_to_watch, wait()
        if self._overlaps and has_drawn():
            self._steps_to_watch, self._overlaps = 0, False
            risk = "; if both drew in this very step, only a run with overlap_env=false can be reproduced"
            log.warning(
                "overlap_env is off, because the agent or the environment draws from NumPy's or Python's "
                f"global generator{risk * overlapped}"
            )
        return result

    def _call(self, function: Callable[[], Any]) -> Any:
        return self._finish(self._start(function))

    def _start(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """Returns a function that waits for the result, or the exception."""
        if not self._thread:
            return partial(self._run, function)
        result: SimpleQueue[Any] = SimpleQueue()
        self._calls.put((function, result))
        return result.get

    def _finish(self, wait: Callable[[], Any]) -> Any:
        self._gate.trainer_waits.set()
        if isinstance(result := wait(), BaseException):
            raise result
        return result

    def _run(self, function: Callable[[], Any]) -> Any:
        with self._gate:
            return function()

    def _serve(self) -> None:
        with self._gate:
            for function, result in iter(self._calls.get, None):
                try:
                    result.put(function())
                except BaseException as error:
                    result.put(error)
