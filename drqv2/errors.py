"""Failures that are not bugs. The commands print these as one line, with no traceback."""

import signal


class UserError(Exception):
    """Bad input, or a machine that cannot do what was asked. The message names the cause."""


class DivergenceError(UserError):
    """The losses or the physics stopped being finite."""


class Stopped(BaseException):
    """A signal asked the run to stop. Like KeyboardInterrupt, it passes through `except Exception`."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.signal = number
