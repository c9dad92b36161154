"""Reasons to stop early: a signal, a dead child, or memory running out."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from drqv2.errors import Stopped, UserError
from replay.system.limits import MemoryLimit, memory_limit

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP)
_CHECK_SECONDS = 0.5


class StopSignals:
    """Notes a signal, and raises `Stopped` only where that is safe."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._interruptible = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup stands
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def check(self) -> None:
        if self._received is not None:
            self._interruptible = False  # a second signal must not cut the saving short
            raise Stopped(self._received)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """For work that may take long, such as compiling, and that leaves nothing behind which is saved."""
        self._interruptible = True
        try:
            self.check()
            yield
        finally:
            self._interruptible = False

    def _handle(self, number: int, _: object) -> None:
        self._received = self._received or number
        if self._interruptible:
            self.check()


def memory_margin(limit: MemoryLimit) -> int:
    """What must stay free for a snapshot to be written."""
    return min(max(limit.total // 20, 64_000_000), 512_000_000)


class Watch:
    """Call it at every step; it raises if the run should stop."""

    def __init__(self, signals: StopSignals, *checks: Callable[[], None]) -> None:
        self.signals, self.checks = signals, list(checks)
        self._next_check = 0.0

    def __call__(self) -> None:
        self.signals.check()
        if (now := time.monotonic()) < self._next_check:
            return
        self._next_check = now + _CHECK_SECONDS
        for check in self.checks:
            check()
        limit = memory_limit()
        if limit.available < memory_margin(limit):
            raise UserError(
                f"stopped before the kernel would have killed the run: {limit.source} has only "
                f"{limit.available / 1e6:,.0f} MB of memory left, of {limit.total / 1e6:,.0f} MB"
            )
