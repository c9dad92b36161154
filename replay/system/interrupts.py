"""Ctrl-C between calls and not inside one, so that a notebook which goes on finds its buffer whole."""

import _signal  # type: ignore[import-not-found]
import signal
import threading
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def uninterrupted(function: Callable[P, T]) -> Callable[P, T]:
    """Raise `KeyboardInterrupt` only once the call is over. A second Ctrl-C does not wait."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        # `signal.getsignal` raises and catches an exception each time, which would be a fifth of an `add`.
        is_default = _signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if not is_default or threading.current_thread() is not threading.main_thread():
            return function(*args, **kwargs)
        pressed = False

        def note(*_: object) -> None:
            nonlocal pressed
            pressed = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, note)
        try:
            return function(*args, **kwargs)
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            if pressed:
                raise KeyboardInterrupt

    return call
