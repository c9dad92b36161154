"""Reasons to stop early: a signal, a dead child, or memory running out."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from drqv2.errors import Stopped, UserError
from replay.system.limits import memory_limit

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)
_CHECK_SECONDS = 0.5


class StopSignals:
    """Records a stop signal, and raises `Stopped` only in `check` and in `interruptible` blocks."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._grace: float | None = None  # of the `interruptible` block that is running
        self._reminder: threading.Timer | None = None
        self._reminder_time = math.inf
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        if self._reminder:
            self._reminder.cancel()
            self._reminder.join()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def check(self) -> None:
        if self._received is not None:
            self._grace = None  # a second signal must not cut the saving short
            raise Stopped(self._received)

    @contextmanager
    def interruptible(self, grace: float = 0) -> Iterator[None]:
        """A signal ends the block if it is still running `grace` seconds later."""
        self._grace = grace
        try:
            if self._received is not None:
                self._handle(self._received, None)
            yield
        finally:
            self._grace = None

    def _handle(self, number: int, _: object) -> None:
        self._received = self._received or number
        if self._grace == 0 or (self._grace and time.monotonic() >= self._reminder_time):
            self.check()
        elif self._grace and self._reminder_time == math.inf:
            self._reminder_time = time.monotonic() + self._grace
            self._reminder = threading.Timer(
                self._grace, signal.pthread_kill, [threading.get_ident(), number]
            )
            self._reminder.start()


class StopCheck:
    """Raises when called after a signal, and twice a second runs `checks` and looks at the free memory."""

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
        if limit.available < limit.margin:
            raise UserError(
                f"stopped before the kernel would have killed the run: {limit.source} has only "
                f"{limit.available / 1e6:,.0f} MB of memory left, of {limit.total / 1e6:,.0f} MB"
            )
