"""Failures that are not bugs. The commands print these as one line, with no traceback."""

import signal
from typing import Self


class UserError(Exception):
    """Bad input, or a machine that cannot do what was asked. The message names the cause."""


class DivergenceError(UserError):
    """The losses or the physics stopped being finite."""

    step: int | None = None

    def at_step(self, step: int) -> Self:
        """This error with the step in its message, unless it has one already."""
        if self.step is None:
            self.step, self.args = step, (f"at step {step:,}, {self}",)
        return self


class Interrupted(BaseException):
    """The run was asked to stop. Like KeyboardInterrupt, it passes through `except Exception`."""


class Stopped(Interrupted):
    """A signal asked the run to stop. `signal` is its number."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.signal = number
